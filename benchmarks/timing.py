"""Shared by the comparisons. Each `against_*.py` has an `iter_ratios()` that yields its results."""

import time
from typing import NamedTuple


class Ratio(NamedTuple):
    """Seconds for the same work, measured alternately in one run."""

    task: str
    peer: str
    our_seconds: float
    peer_seconds: float


def time_alternately(functions, rounds=3, seconds=0.0, clock=time.perf_counter):
    """Each function's best time and result, over `rounds` rounds or as many as fit in `seconds`."""
    best, results = [float("inf")] * len(functions), [None] * len(functions)
    deadline = time.perf_counter() + seconds
    while rounds > 0 or time.perf_counter() < deadline:
        rounds -= 1
        for index, function in enumerate(functions):
            start = clock()
            results[index] = function()
            best[index] = min(best[index], clock() - start)
    return best, results
