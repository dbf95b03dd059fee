"""The graph type of this package, and the validation of its arrays."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from herdlab.core.array_types import AnyArray, BoolArray, FloatArray, IntArray
from herdlab.core.errors import InputError

# The range admits any unit, and no sum or ratio of two values in it overflows.
_MIN_EDGE_VALUE, _MAX_EDGE_VALUE = 1e-150, 1e150


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph with no self-loops and no parallel edges."""

    nodes: Sequence[Hashable]
    """The node names. Everywhere else a node is identified by its index in this sequence."""
    edges: IntArray
    """Node indices (u, v) with u < v, shape (edge_count, 2)."""
    weights: FloatArray
    """Positive weights, proportional to the random walk's probabilities, shape (edge_count,)."""
    lengths: FloatArray | None = None
    """Positive lengths, shape (edge_count,), or None for the hop metric."""

    def __post_init__(self) -> None:
        # The kernels do no bounds checks, so every index is validated here.
        edges, node_count = np.asarray(self.edges), len(self.nodes)
        if edges.size and (edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu"):
            raise InputError("must be an (E, 2) array of integers", parameter="edges")
        edges = np.array(edges, np.int64, order="C").reshape(-1, 2)
        u, v = edges.T
        if ((u < 0) | (u >= v) | (v >= node_count)).any():
            raise InputError(f"must be (u, v) with 0 <= u < v < {node_count}", parameter="edges")
        keys = u * node_count + v
        if (keys[1:] <= keys[:-1]).any() and len(np.unique(keys)) < len(keys):
            raise InputError("contains a duplicate", parameter="edges", hint="merge the duplicates")
        edges.flags.writeable = False
        object.__setattr__(self, "edges", edges)
        for name in ("weights",) if self.lengths is None else ("weights", "lengths"):
            object.__setattr__(self, name, validate_edge_values(name, getattr(self, name), len(u)))

    @cached_property
    def degrees(self) -> IntArray:
        """The number of edges at each node, shape (node_count,)."""
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    def sum_at_nodes(self, values: FloatArray) -> FloatArray:
        """Sum `values`, shape (edge_count,), over the edges of each node."""
        sums = np.bincount(self.edges.ravel(), np.repeat(values, 2), len(self.nodes))
        return sums.astype(np.float64)

    def select_edges(self, selection: AnyArray) -> Self:
        """Return the graph with all nodes and the edges in `selection`, a mask or indices."""
        lengths = None if self.lengths is None else self.lengths[selection]
        return type(self)(self.nodes, self.edges[selection], self.weights[selection], lengths)

    def select_nodes(self, mask: BoolArray) -> Self:
        """Return the subgraph induced by `mask`. Other nodes remain, isolated, to keep indices."""
        return self.select_edges(mask[self.edges[:, 0]] & mask[self.edges[:, 1]])

    def to_sparse(self, values: FloatArray | None = None) -> Any:
        """Return a symmetric SciPy CSR array of `values`, by default the weights."""
        # Before SciPy 1.17.1, some csgraph functions accept only 32-bit indices.
        u, v = self.edges.T.astype(np.int32)
        values = np.tile(self.weights if values is None else values, 2)
        coordinates = (np.concatenate([u, v]), np.concatenate([v, u]))
        return sparse.csr_array((values, coordinates), shape=(len(self.nodes),) * 2)

    def label_components(self) -> IntArray:
        """Return the index of each node's connected component, shape (node_count,)."""
        from scipy.sparse.csgraph import connected_components

        return np.asarray(connected_components(self.to_sparse(), directed=False)[1], np.int64)

    def to_networkx(self, **edge_values: ArrayLike) -> Any:
        """Return a networkx graph with edge attributes `weight`, `length` and `edge_values`.

        An attribute is omitted from an edge where its value is NaN.
        """
        import networkx as nx

        columns = {"weight": self.weights, "length": self.lengths, **edge_values}
        lists = {name: np.asarray(c).tolist() for name, c in columns.items() if c is not None}
        graph: Any = nx.Graph()
        graph.add_nodes_from(self.nodes)
        graph.add_edges_from(
            (self.nodes[u], self.nodes[v], {k: c[e] for k, c in lists.items() if c[e] == c[e]})
            for e, (u, v) in enumerate(self.edges.tolist())
        )
        return graph


def to_float_array(parameter: str, values: Any) -> FloatArray:
    """Convert `values` to float64, or raise an `InputError` that names `parameter`."""
    with suppress(TypeError, ValueError):
        if not np.iscomplexobj(values):
            return np.asarray(values, np.float64)
    raise InputError("must be real numbers, in an array or a graph", parameter=parameter)


def validate_edge_values(parameter: str, values: Any, edge_count: int) -> FloatArray:
    """Return a read-only copy of `values`, which must be positive with shape (edge_count,)."""
    array = to_float_array(parameter, values).copy()
    if array.shape != (edge_count,):
        message = f"must have one value for each of {edge_count} edges, got shape {array.shape}"
        raise InputError(message, parameter=parameter)
    is_valid = (array >= _MIN_EDGE_VALUE) & (array <= _MAX_EDGE_VALUE)
    if not is_valid.all():
        message, value = "must be positive and finite (1e-150 to 1e150)", array[~is_valid][0]
        raise InputError(message, parameter=parameter, value=value, hint="drop such edges")
    array.flags.writeable = False
    return array
