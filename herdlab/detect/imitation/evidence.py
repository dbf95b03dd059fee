"""What the tests have in common: the false-alarm budget, their result, and member selection."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from herdlab.core.array_types import FloatArray, IntArray

HORIZON_STEPS = 2000
"""The input length for which the false-alarm rate is stated."""
MEMBER_FDR = 0.025
"""The false-discovery rate of one selection. It is low because alarms select repeatedly."""


@dataclass(frozen=True)
class Budget:
    """The share of the false-alarm rate that one test may spend.

    A test starts a new e-process every `interval_steps` steps. By Ville's inequality each one
    exceeds 1 / level with probability at most level, and the levels sum to `rate` within
    `HORIZON_STEPS`. Later levels fall with the square of time, and sum to `rate` once more.
    """

    rate: float
    interval_steps: int

    def compute_level(self, start_step: int) -> float:
        decay = min(1.0, HORIZON_STEPS / max(start_step, 1)) ** 2
        return self.rate * decay * self.interval_steps / HORIZON_STEPS


@dataclass(frozen=True, eq=False)
class Evidence:
    """The state of one test at the end of a block."""

    signal: str
    strength: float
    """The root of the log e-value over its threshold, so an alarm is due above 1."""
    start_step: int
    """The first step of the window that the evidence is about."""
    find_members: Callable[[], IntArray]
    """Selects the traders involved. It is called for an alarm only."""
    leaders: tuple[int, ...] = ()


class Influence(NamedTuple):
    """A follower's response to a leader. Both are trader indices."""

    leader: int
    follower: int
    lag: int
    strength: float
    """The share of the follower's responses on the leader's side, less the share against it."""
    q_value: float
    z_score: float


def compute_strength(log_e_value: float, log_threshold: float) -> float:
    return sqrt(max(log_e_value, 0.0) / log_threshold)


def compute_q_values(p_values: FloatArray) -> FloatArray:
    """Adjust p-values for the false-discovery rate (Benjamini and Hochberg 1995)."""
    order = np.argsort(p_values)
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    q_values = np.empty(len(order))
    q_values[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return np.minimum(q_values, 1.0)


def select_significant(
    z_scores: FloatArray, variances: FloatArray, *, is_two_sided: bool = False
) -> IntArray:
    """Return the indices of the significant `z_scores`, among those with a positive variance."""
    tested = np.flatnonzero(variances)
    z_scores = z_scores[tested]
    p_values = 2 * ndtr(-np.abs(z_scores)) if is_two_sided else ndtr(-z_scores)
    return tested[compute_q_values(p_values) <= MEMBER_FDR]


def select_influences(
    leaders: IntArray,
    followers: IntArray,
    lags: IntArray,
    sums: FloatArray,
    squares: FloatArray,
    test_count_per_pair: int = 1,
) -> list[Influence]:
    """Return the pairs whose lagged products are significantly positive.

    `sums` and `squares` are each pair's sums of those products and of their squares.
    """
    q_values = compute_q_values(test_count_per_pair * ndtr(-sums / np.sqrt(squares + 1e-9)))
    rows = np.flatnonzero(q_values <= MEMBER_FDR)
    strengths = np.minimum(sums[rows] / squares[rows], 1)
    z_scores = sums[rows] / np.sqrt(squares[rows])
    columns = (leaders[rows], followers[rows], lags[rows], strengths, q_values[rows], z_scores)
    return [Influence(*row) for row in zip(*[each.tolist() for each in columns], strict=True)]


def estimate_lower_bound(products: FloatArray, weights: FloatArray, z: float = 1.5) -> float:
    """Return sum(products) / sum(weights) less `z` standard errors, and at least 0."""
    total_weight = weights.sum()
    if total_weight <= 0:
        return 0.0
    mean = products.sum() / total_weight
    standard_error = sqrt(np.square(products - mean * weights).sum() + 1) / total_weight
    return float(max(0.0, mean - z * standard_error))


def estimate_if_significant(products: FloatArray, weights: FloatArray) -> float:
    """Return sum(products) / sum(weights), shrunk to 0 between 4 and 2 standard errors."""
    lower_bound = estimate_lower_bound(products, weights, 2.0)
    return lower_bound and min(2 * lower_bound, float(products.sum() / weights.sum()))
