"""A learned trader's observations and actions, shared by training and simulation.

Stored policies depend on every number here, so a change needs a new version of the policy file.
Only arithmetic and square roots are used, which give the same bits on every machine.
"""

from collections import deque
from collections.abc import Sequence
from math import fsum, sqrt

import numpy as np
from numpy.typing import ArrayLike

from herdlab.core.array_types import FloatArray, IntArray

FEATURES = ("drawdown", "others", "momentum", "volatility", "hour", "quarter_day", "exposure")
OTHERS, MOMENTUM = FEATURES.index("others"), FEATURES.index("momentum")
FEATURE_BOUND = 5.0
"""Features are clipped to this magnitude."""

LEVEL_COUNT = 3
"""No position, half and full. The exposure is half the level."""
LEVEL_CHANGES = np.array([0, -1, 1])
"""Each action's change of level. Holding comes first, so that it wins a tie."""
HOLD, DOWN, UP = range(len(LEVEL_CHANGES))

DRAWDOWN_BARS, MOMENTUM_BARS = 48, 6
SHORT_SPAN, LONG_SPAN = 12, 240
SECONDS_PER_DAY = 86_400


class FeatureExtractor:
    """Computes features one bar at a time, which rules out look-ahead."""

    def __init__(self) -> None:
        self.bar_count = 0
        self._assets: list[_AssetFeatures] = []

    def process_bar(self, closes: Sequence[float], second_of_day: int) -> list[tuple[float, ...]]:
        """Every feature but the exposure, for each asset, once this bar has closed."""
        if not self.bar_count:
            self._assets = [_AssetFeatures() for _ in closes]
        self.bar_count += 1
        pairs = zip(self._assets, closes, strict=True)
        rows = [asset.update(close, self.bar_count) for asset, close in pairs]
        total, other_count = fsum(row[0] for row in rows), max(len(closes) - 1, 1)
        clock = _encode_time(second_of_day), _encode_time(second_of_day + SECONDS_PER_DAY // 4)
        return [
            (drawdown, (total - move) / other_count, momentum, volatility, *clock)
            for move, drawdown, momentum, volatility in rows
        ]


def build_states(observations: ArrayLike, levels: ArrayLike) -> FloatArray:
    """Join observations (..., 6) and levels that broadcast against them into states (..., 7)."""
    exposure = np.asarray(levels) - 1.0
    shape = np.broadcast_shapes(np.shape(observations)[:-1], exposure.shape)
    states = np.empty((*shape, len(FEATURES)))
    states[..., :-1] = np.minimum(np.maximum(observations, -FEATURE_BOUND), FEATURE_BOUND)
    states[..., -1] = exposure
    return states


def apply_actions(levels: ArrayLike, actions: IntArray) -> IntArray:
    after: IntArray = np.asarray(levels) + LEVEL_CHANGES[actions]
    return np.minimum(np.maximum(after, 0), LEVEL_COUNT - 1)


class _AssetFeatures:
    """One asset's features, in units of its long-run volatility, so that a policy transfers."""

    def __init__(self) -> None:
        self._closes: deque[float] = deque(maxlen=DRAWDOWN_BARS + 1)
        self._short_variance = self._long_variance = 0.0

    def update(self, close: float, bar_count: int) -> tuple[float, float, float, float]:
        """The last return, drawdown, momentum and excess of short over long volatility."""
        closes = self._closes
        closes.append(close)
        if bar_count == 1:
            return 0.0, 0.0, 0.0, 0.0
        move = min(close / closes[-2] - 1, 1e6)
        # An arithmetic mean until there are enough returns for the exponential one.
        weight = 1 / (bar_count - 1)
        square = move * move
        self._short_variance += max(weight, 2 / (SHORT_SPAN + 1)) * (square - self._short_variance)
        self._long_variance += max(weight, 2 / (LONG_SPAN + 1)) * (square - self._long_variance)
        if self._long_variance <= 0:
            return 0.0, 0.0, 0.0, 0.0
        volatility = sqrt(self._long_variance)
        earlier = closes[-min(bar_count, MOMENTUM_BARS + 1)]
        return (
            move / volatility,
            (1 - close / max(closes)) / (volatility * sqrt(DRAWDOWN_BARS)),
            (close / earlier - 1) / (volatility * sqrt(MOMENTUM_BARS)),
            sqrt(self._short_variance) / volatility - 1,
        )


def _encode_time(second: int) -> float:
    """A triangle wave, 1 at midnight and -1 at noon. A cosine's last bit varies by machine."""
    return abs(4 * (second % SECONDS_PER_DAY) / SECONDS_PER_DAY - 2) - 1
