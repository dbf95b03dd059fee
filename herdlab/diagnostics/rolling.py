"""The sign test in a moving window, to locate the periods with feedback."""

from bisect import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from herdlab.core.array_types import FloatArray
from herdlab.diagnostics import sign_test
from herdlab.diagnostics.sign_test import CRITICAL_Z, MIN_PAIR_COUNT, NORMAL, SignPairs

DEFAULT_WINDOW = 500
_TARGET_ROW_COUNT = 2_000
"""A long series gets about this many rows, and at least ten per window length."""


@dataclass(frozen=True)
class FeedbackInterval:
    """Overlapping windows that all exceed the threshold with the same sign."""

    feedback: str
    start: Any
    end: Any
    peak_z: float


@dataclass(frozen=True)
class RollingSignTest:
    window: int
    threshold: float
    """Without feedback, about 1% of whole series have any window with |z| above it."""
    spells: list[FeedbackInterval]
    table: pd.DataFrame
    """Indexed by each window's last bar."""


def run_rolling_sign_test(
    returns: FloatArray, pairs: SignPairs, bars: "pd.Index[Any]", stress: float, window: int | None
) -> RollingSignTest:
    """Run the sign test on each window, with a threshold corrected for multiple testing.

    Args:
        returns: Log returns, shape (n,).
        pairs: `build_sign_pairs(returns)`.
        bars: The labels of the closes, shape (n + 1,).
        stress: A return below `-stress` counts as stressed.
        window: The number of returns in a window. None chooses it from n.
    """
    count = len(returns)
    window = window or min(count, max(MIN_PAIR_COUNT * 2, min(DEFAULT_WINDOW, count // 4)))
    stride = max(1, min(window // 10, count // _TARGET_ROW_COUNT))
    ends = np.arange(count, window - 1, -stride)[::-1]
    first, last = np.searchsorted(pairs.index, [ends - window + 1, ends])

    def sum_windows(values: Any, start: Any = first, stop: Any = last) -> FloatArray:
        cumulative = np.cumulative_sum(values, dtype=np.float64, include_initial=True)
        return np.asarray(cumulative[stop] - cumulative[start])

    pair_counts, repeats, _, z = pairs.compute_statistics(sum_windows)
    z[pair_counts < MIN_PAIR_COUNT] = np.nan
    threshold = _compute_scan_threshold(count / window)
    state = (z > threshold).astype(int) - (z < -threshold)
    centered = returns - returns.mean()
    sums, squares = (sum_windows(v, ends - window, ends) for v in (centered, centered**2))
    labels = pd.Index(["negative", "none", "positive"])
    columns = {
        "volatility": np.sqrt(np.maximum(squares - sums**2 / window, 0) / (window - 1)),
        "stress_frequency": sum_windows(returns < -stress, ends - window, ends) / window,
        "pairs": pair_counts.astype(np.int64),
        "sign_agreement": repeats / np.where(pair_counts, pair_counts, np.nan),
        "z": z,
        "feedback": pd.Categorical.from_codes(state + 1, labels),
    }
    flagged, intervals = np.flatnonzero(state), []
    breaks = (np.diff(ends[flagged]) >= window) | (np.diff(state[flagged]) != 0)
    for rows in np.split(flagged, np.flatnonzero(breaks) + 1) if len(flagged) else ():
        peak = float(z[rows][np.argmax(np.abs(z[rows]))])
        start, end = bars[ends[rows[0]] - window], bars[ends[rows[-1]]]
        intervals.append(FeedbackInterval("positive" if peak > 0 else "negative", start, end, peak))
    return RollingSignTest(window, threshold, intervals, pd.DataFrame(columns, bars[ends]))


def _compute_scan_threshold(window_count: float) -> float:
    """The |z| that a moving sum of noise exceeds with probability `SIGNIFICANCE_LEVEL`.

    Over w = `window_count` window lengths that probability is about
    2 (1 - Phi(z) + (w - 1) z phi(z)), Pickands' limit for a triangular covariance. Discrete bars
    make it slightly lower. The root is found to 1e-4 by binary search on a grid, since importing
    scipy.optimize takes longer than the diagnosis.
    """
    spacing = (10 - CRITICAL_Z) / 2**17

    def is_significant(index: int) -> bool:
        z = CRITICAL_Z + spacing * (index + 1)
        tail = 1 - NORMAL.cdf(z) + (window_count - 1) * z * NORMAL.pdf(z)
        return 2 * tail <= sign_test.SIGNIFICANCE_LEVEL

    return CRITICAL_Z + spacing * bisect(range(2**17), False, key=is_significant)
