"""The entry point to the kernels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from herdlab.core.array_types import BoolArray, FloatArray, IntArray
from herdlab.core.errors import HerdlabError
from herdlab.geometry.graph import Graph
from herdlab.geometry.kernel.max_flow import solve_with_hops
from herdlab.geometry.kernel.network_simplex import NO_PLANS, Plans, solve_with_lengths
from herdlab.geometry.kernel.parallel import count_cores
from herdlab.geometry.kernel.random_walks import Walks, build_walks


@dataclass(frozen=True, eq=False)
class TransportSolver:
    """The transport problems of some edges, prepared once and solvable under any edge lengths."""

    graph: Graph
    edge_indices: IntArray
    idleness: float
    threads: int | None
    plans: Plans = NO_PLANS

    @classmethod
    def with_warm_start(cls, graph: Graph, idleness: float, threads: int | None) -> Self:
        """Create a solver for all edges, in which each solve starts from the previous plans."""
        return cls(graph, np.arange(len(graph.edges)), idleness, threads, Plans.allocate(graph))

    def remove_edges(self, mask: BoolArray) -> Self:
        """Return a warm-start solver without the edges in `mask`, shape (edge_count,)."""
        graph, plans = self.graph.select_edges(~mask), self.plans.remove_edges(self.graph, mask)
        return replace(self, graph=graph, edge_indices=np.arange(len(graph.edges)), plans=plans)

    def compute_curvature(self, lengths: FloatArray | None) -> FloatArray:
        """Compute 1 - W1(mu_u, mu_v) / d(u, v) for each edge in `edge_indices`.

        Args:
            lengths: Length of every edge of the graph, shape (edge_count,), or None for hops.

        Raises:
            HerdlabError: The optimality check failed for some edge.
        """
        values, threads = np.full(len(self.edge_indices), np.nan), self.threads or count_cores()
        if lengths is None:
            solve_with_hops(self._walks, self.idleness, threads, values)
        else:
            solve_with_lengths(self._walks, lengths, self.idleness, threads, values, self.plans)
        if not np.isfinite(values).all():
            u, v = self.graph.edges[self.edge_indices[~np.isfinite(values)][0]]
            raise HerdlabError(
                f"the transport plan of edge ({u}, {v}) could not be proved optimal",
                hint="clip nearby lengths if their ratio is 1e10 or more; otherwise report a bug",
            )
        return values

    @cached_property
    def _walks(self) -> Walks:
        graph = self.graph
        jobs = np.full(len(graph.edges), -1)
        jobs[self.edge_indices] = np.arange(len(self.edge_indices))
        return build_walks(len(graph.nodes), graph.edges, graph.weights, float(self.idleness), jobs)
