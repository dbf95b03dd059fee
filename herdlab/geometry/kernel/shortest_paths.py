"""The shortest-path distances that curvature needs: from each node to all within three edges."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.geometry.kernel.intrinsics import LANES, compile_kernel, relax_arc, to_pointer
from herdlab.geometry.kernel.parallel import allocate_aligned, run_in_parallel
from herdlab.geometry.kernel.random_walks import Walks

_SMALL_MATRIX_CELLS = 2**19
BATCH_CELLS = 2**24


class Distances(NamedTuple):
    """The distances for a batch of jobs: one dense matrix, or one block for each job."""

    cells: FloatArray
    job: IntArray
    """`Walks.job`, with -1 for the jobs of other batches."""
    block: IntArray
    """The offset in `cells` of each arc's (tail's neighbourhood, head's neighbourhood) block.
    Empty when `cells` is a dense (node_count, node_count) matrix."""


def iter_distance_batches(walks: Walks, lengths: FloatArray, threads: int) -> Iterator[Distances]:
    """Yield batches of distances that together cover every job, in the smaller layout.

    The supports of two adjacent walks are at most three edges apart, so the search from a node
    stops at a radius: the length of the longest walk of three edges from it.

    Args:
        walks: The graph and its jobs.
        lengths: Positive edge lengths, shape (edge_count,).
        threads: Maximum number of threads.
    """
    start, head = walks.start[:-1], walks.head
    node_count = len(start)
    length = np.append(lengths, np.inf)[walks.edge]
    min_length = np.minimum.reduceat(length, start)
    length[start] = 0
    radius = np.zeros(node_count)
    for _ in range(3):
        radius = np.maximum.reduceat(length + radius[head], start)
    radius *= 1 + 1e-12  # The search adds the same lengths in another order.

    def fill_batch(distances: Distances) -> Distances:
        def search_part(part: int, part_count: int) -> None:
            labels = allocate_aligned((node_count + 1) * LANES)
            labels.fill(np.inf)
            integers = np.zeros(4 * (node_count + 1), np.int64)
            graph = (walks.start, head, walks.reverse, length, min_length, radius)
            _compute_distances(*graph, *distances, part, part_count, labels, integers)

        run_in_parallel(search_part, min(walks.work, node_count * len(head) // LANES), threads)
        return distances

    if node_count**2 <= min(max(walks.work, _SMALL_MATRIX_CELLS), 16 * BATCH_CELLS):
        yield fill_batch(Distances(np.empty(node_count**2), walks.job, np.empty(0, np.int64)))
        return
    sizes = np.diff(walks.start)
    block_sizes = np.repeat(sizes, sizes) * sizes[head] * (walks.job >= 0)
    ends = np.cumsum(block_sizes)
    offsets = ends - block_sizes
    first = 0
    while first < len(head) and offsets[first] < ends[-1]:
        last = int(np.searchsorted(offsets, offsets[first] + BATCH_CELLS))
        job = np.full(len(head), -1)
        job[first:last] = walks.job[first:last]
        cells = np.empty(ends[last - 1] - offsets[first])
        yield fill_batch(Distances(cells, job, offsets - offsets[first]))
        first = last


@compile_kernel
def _compute_distances(
    start_: Any,
    head_: Any,
    reverse_: Any,
    length_: Any,
    min_length_: Any,
    radius_: Any,
    cells_: Any,
    job_: Any,
    block_: Any,
    part: int,
    part_count: int,
    labels_: Any,
    integers: Any,
) -> None:
    """Fill `cells_` by radius-limited Bellman-Ford searches with a FIFO queue.

    `LANES` consecutive sources share one queue, each in its own SIMD lane and with its own radius.

    Args:
        start_, head_, reverse_: The fields of `Walks`.
        length_: Length of each arc, shape (arc_count,).
        min_length_: Length of the shortest edge at each node, shape (node_count,).
        radius_: Search radius of each node, shape (node_count,).
        cells_, job_, block_: The fields of `Distances`.
        part, part_count: This call handles every `part_count`-th group of sources from `part`.
        labels_: Workspace filled with infinity, shape ((node_count + 1) * LANES,).
        integers: Workspace filled with zeros, shape (4 * (node_count + 1),).
    """
    start, head, reverse = to_pointer(start_), to_pointer(head_), to_pointer(reverse_)
    length, min_length, radius = to_pointer(length_), to_pointer(min_length_), to_pointer(radius_)
    cells, job, block = to_pointer(cells_), to_pointer(job_), to_pointer(block_)
    node_count = radius_.size
    capacity = node_count + 1
    labels, radii = to_pointer(labels_), to_pointer(labels_[node_count * LANES :])
    queue, in_queue = to_pointer(integers), to_pointer(integers[capacity:])
    visited, is_visited = to_pointer(integers[2 * capacity :]), to_pointer(integers[3 * capacity :])
    is_dense = block_.size == 0

    next_source = part * LANES
    while next_source < node_count:
        first = next_source
        next_source += part_count * LANES
        lane_count = min(LANES, node_count - first)
        front = back = visited_count = 0
        for lane in range(lane_count):
            source = first + lane
            is_needed = False
            for arc in range(start[source], start[source + 1]):
                for next_arc in range(start[head[arc]], start[head[arc] + 1]):
                    if job[next_arc] >= 0:
                        is_needed = True
                        break
                if is_needed:
                    break
            radii[lane] = radius[source]
            if is_needed:
                labels[source * LANES + lane] = 0.0
                queue[back] = visited[visited_count] = source
                in_queue[source] = is_visited[source] = 1
                back += 1
                visited_count += 1

        # The inner loop has no data-dependent branch.
        while front != back:
            tail = queue[front]
            front = front + 1 if front < node_count else 0
            in_queue[tail] = 0
            for arc in range(start[tail] + 1, start[tail + 1]):
                node = head[arc]
                decreased = relax_arc(labels, tail, node, length[arc], radii, min_length[node])
                queue[back] = visited[visited_count] = node
                back += decreased & ~in_queue[node]
                back = 0 if back == capacity else back
                in_queue[node] |= decreased
                visited_count += 1 - is_visited[node]
                is_visited[node] = 1

        if not is_dense:
            for lane in range(lane_count):
                for arc in range(start[first + lane], start[first + lane + 1]):
                    u = head[arc]
                    row = reverse[arc] - start[u]
                    for job_arc in range(start[u] + 1, start[u + 1]):
                        if job[job_arc] >= 0:
                            low, high = start[head[job_arc]], start[head[job_arc] + 1]
                            offset = block[job_arc] + row * (high - low) - low
                            for b in range(low, high):
                                cells[offset + b] = labels[head[b] * LANES + lane]
        for index in range(visited_count):
            node = visited[index]
            is_visited[node] = 0
            if is_dense:
                for lane in range(lane_count):
                    cells[(first + lane) * node_count + node] = labels[node * LANES + lane]
            for lane in range(LANES):
                labels[node * LANES + lane] = np.inf
