"""Stress episodes: runs of returns below a threshold, and their length without feedback."""

from dataclasses import dataclass

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.diagnostics.sign_test import SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class StressStatistics:
    """Lengths are in bars, and None where no bar is stressed."""

    threshold: float
    frequency: float
    episodes: int
    longest: int
    mean_run: float | None = None
    if_independent: float | None = None
    if_clustered: float | None = None
    """The mean length with the times of large returns fixed and their signs permuted."""
    clustered_low: float | None = None
    clustered_high: float | None = None
    p_longer: float | None = None
    """The p-value of the observed mean length under that null hypothesis."""


def compute_stress_statistics(returns: FloatArray, threshold: float) -> StressStatistics:
    """Test whether episodes of log returns below `-threshold` are longer than clustering explains.

    Mean length = stressed bars / (stressed bars - those that follow a stressed bar). Volatility
    clustering makes a large return likely after a stressed bar; only feedback makes it negative
    more often than other large returns are. Without feedback the number of such negative returns
    is hypergeometric, as in Fisher's exact test, which allows for skewness and the leverage effect.
    `returns` has shape (n,).

    >>> compute_stress_statistics(np.array([-0.03, -0.03, 0.01, -0.05]), 0.02).mean_run
    1.5
    """
    stressed, large = returns < -threshold, np.abs(returns) > threshold
    stressed_count = int(stressed.sum())
    if not stressed_count:
        return StressStatistics(threshold, 0.0, 0, 0)
    edges = np.flatnonzero(np.diff(stressed, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    frequency = stressed_count / len(returns)

    # The first bar has no predecessor, so it cannot continue an episode.
    large_count, fall_count = int(large[1:].sum()), int(stressed[1:].sum())
    draw_count = int((stressed[:-1] & large[1:]).sum())
    counts, pmf = _compute_hypergeometric_pmf(large_count, fall_count, draw_count)
    tail = SIGNIFICANCE_LEVEL / 2
    low, high = counts[np.searchsorted(np.cumsum(pmf), [tail, 1 - tail])]

    def to_mean_length(continuation_count: float) -> float:
        return float(stressed_count / max(stressed_count - continuation_count, 1))

    return StressStatistics(
        threshold=threshold,
        frequency=frequency,
        episodes=len(lengths),
        longest=int(lengths.max()),
        mean_run=float(lengths.mean()),
        if_independent=1 / (1 - frequency) if frequency < 1 else float(stressed_count),
        if_clustered=to_mean_length(float(counts @ pmf)),
        clustered_low=to_mean_length(low),
        clustered_high=to_mean_length(high),
        p_longer=min(1.0, float(pmf[counts >= stressed_count - len(lengths)].sum())),
    )


def _compute_hypergeometric_pmf(total: int, marked: int, drawn: int) -> list[FloatArray]:
    """The support and its probabilities. Importing scipy.stats would double `diagnose`'s time."""
    counts = np.arange(max(0, drawn + marked - total), min(marked, drawn) + 1, dtype=np.float64)
    k = counts[:-1]
    ratios = (marked - k) * (drawn - k) / ((k + 1) * (total - marked - drawn + k + 1))
    logs = np.append(0, np.cumsum(np.log(ratios)))
    weights = np.exp(logs - logs.max())
    return [counts, weights / weights.sum()]
