"""Running a kernel on several threads, and allocating each thread's workspace."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.core.errors import InputError

MAX_WORKSPACE_CELLS = 2**28
_MIN_WORK_PER_THREAD = 100_000
_MAX_WORK_PER_PART = 200_000_000


def count_cores() -> int:
    """Return the number of cores on which this process may run."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_parallel(task: Callable[[int, int], None], work: int, threads: int) -> None:
    """Call `task(part, part_count)` once for each part, on at most `threads` threads.

    A kernel cannot be interrupted, so parts are kept small enough for Ctrl-C to act promptly.

    Args:
        task: Processes one part. It must release the GIL to run concurrently.
        work: Estimated total cost, in cells of transport problems.
        threads: Maximum number of threads, the calling thread included.
    """
    threads = max(1, min(threads, work // _MIN_WORK_PER_THREAD))
    part_count = threads * (1 + work // (_MAX_WORK_PER_PART * threads))
    if part_count == 1:
        return task(0, 1)
    pending = deque(range(part_count))

    def drain_queue() -> None:
        try:
            while True:
                try:
                    part = pending.popleft()
                except IndexError:
                    return
                task(part, part_count)
        finally:
            pending.clear()

    # The calling thread takes parts too: starting a thread costs as much as solving a small graph.
    with ThreadPoolExecutor(max(1, threads - 1)) as pool:
        futures = [pool.submit(drain_queue) for _ in range(threads - 1)]
        drain_queue()
    for future in futures:
        future.result()
    return None


def check_workspace_size(cell_count: int, max_neighborhood: int) -> None:
    """Raise `InputError` if a workspace of `cell_count` 8-byte cells exceeds the limit."""
    if cell_count > MAX_WORKSPACE_CELLS:
        raise InputError(
            f"a node with {max_neighborhood - 1:,} neighbours needs over 2 GiB of working memory",
            hint="drop the graph's weakest edges or its largest hubs",
        )


def allocate_aligned(cell_count: int) -> FloatArray:
    """Return uninitialized doubles aligned to 64 bytes, so that no vector spans two cache lines."""
    buffer = np.empty(cell_count + 7)
    offset = -buffer.ctypes.data % 64 // 8
    return buffer[offset : offset + cell_count]
