"""Curvature under the hop metric, by two maximum flows on bit sets and without distances.

For an edge (u, v), columns are the nodes where mu_u has more mass and rows those where mu_v has.
A row and a column are 1, 2 or 3 hops apart, so relative to a baseline plan (see `network_simplex`)
moving mass between them gains 2, 1 or 0. The maximum total gain is the maximum flow over the pairs
that gain 2, plus the maximum flow over the pairs that still gain after the minimum vertex cover of
the first flow is subtracted.
"""

from typing import Any

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.geometry.kernel.intrinsics import (
    Pointer,
    compile_helper,
    compile_kernel,
    find_lowest_bit,
    to_pointer,
)
from herdlab.geometry.kernel.parallel import check_workspace_size, run_in_parallel
from herdlab.geometry.kernel.random_walks import Walks


def solve_with_hops(walks: Walks, idleness: float, threads: int, out: FloatArray) -> None:
    """Write the hop-metric curvature of each job in `walks` to `out`, shape (job_count,)."""
    node_count = len(walks.start) - 1
    # A column's bit is its node index in a small or dense graph, else its index in u's arcs.
    global_bits = node_count <= 128 or node_count**2 <= 8 * len(walks.head)
    capacity = ((node_count if global_bits else walks.max_neighborhood) + 63) // 64 * 64
    check_workspace_size(walks.max_cells + node_count * capacity // 32, walks.max_neighborhood)
    problem = (walks.start, walks.head, walks.mass, walks.job, idleness >= 0.5, global_bits)

    def solve_part(part: int, part_count: int) -> None:
        floats = np.empty(2 * capacity + walks.max_cells)
        integers = np.empty(capacity * (6 + 2 * capacity // 64), np.int64)
        node_data = np.zeros(node_count * (2 + 2 * capacity // 64), np.int64)
        _solve_edges(*problem, part, part_count, capacity, floats, integers, node_data, out)

    run_in_parallel(solve_part, walks.work // 4, threads)


@compile_helper
def _maximize_flow(
    row_count: int,
    word_count: int,
    width: int,
    allowed: Pointer,
    supply: Pointer,
    demand: Pointer,
    rank: Pointer,
    flow: Pointer,
    senders: Pointer,
    sets: Pointer,
    queue: Pointer,
    parent: Pointer,
) -> float:
    """Augment a bipartite flow from rows to columns until it is maximal.

    A greedy pass is followed by breadth-first augmenting paths (Edmonds and Karp 1972).

    Args:
        row_count: Number of rows.
        word_count: Number of 64-bit words in a bit set of columns.
        width: Number of columns of `flow`.
        allowed: Bit set of the columns to which each row may send, shape (row_count, word_count).
        supply: Remaining supply of each row. Updated in place.
        demand: Remaining demand of each column. Updated in place.
        rank: The index in a row of `flow` of each column.
        flow: Shape (row_count, width). A cell is valid only if its row is in `senders`.
        senders: Bit set of the rows that send flow to each column.
        sets: Three bit sets of `word_count` words: the columns with demand left, then the columns
            and the rows that remaining supply can reach. On return these two give a minimum cut.
        queue: Workspace for the search.
        parent: Workspace: the predecessor column of each row, then the predecessor row of each
            column.

    Returns:
        The increase in total flow, or NaN if the number of searches exceeds its theoretical bound.
    """
    increase = 0.0
    row_words = (row_count + 63) >> 6
    seen_columns, seen_rows, column_base = word_count, 2 * word_count, word_count << 6
    for row in range(row_count):
        for word in range(word_count):
            candidates = allowed[row * word_count + word] & sets[word]
            while candidates != 0 and supply[row] > 0:
                bit = find_lowest_bit(candidates)
                candidates &= candidates - 1
                column = (word << 6) + bit
                delta = min(supply[row], demand[column])
                supply[row] -= delta
                demand[column] -= delta
                increase += delta
                sets[word] ^= (demand[column] <= 0) << bit
                index, cell = column * row_words + (row >> 6), row * width + rank[column]
                flow[cell] = delta + (flow[cell] if (senders[index] >> (row & 63)) & 1 else 0.0)
                senders[index] |= 1 << (row & 63)

    # Each search starts from all rows with supply at once.
    augmented = True
    searches_left = (row_count + width) * row_count * width
    while augmented:
        augmented = False
        searches_left -= 1
        if searches_left < 0:
            return np.nan
        for word in range(seen_columns, 3 * word_count):
            sets[word] = 0
        front = back = 0
        for row in range(row_count):
            has_supply = supply[row] > 0
            queue[back], parent[row] = row, -1
            sets[seen_rows + (row >> 6)] |= has_supply << (row & 63)
            back += has_supply
        while front < back:
            row = queue[front]
            front += 1
            for word in range(word_count):
                new_columns = allowed[row * word_count + word] & ~sets[seen_columns + word]
                sets[seen_columns + word] |= new_columns
                while new_columns != 0:
                    bit = find_lowest_bit(new_columns)
                    new_columns &= new_columns - 1
                    target = (word << 6) + bit
                    parent[column_base + target] = row
                    if demand[target] > 0:
                        delta, r = demand[target], row
                        while parent[r] >= 0:
                            delta = min(delta, flow[r * width + rank[parent[r]]])
                            r = parent[column_base + parent[r]]
                        delta = min(delta, supply[r])
                        if delta > 0:
                            augmented = True
                            increase += delta
                            supply[r] -= delta
                            demand[target] -= delta
                            sets[word] ^= (demand[target] <= 0) << bit
                            column = target
                            while column >= 0:
                                r = parent[column_base + column]
                                index = column * row_words + (r >> 6)
                                cell = r * width + rank[column]
                                has_flow = (senders[index] >> (r & 63)) & 1
                                flow[cell] = delta + (flow[cell] if has_flow else 0.0)
                                senders[index] |= 1 << (r & 63)
                                column = parent[r]
                                if column >= 0:
                                    cell = r * width + rank[column]
                                    flow[cell] -= delta
                                    emptied = (flow[cell] <= 0) << (r & 63)
                                    senders[column * row_words + (r >> 6)] ^= emptied
                        else:
                            # An earlier path saturated this one, so another row may visit `target`.
                            sets[seen_columns + word] ^= 1 << bit
                            continue
                    for k in range(row_words):
                        new_rows = senders[target * row_words + k] & ~sets[seen_rows + k]
                        sets[seen_rows + k] |= new_rows
                        while new_rows != 0:
                            queue[back] = (k << 6) + find_lowest_bit(new_rows)
                            parent[queue[back]] = target
                            new_rows &= new_rows - 1
                            back += 1
    return increase


@compile_kernel
def _solve_edges(
    start_: Any,
    head_: Any,
    mass_: Any,
    job_: Any,
    is_lazy: bool,
    global_bits: bool,
    part: int,
    part_count: int,
    capacity: int,
    floats: Any,
    integers: Any,
    node_data: Any,
    out_: Any,
) -> None:
    """Write 1 - W1(mu_u, mu_v) to `out_` for the jobs of some nodes u, by the module's method.

    Args:
        start_, head_, mass_, job_: The fields of `Walks`.
        is_lazy: Whether idleness is at least 1/2, which selects the baseline plan.
        global_bits: Whether a column's bit is its node index, or its index among u's arcs.
        part, part_count: This call handles u = part, part + part_count, and so on.
        capacity: Number of bits in a bit set, a multiple of 64.
        floats, integers: Uninitialized workspaces, sized by `solve_with_hops`.
        node_data: Workspace filled with zeros, sized by `solve_with_hops`.
        out_: Curvature of each job, shape (job_count,).
    """
    start, head, mass = to_pointer(start_), to_pointer(head_), to_pointer(mass_)
    job, out, flow = to_pointer(job_), to_pointer(out_), to_pointer(floats[2 * capacity :])
    node_count, max_words = start_.size - 1, capacity >> 6
    supply, demand = to_pointer(floats), to_pointer(floats[capacity:])
    row_node, rank = to_pointer(integers), to_pointer(integers[capacity:])
    queue, parent = to_pointer(integers[2 * capacity :]), to_pointer(integers[3 * capacity :])
    masks = integers[5 * capacity :]
    sets, far = to_pointer(masks), to_pointer(masks[3 * max_words :])
    active, support_u = to_pointer(masks[4 * max_words :]), to_pointer(masks[5 * max_words :])
    allowed, senders = to_pointer(masks[capacity:]), to_pointer(masks[(1 + max_words) * capacity :])
    # For each node: its column + 1 if it is in u's neighbourhood, the bit sets of the columns
    # within one hop and within two, and the epoch (the u) for which `two_hop` was computed.
    slot, node_epoch = to_pointer(node_data), to_pointer(node_data[node_count:])
    one_hop = to_pointer(node_data[2 * node_count :])
    two_hop = to_pointer(node_data[(2 + max_words) * node_count :])
    if global_bits:
        for x in range(node_count):
            for a in range(start[x], start[x + 1]):
                one_hop[x * max_words + (head[a] >> 6)] |= 1 << (head[a] & 63)

    for index in range((node_count - part + part_count - 1) // part_count):
        u = part + index * part_count
        low, high = start[u], start[u + 1]
        has_job = False
        for arc in range(low, high):
            has_job |= job[arc] >= 0
        if not has_job:
            continue
        width = high - low
        word_count = max_words if global_bits else (width + 63) >> 6
        epoch = 1 if global_bits else u + 1
        for word in range(word_count):
            support_u[word] = 0
        for a in range(low, high):
            column = head[a] if global_bits else a - low
            slot[head[a]], rank[column] = column + 1, a - low
            support_u[column >> 6] |= (mass[a] > 0) << (column & 63)
            if not global_bits:
                for b in range(start[head[a]], start[head[a] + 1]):
                    one_hop[(column >> 6) * node_count + head[b]] |= 1 << (column & 63)
        node_stride, word_stride = (max_words, 1) if global_bits else (1, node_count)

        for arc in range(low + 1, high):
            if job[arc] < 0:
                continue
            v = head[arc]
            for word in range(word_count):
                active[word] = support_u[word]
            row_count, total, only_v, only_u = 0, 0.0, 0.0, 1.0
            for b in range(start[v], start[v + 1]):
                column = slot[head[b]] - 1
                surplus = mass[b]
                if column >= 0:
                    surplus -= mass[low + rank[column]]
                    only_u -= mass[low + rank[column]]
                    demand[column] = -surplus
                    active[column >> 6] &= ~((surplus >= 0) << (column & 63))
                else:
                    only_v += surplus
                row_node[row_count], supply[row_count] = head[b], surplus
                total += max(surplus, 0.0)
                row_count += (surplus > 0) & ((head[b] != v) | (not is_lazy))
            # The lazy baseline moves all surplus one hop, and mass on non-common nodes one more.
            baseline = total + only_u + only_v if is_lazy else 3 * total
            if is_lazy:
                active[(slot[u] - 1) >> 6] &= ~(1 << ((slot[u] - 1) & 63))
            any_bits = 0
            for word in range(word_count):
                sets[word] = active[word]
                offset = v * node_stride + word * word_stride
                far[word] = active[word] & ~one_hop[offset] if is_lazy else -1
                any_bits |= far[word]
            if any_bits == 0 and only_v == 0:
                out[job[arc]] = 1 - baseline
                continue

            # Phase 0 allows the pairs that gain 2, and phase 1 those that gain after its cover.
            first_flow = added_flow = 0.0
            is_initialized = False
            for phase in range(2):
                any_bits = 0
                for row in range(row_count):
                    x = row_node[row]
                    outer = slot[x] == 0 or not is_lazy
                    free = phase == 1 and (sets[2 * word_count + (row >> 6)] >> (row & 63)) & 1 == 1
                    is_stale = free and outer and node_epoch[x] != epoch
                    node_epoch[x] = epoch if is_stale else node_epoch[x]
                    for word in range(word_count):
                        offset = x * node_stride + word * word_stride
                        if is_stale:
                            reachable = 0
                            for b in range(start[x], start[x + 1]):
                                reachable |= one_hop[head[b] * node_stride + word * word_stride]
                            two_hop[offset] = reachable
                        near = one_hop[offset]
                        pairs = gain_2 = near & far[word] if outer else 0
                        if phase == 1:
                            gain = near | two_hop[offset] & far[word] if outer else near & far[word]
                            uncovered = ~sets[word_count + word]
                            pairs = gain_2 | gain & uncovered if free else gain_2 & uncovered
                        allowed[row * word_count + word] = pairs & active[word]
                        any_bits |= pairs & active[word]
                first_flow, added_flow = added_flow, 0.0
                if any_bits != 0 and not is_initialized:
                    # Initialized lazily, because most edges of a hub need no flow.
                    is_initialized, row_words = True, (row_count + 63) >> 6
                    for a in range(low, high):
                        column = slot[head[a]] - 1
                        near_v = one_hop[v * node_stride + (column >> 6) * word_stride]
                        demand[column] = demand[column] if near_v >> (column & 63) & 1 else mass[a]
                        senders[column * row_words] = 0
                    for k in range(1, row_words):
                        for a in range(low, high):
                            senders[(slot[head[a]] - 1) * row_words + k] = 0
                if any_bits != 0:
                    added_flow = _maximize_flow(
                        row_count, word_count, width, allowed, supply, demand,
                        rank, flow, senders, sets, queue, parent,
                    )  # fmt: skip
                else:
                    for word in range(word_count):
                        sets[word_count + word], sets[2 * word_count + word] = 0, -1
            out[job[arc]] = 1 - (baseline - 2 * first_flow - added_flow)

        for a in range(low, high):
            slot[head[a]] = 0
            if not global_bits:
                for b in range(start[head[a]], start[head[a] + 1]):
                    one_hop[((a - low) >> 6) * node_count + head[b]] = 0
