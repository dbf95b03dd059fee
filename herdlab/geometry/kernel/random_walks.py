"""The one-step lazy random walk of each node, in the layout that the kernels read."""

from typing import Any, NamedTuple

import numpy as np

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.geometry.kernel.intrinsics import compile_kernel, to_pointer


class Walks(NamedTuple):
    """Closed neighbourhoods in compressed sparse row form.

    Node u owns the arcs `start[u]:start[u + 1]`, of which the first is its self-loop. `start` has
    shape (node_count + 1,), and the other arrays (node_count + 2 * edge_count,). A job is an edge
    whose curvature is requested.
    """

    start: IntArray
    head: IntArray
    """The node to which each arc points."""
    mass: FloatArray
    """The probability that the walk takes each arc."""
    edge: IntArray
    """The edge index of each arc; -1 for a self-loop."""
    reverse: IntArray
    """The index of the opposite arc."""
    job: IntArray
    """The output index of each arc, or -1. A job is on the arc from the higher-degree endpoint."""
    work: int
    """Total cells in the jobs' transport problems, before common mass cancels."""
    max_cells: int
    """Cells in the largest of those problems."""
    max_neighborhood: int
    """Nodes in the largest closed neighbourhood of a job's endpoint."""


def build_walks(
    node_count: int, edges: IntArray, weights: FloatArray, idleness: float, jobs: IntArray
) -> Walks:
    """Build mu_u(u) = idleness and mu_u(x) = (1 - idleness) * w(u, x) / sum_y w(u, y) for all u.

    Args:
        node_count: Number of nodes.
        edges: Node indices, shape (edge_count, 2), C-contiguous.
        weights: Positive weights w, shape (edge_count,).
        idleness: Probability that the walk stays at its node.
        jobs: Output index of each edge, or -1 to skip it, shape (edge_count,).
    """
    arc_count = node_count + 2 * len(edges)
    start, cursor = np.zeros(node_count + 1, np.int64), np.empty(node_count, np.int64)
    head, edge, reverse, job = np.empty((4, arc_count), np.int64)
    arrays = (start, head, np.empty(arc_count), edge, reverse, job)
    return Walks(*arrays, *_fill_arcs(edges, weights, idleness, jobs, *arrays, cursor))


@compile_kernel
def _fill_arcs(
    edges_: Any,
    weights_: Any,
    idleness: float,
    jobs_: Any,
    start_: Any,
    head_: Any,
    mass_: Any,
    edge_: Any,
    reverse_: Any,
    job_: Any,
    cursor_: Any,
) -> tuple[int, int, int]:
    """Fill the arrays of `Walks` by a counting sort of the arcs, in O(nodes + edges).

    `start_` must be zero on entry. `cursor_`, shape (node_count,), is workspace.

    Returns:
        The fields `work`, `max_cells` and `max_neighborhood` of `Walks`.
    """
    endpoints, weights, jobs = to_pointer(edges_), to_pointer(weights_), to_pointer(jobs_)
    start, head, mass = to_pointer(start_), to_pointer(head_), to_pointer(mass_)
    edge, reverse = to_pointer(edge_), to_pointer(reverse_)
    job, cursor = to_pointer(job_), to_pointer(cursor_)
    for index in range(edges_.size):
        start[endpoints[index] + 1] += 1
    for u in range(cursor_.size):
        loop = start[u]
        start[u + 1] += loop + 1
        head[loop], mass[loop], edge[loop], reverse[loop], job[loop] = u, 0.0, -1, loop, -1
        cursor[u] = loop + 1
    work = max_cells = max_neighborhood = 0
    for e in range(weights_.size):
        u, v = endpoints[2 * e], endpoints[2 * e + 1]
        uv, vu = cursor[u], cursor[v]
        cursor[u], cursor[v] = uv + 1, vu + 1
        head[uv], mass[uv], edge[uv], reverse[uv], job[uv] = v, weights[e], e, vu, -1
        head[vu], mass[vu], edge[vu], reverse[vu], job[vu] = u, weights[e], e, uv, -1
        mass[start[u]] += weights[e]
        mass[start[v]] += weights[e]
        if jobs[e] >= 0:
            size_u, size_v = start[u + 1] - start[u], start[v + 1] - start[v]
            job[uv if size_u >= size_v else vu] = jobs[e]
            work += size_u * size_v
            max_cells = max(max_cells, size_u * size_v)
            max_neighborhood = max(max_neighborhood, size_u, size_v)
    for u in range(cursor_.size):
        strength = mass[start[u]]
        mass[start[u]] = idleness
        for arc in range(start[u] + 1, start[u + 1]):
            mass[arc] = mass[arc] / strength * (1 - idleness)
    return work, max_cells, max_neighborhood
