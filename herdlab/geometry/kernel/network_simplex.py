"""Curvature under edge lengths, by a network simplex on each reduced transport problem.

For an edge (u, v), mass that mu_u and mu_v both put on a node does not move. Rows are the nodes
where mu_u has more mass, and columns those where mu_v has. With idleness of at least 1/2, u alone
can supply every column and v can receive from every row. That plan is the baseline, and the simplex
maximizes the gain from direct row-to-column moves that cost less. With lower idleness the baseline
moves all mass at the maximum cost. In both cases W1 = baseline cost - maximum gain.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from herdlab.core.array_types import BoolArray, FloatArray, Int32Array, IntArray
from herdlab.geometry.graph import Graph
from herdlab.geometry.kernel.intrinsics import (
    LANES,
    Pointer,
    add_masked,
    compile_helper,
    compile_kernel,
    find_max_cell,
    to_pointer,
)
from herdlab.geometry.kernel.parallel import allocate_aligned, check_workspace_size, run_in_parallel
from herdlab.geometry.kernel.random_walks import Walks
from herdlab.geometry.kernel.shortest_paths import Distances, iter_distance_batches

_CELLS_PER_PRICING = 256
_TOLERANCE = 1e-13
# Above this ratio of nearby distances to an edge's own, rounding error dominates its curvature.
_MAX_DISTANCE_RATIO = 1e10
_MAX_PLAN_CELLS = 2**24


class Plans(NamedTuple):
    """A cache of the last transport plan of each edge, as the basis tree of `_maximize_gain`.

    While the walks are unchanged a plan stays feasible, and under new lengths it is nearly optimal.
    """

    start: IntArray
    """The offset of each edge's tree in `parent` and `flow`. Empty if caching is disabled."""
    parent: Int32Array
    """-1 at the offset of an edge that has no plan."""
    flow: FloatArray

    @classmethod
    def allocate(cls, graph: Graph) -> Self:
        """Create an empty cache for all edges, or a disabled one if that would be too large."""
        sizes = graph.degrees[graph.edges].sum(axis=1) + 3
        if (cell_count := sizes.sum()) > _MAX_PLAN_CELLS:
            sizes, cell_count = sizes[:0], 0
        return cls(sizes.cumsum() - sizes, np.full(cell_count, -1, np.int32), np.empty(cell_count))

    def remove_edges(self, graph: Graph, mask: BoolArray) -> Self:
        """Drop the plans of the edges in `mask`, and invalidate those of adjacent edges.

        A node that loses an edge has a new walk, under which its plans are infeasible.
        """
        if not len(self.start):
            return self
        self.parent[self.start[np.isin(graph.edges, graph.edges[mask]).any(axis=1)]] = -1
        return self._replace(start=self.start[~mask])


NO_PLANS = Plans(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0))


def solve_with_lengths(
    walks: Walks, lengths: FloatArray, idleness: float, threads: int, out: FloatArray, plans: Plans
) -> None:
    """Write the curvature of each job to `out`, or NaN where the optimality check fails.

    Args:
        walks: The graph and its jobs.
        lengths: Positive edge lengths, shape (edge_count,).
        idleness: The value with which `walks` was built.
        threads: Maximum number of threads.
        out: Shape (job_count,).
        plans: Initial plans, which are replaced in place by the optimal ones.
    """
    capacity = (2 * walks.max_neighborhood + 128) // 64 * 64
    cell_count = walks.max_cells + (LANES + 2) * (walks.max_neighborhood + 1)
    check_workspace_size(cell_count + capacity**2 // 64, walks.max_neighborhood)

    def solve_part(distances: Distances, part: int, part_count: int) -> None:
        floats, surplus = allocate_aligned(5 * capacity + cell_count), np.zeros(len(walks.start))
        integers = np.empty(capacity * (5 + capacity // 64), np.int64)
        problem = (walks.start, walks.head, walks.mass, *distances, *plans, idleness >= 0.5)
        _solve_edges(*problem, part, part_count, capacity, floats, integers, surplus, out)

    for distances in iter_distance_batches(walks, lengths, threads):
        run_in_parallel(partial(solve_part, distances), walks.work, threads)


@compile_helper
def _maximize_gain(
    gain: Pointer,
    stride: int,
    row_count: int,
    root: int,
    amount: Pointer,
    flow: Pointer,
    dual: Pointer,
    parent: Pointer,
    path: Pointer,
    subtrees: Pointer,
    scale: float,
    warm_start: bool,
) -> float:
    """Maximize sum(gain * flow), where each row sends and each column receives at most `amount`.

    The method is the primal network simplex with block pricing. The nodes are the columns, then a
    root that sends and receives any amount at zero gain, then the rows. The basis is a spanning
    tree whose zero-flow arcs all point towards the root. Such a tree is strongly feasible, which
    prevents cycling (Cunningham 1976).

    Args:
        gain: Shape (row_count + 1, stride), padded with -inf. Row 0 and column `root` belong to
            the root.
        stride: Row length of `gain`, a multiple of `LANES`.
        row_count: Number of rows, the root excluded.
        root: Index of the root, which equals the number of columns.
        amount: Demand of each column and supply of each row, by node.
        flow, parent: The basis, by node: `flow[x]` is on the arc between x and `parent[x]`.
        dual: Workspace for the dual variable of each node.
        path: Workspace for a list of nodes.
        subtrees: Workspace for the subtree of each node, as a bit set.
        scale: Magnitude of the largest cost, which scales the tolerance.
        warm_start: Whether `parent` and `flow` already hold a strongly feasible basis.

    Returns:
        The maximum gain, or NaN if the pivot limit is reached or the duality gap is not zero.
    """
    size = root + row_count + 1
    word_count = (size + 63) >> 6
    tolerance = _TOLERANCE * scale
    for x in range(max(word_count << 6, stride)):
        dual[x] = 0.0
    for x in range(word_count * size):
        subtrees[x] = 0

    # Both branches list nodes in path[:path_length], each before its parent.
    path_length = 0
    if warm_start:
        child_count = subtrees
        for x in range(size):
            child_count[parent[x]] += 1
        for x in range(size):
            path[path_length] = x
            path_length += child_count[x] == 0
        for k in range(size - 1):
            y = parent[path[k]]
            child_count[y] -= 1
            path[path_length] = y
            path_length += child_count[y] == 0
        child_count[root] = 0
    else:
        # Greedy start, with a penalty on columns that have a high gain for many rows. Each
        # iteration exhausts a row or a column and makes it a child of the other.
        for x in range(size):
            flow[x], parent[x] = amount[x], root
        for row in range(1, row_count + 1):
            for j in range(root):
                dual[j] -= 0.9 / row_count * max(gain[row * stride + j], 0.0)
        for row in range(1, row_count + 1):
            i = root + row
            while flow[i] > 0:
                j = find_max_cell(gain, dual, root, row, row + 1, stride) - row * stride
                if j < 0 or gain[row * stride + j] <= tolerance:
                    break
                exhausted, remaining = (j, i) if flow[i] >= flow[j] else (i, j)
                flow[remaining] -= flow[exhausted]
                parent[exhausted] = remaining
                path[path_length] = exhausted
                path_length += 1
                if exhausted == i:
                    break
                dual[j] = -np.inf
    for x in range(size):
        dual[x] = 0.0
        subtrees[(x >> 6) * size + x] = 1 << (x & 63)
    for word in range(word_count):
        for k in range(path_length):
            subtrees[word * size + parent[path[k]]] |= subtrees[word * size + path[k]]
        subtrees[word * size + root] = -1
    for k in range(path_length - 1, -1, -1):
        x = path[k]
        y = parent[x]
        arc_gain = gain[(max(x, y) - root) * stride + min(x, y)]
        dual[x] = dual[y] + (arc_gain if x > root else -arc_gain)

    block_rows = 1 + _CELLS_PER_PRICING // stride
    first_row = optimal_rows = 0
    pivots_left = 1000 * size
    while optimal_rows <= row_count and pivots_left > 0:
        end_row = min(first_row + block_rows, row_count + 1)
        cell = find_max_cell(gain, dual, root, first_row, end_row, stride)
        optimal_rows += end_row - first_row
        first_row = end_row if end_row <= row_count else 0
        row = cell // stride
        i, j = root + row, cell - row * stride
        reduced_gain = gain[cell] + dual[j] - dual[i]
        if reduced_gain <= tolerance:
            continue
        optimal_rows = 0
        pivots_left -= 1

        # The pivot cycle: path[:middle] ascends from j and path[middle:end] from i, to their
        # common ancestor, the apex. The leaving arc is the last blocking arc met from the apex.
        delta_j = delta_i = np.inf
        leaving_j = leaving_i = end = 0
        x = j
        while not (subtrees[(i >> 6) * size + x] >> (i & 63)) & 1:
            limit = flow[x] if x < root else np.inf
            leaving_j = end if limit <= delta_j else leaving_j
            delta_j = limit if limit <= delta_j else delta_j
            path[end] = x
            end += 1
            x = parent[x]
        apex, middle, x = x, end, i
        while x != apex:
            limit = flow[x] if x > root else np.inf
            leaving_i = end if limit < delta_i else leaving_i
            delta_i = limit if limit < delta_i else delta_i
            path[end] = x
            end += 1
            x = parent[x]
        if delta_j <= delta_i:
            delta, leaving, low, new_parent, reduced_gain = delta_j, leaving_j, 0, i, -reduced_gain
        else:
            delta, leaving, low, new_parent = delta_i, leaving_i, middle, j

        # Re-root the subtree below the leaving arc at the entering arc. This reverses the arcs of
        # the stem, path[low : leaving + 1].
        for word in range(word_count):
            offset = word * size
            subtree = subtrees[offset + path[leaving]]
            add_masked(dual, word << 6, subtree, reduced_gain)
            previous = 0
            for k in range(end):
                old = subtrees[offset + path[k]]
                in_stem = (k >= low) & (k <= leaving)
                subtrees[offset + path[k]] = subtree ^ previous if in_stem else old ^ subtree
                previous = old if in_stem else 0
        stem_flow = delta
        for k in range(end):
            x = path[k]
            new_flow = flow[x] + (delta if (x > root) == (k < middle) else -delta)
            in_stem = (k >= low) & (k <= leaving)
            flow[x] = stem_flow if in_stem else new_flow
            parent[x] = new_parent if in_stem else parent[x]
            stem_flow = new_flow if in_stem else stem_flow
            new_parent = x if in_stem else new_parent

    # The dual variables are feasible, so a zero duality gap proves that the plan is optimal.
    primal = bound = 0.0
    for x in range(size):
        if x != root:
            primal += flow[x] * gain[(max(x, parent[x]) - root) * stride + min(x, parent[x])]
            bound += amount[x] * (dual[x] if x > root else -dual[x])
    return primal if optimal_rows > row_count and abs(bound - primal) <= 100 * tolerance else np.nan


@compile_kernel
def _solve_edges(
    start_: Any,
    head_: Any,
    mass_: Any,
    cost_: Any,
    job_: Any,
    block_: Any,
    plan_start_: Any,
    plan_parent_: Any,
    plan_flow_: Any,
    is_lazy: bool,
    part: int,
    part_count: int,
    capacity: int,
    floats: Any,
    integers: Any,
    surplus_: Any,
    out_: Any,
) -> None:
    """Write 1 - W1(mu_u, mu_v) / d(u, v) to `out_` for some jobs, by the module's method.

    Args:
        start_, head_, mass_: The fields of `Walks`.
        cost_, job_, block_: The fields of `Distances`.
        plan_start_, plan_parent_, plan_flow_: The fields of `Plans`.
        is_lazy: Whether idleness is at least 1/2, which selects the baseline plan.
        part, part_count: This call handles every `part_count`-th job from `part`.
        capacity: Upper bound on the nodes of one problem, a multiple of 64.
        floats, integers: Uninitialized workspaces, sized by `solve_with_lengths`.
        surplus_: Workspace filled with zeros, one cell for each node.
        out_: Curvature of each job, shape (job_count,).
    """
    start, head, mass = to_pointer(start_), to_pointer(head_), to_pointer(mass_)
    cost, job, block = to_pointer(cost_), to_pointer(job_), to_pointer(block_)
    amount, flow = to_pointer(floats), to_pointer(floats[capacity:])
    dual, supply = to_pointer(floats[2 * capacity :]), to_pointer(floats[3 * capacity :])
    from_u, gain = to_pointer(floats[4 * capacity :]), to_pointer(floats[5 * capacity :])
    parent, path = to_pointer(integers), to_pointer(integers[capacity:])
    row_offset, surplus = to_pointer(integers[2 * capacity :]), to_pointer(surplus_)
    column_offset, out = to_pointer(integers[3 * capacity :]), to_pointer(out_)
    subtrees, plan_start = to_pointer(integers[4 * capacity :]), to_pointer(plan_start_)
    plan_parent, plan_flow = to_pointer(plan_parent_), to_pointer(plan_flow_)
    caches_plans, is_dense = plan_start_.size > 0, block_.size == 0
    node_count = start_.size - 1
    skip = 1 if is_lazy else 0

    job_part = -1
    for u in range(node_count):
        for arc in range(start[u] + 1, start[u + 1]):
            if job[arc] < 0:
                continue
            job_part = job_part + 1 if job_part + 1 < part_count else 0
            if job_part != part:
                continue
            v = head[arc]
            low_u, high_u, low_v, high_v = start[u], start[u + 1], start[v], start[v + 1]
            u_offset, v_offset = (u * node_count, v) if is_dense else (block[arc], 0)
            distance = cost[u_offset + v_offset]

            for a in range(low_u, high_u):
                surplus[head[a]] = mass[a]
            for b in range(low_v, high_v):
                surplus[head[b]] -= mass[b]
            total_cost = surplus[u] * distance
            column_count = source_count = 0
            for b in range(low_v + skip, high_v):
                column_offset[column_count] = head[b] if is_dense else b - low_v
                amount[column_count] = -surplus[head[b]]
                column_count += surplus[head[b]] < 0
            for a in range(low_u + skip, high_u):
                block_offset = u_offset + (a - low_u) * (high_v - low_v)
                row_offset[source_count] = head[a] * node_count if is_dense else block_offset
                supply[source_count] = surplus[head[a]]
                source_count += surplus[head[a]] > 0
                surplus[head[a]] = 0.0
            surplus[u] = 0.0
            for b in range(low_v, high_v):
                surplus[head[b]] = 0.0

            # A direct move from row x to column y gains d(x, v) + d(u, y) - d(u, v) - d(x, y).
            scale = distance
            if is_lazy:
                for j in range(column_count):
                    from_u[j] = cost[u_offset + column_offset[j]] - distance
                    total_cost += amount[j] * from_u[j]
                    scale = max(scale, from_u[j])
            else:
                for source in range(source_count):
                    for j in range(column_count):
                        scale = max(scale, cost[row_offset[source] + column_offset[j]])
                total_cost = 0.0
                for j in range(column_count):
                    from_u[j] = scale
                    total_cost += amount[j] * scale
            stride = (column_count + LANES) & -LANES
            row_count = gain_row_count = 0
            for source in range(source_count):
                offset, cell = row_offset[source], (row_count + 1) * stride
                to_v = cost[offset + v_offset] if is_lazy else 0.0
                total_cost += supply[source] * to_v
                scale = max(scale, to_v)
                for j in range(LANES):
                    gain[cell + stride - LANES + j] = -np.inf
                has_gain = False
                for j in range(column_count):
                    cell_gain = to_v + from_u[j] - cost[offset + column_offset[j]]
                    gain[cell + j] = cell_gain
                    has_gain |= cell_gain > _TOLERANCE * scale
                gain[cell + column_count] = 0.0
                amount[column_count + row_count + 1] = supply[source]
                gain_row_count += has_gain
                # A cached plan refers to rows by index, so it needs the rows without gain too.
                row_count += has_gain | caches_plans
            if gain_row_count:
                for j in range(stride):
                    gain[j] = 0.0 if j <= column_count else -np.inf
                plan = plan_start[job[arc]] if caches_plans else 0
                size = column_count + row_count + 1 if caches_plans else 0
                warm_start = caches_plans and plan_parent[plan] >= 0
                for x in range(size):
                    parent[x], flow[x] = plan_parent[plan + x], plan_flow[plan + x]
                total_cost -= _maximize_gain(
                    gain, stride, row_count, column_count, amount, flow,
                    dual, parent, path, subtrees, scale, warm_start,
                )  # fmt: skip
                for x in range(size):
                    plan_parent[plan + x], plan_flow[plan + x] = parent[x], flow[x]
            is_ill_conditioned = scale > _MAX_DISTANCE_RATIO * max(distance, total_cost)
            out[job[arc]] = np.nan if is_ill_conditioned else 1 - total_cost / distance
