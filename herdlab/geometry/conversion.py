"""Conversion of matrices, edge lists and networkx graphs to `Graph`."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from herdlab.core.array_types import FloatArray
from herdlab.core.errors import InputError
from herdlab.geometry.graph import Graph, to_float_array, validate_edge_values

# From this value, integers in an edge list are node names, and the gaps between them are not nodes.
_MAX_INDEXED_NODES = 1_000_000


def to_graph(weights: Any, lengths: Any = None) -> Graph:
    """Convert the arguments `weights` and `lengths` of `curvature` to a validated graph."""
    if isinstance(weights, Iterator):
        weights = list(weights)
    if isinstance(weights, Graph):
        graph = weights
    elif hasattr(weights, "is_directed"):
        graph = _from_networkx(weights, lengths if isinstance(lengths, str) else None)
        if isinstance(lengths, str):
            return graph
    elif _is_edge_list(weights):
        graph = _from_edge_list(list(weights))
    else:
        graph = _from_matrix(weights)
    if lengths is None:
        return graph
    if isinstance(lengths, str):
        if lengths != "weight":
            message = "can name an edge attribute only for a networkx graph"
            raise InputError(message, parameter="lengths", value=lengths, hint="pass a matrix")
        lengths = graph.weights
    elif sparse.issparse(lengths) or to_float_array("lengths", lengths).ndim == 2:
        matrix = _to_square_matrix("lengths", _align_labels("lengths", lengths, graph.nodes))
        lengths = _gather_edge_values("lengths", matrix, graph)
    return Graph(graph.nodes, graph.edges, graph.weights, lengths)


def _is_edge_list(weights: Any) -> bool:
    # A dict is excluded, since iterating over its keys would drop its weights.
    is_list = isinstance(weights, Collection) and not isinstance(weights, dict)
    if not is_list or hasattr(weights, "shape"):
        return False
    return all(isinstance(edge, tuple) and len(edge) in (2, 3) for edge in weights)


def _from_edge_list(edges: list[tuple[Any, ...]]) -> Graph:
    endpoints = [node for edge in edges for node in edge[:2]]
    names: Sequence[Hashable]
    if all(isinstance(x, int | np.integer) and 0 <= x < _MAX_INDEXED_NODES for x in endpoints):
        names = range(max(endpoints, default=-1) + 1)
    else:
        index_by_name: dict[Hashable, int] = {}
        endpoints = [index_by_name.setdefault(name, len(index_by_name)) for name in endpoints]
        names = list(index_by_name)
    pairs = np.sort(np.array(endpoints, np.int64).reshape(-1, 2), axis=1)
    if (pairs[:, 0] == pairs[:, 1]).any() or len(np.unique(pairs, axis=0)) < len(pairs):
        message = "is a list of edge tuples with a self-loop or a duplicate"
        raise InputError(message, parameter="weights", hint="drop it, or pass a matrix as an array")
    weights = [edge[2] if edge[2:] else 1 for edge in edges]
    return Graph(names, pairs, to_float_array("weights", weights))


def _from_matrix(weights: Any) -> Graph:
    labels = list(weights.columns) if hasattr(weights, "columns") else []
    matrix = _to_square_matrix("weights", _align_labels("weights", weights, labels))
    if isinstance(matrix, np.ndarray) and _is_ambiguous(matrix):
        hint = "pass edges as (u, v) tuples, or set the matrix's diagonal to 0"
        raise InputError("could be a matrix or a list of edges", parameter="weights", hint=hint)
    names = labels or range(matrix.shape[0])
    u, v = (matrix != 0).nonzero()
    is_upper = u < v
    if 2 * is_upper.sum() != (u != v).sum():
        raise InputError("must be symmetric", parameter="weights", hint="pass (w + w.T) / 2")
    unweighted = Graph(names, np.column_stack([u[is_upper], v[is_upper]]), np.ones(is_upper.sum()))
    return Graph(names, unweighted.edges, _gather_edge_values("weights", matrix, unweighted))


def _is_ambiguous(matrix: FloatArray) -> bool:
    """Return whether a square array is also a valid list of two edges, or three weighted edges."""
    if len(matrix) not in (2, 3):
        return False
    pairs = np.sort(matrix[:, :2], axis=1)
    distinct = (pairs[:, 0] < pairs[:, 1]).all() and len(np.unique(pairs, axis=0)) == len(pairs)
    return bool(distinct and (pairs == pairs.round()).all() and matrix.diagonal().any())


def _gather_edge_values(parameter: str, matrix: Any, graph: Graph) -> FloatArray:
    """Return matrix[u, v] for each edge (u, v) of `graph`, after checking for symmetry."""
    if matrix.shape[0] != len(graph.nodes):
        message = f"has {matrix.shape[0]} rows for {len(graph.nodes)} nodes"
        raise InputError(message, parameter=parameter)
    if not len(graph.edges):
        return np.empty(0)
    u, v = graph.edges.T
    values = validate_edge_values(parameter, matrix[u, v], len(u))
    if not (np.abs(values - matrix[v, u]) <= 1e-9 * values).all():
        raise InputError("must be symmetric", parameter=parameter, hint="pass (w + w.T) / 2")
    return values


def _from_networkx(graph: Any, length_key: str | None) -> Graph:
    if graph.is_directed() or graph.is_multigraph():
        hint = "pass networkx.Graph(graph)"
        raise InputError("is directed or has parallel edges", parameter="weights", hint=hint)
    names = list(graph)
    index_by_name = {name: index for index, name in enumerate(names)}
    # networkx lists each edge from its earlier node, so u < v.
    data_by_edge = {
        (index_by_name[u], index_by_name[v]): data
        for u, v, data in graph.edges(data=True)
        if u != v and data.get("weight", 1) != 0
    }
    edges = sorted(data_by_edge)
    attributes = [data_by_edge[edge] for edge in edges]
    if length_key is not None and any(length_key not in data for data in attributes):
        hint = "set it on every edge, or pass lengths=None"
        raise InputError(f"an edge has no {length_key!r} attribute", hint=hint)
    weights = to_float_array("weights", [data.get("weight", 1) for data in attributes])
    lengths: Any = None if length_key is None else [data[length_key] for data in attributes]
    return Graph(names, np.array(edges, np.int64), weights, lengths)


def _align_labels(parameter: str, matrix: Any, nodes: Sequence[Hashable]) -> Any:
    """Reorder the rows and columns of a labelled DataFrame to match `nodes`."""
    if not hasattr(matrix, "columns") or len(set(matrix.shape)) > 1:
        return matrix
    for axis, labels in enumerate(matrix.axes):
        if labels.is_unique and set(labels) == set(nodes):
            matrix = matrix.reindex(list(nodes), axis=axis)
        elif isinstance(nodes, range) and matrix.index.equals(matrix.columns):
            continue
        elif list(labels) != list(range(len(labels))):
            message = "must name each node once, in both rows and columns"
            raise InputError(message, parameter=parameter, hint="fix its labels")
    return matrix


def _to_square_matrix(parameter: str, matrix: Any) -> Any:
    if hasattr(matrix, "tocsr"):
        matrix = sparse.csr_array(matrix.astype(np.float64))
        matrix.sum_duplicates()
    else:
        matrix = to_float_array(parameter, matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        message = f"must be a square matrix, got shape {matrix.shape}"
        hint = "a list of edges is (u, v) or (u, v, weight) tuples"
        raise InputError(message, parameter=parameter, hint=hint)
    return matrix
