"""The two encoders in front of the network. Each is fitted once, on training runs, then frozen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from herdlab.core.array_types import Float32Array, FloatArray
from herdlab.learn.forecast.dataset import BAR_STEPS, BARS

CODE_COUNT, KNOT_COUNT, MAX_SIGNAL_COUNT = 256, 101, 3
CONDITION_WIDTH = 2 * MAX_SIGNAL_COUNT


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """A bar is four steps, and its token is their four codes: product quantization."""

    levels: Float32Array
    """(CODE_COUNT,), ascending: the scaled return that each code represents."""

    @classmethod
    def fit(cls, history: Float32Array) -> Self:
        """Each level is the mean of an equal share of the returns."""
        ordered = np.quantile(history[:, -BAR_STEPS:], np.linspace(0, 1, CODE_COUNT * 16))
        return cls(ordered.reshape(CODE_COUNT, -1).mean(axis=1).astype(np.float32))

    def encode_tokens(self, history: Float32Array) -> NDArray[np.uint8]:
        """(rows, BARS, BAR_STEPS): the nearest level to each return."""
        codes = np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, history)
        return codes.astype(np.uint8).reshape(-1, BARS, BAR_STEPS)

    def embed_bars(self, history: Float32Array) -> Float32Array:
        """The tokens' frozen embeddings, which are the levels that they represent."""
        return self.levels[self.encode_tokens(history)]


@dataclass(frozen=True, eq=False)
class RankEncoder:
    """Signals as ranks among their training values, which is invariant to units and outliers."""

    knots: FloatArray
    """(signals, KNOT_COUNT): each signal's percentiles."""

    @classmethod
    def fit(cls, signals: FloatArray) -> Self:
        knots = np.zeros((signals.shape[1], KNOT_COUNT))
        for row, values in zip(knots, signals.T, strict=True):
            if len(finite := values[np.isfinite(values)]):
                row[:] = np.quantile(finite, np.linspace(0, 1, KNOT_COUNT))
        return cls(knots)

    def encode_conditions(self, signals: FloatArray) -> Float32Array:
        """(rows, CONDITION_WIDTH): each signal's rank from -2 to 2, and whether it is undefined.

        Unused columns are 0, so that every head has the same shape.
        """
        conditions = np.zeros((len(signals), MAX_SIGNAL_COUNT, 2), np.float32)
        for index, (knots, values) in enumerate(zip(self.knots, signals.T, strict=True)):
            ends = np.searchsorted(knots, values, "left") + np.searchsorted(knots, values, "right")
            finite = np.isfinite(values)
            conditions[:, index] = np.column_stack([finite * (2 * ends / KNOT_COUNT - 2), ~finite])
        return conditions.reshape(-1, CONDITION_WIDTH)
