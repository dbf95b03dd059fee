"""The effect of each varied key on a measure, averaged over the other keys."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_PERMUTATION_COUNT = 399
SIGNIFICANCE_LEVEL = 0.05


class KeyEffect(NamedTuple):
    """The values of `key` with the lowest and the highest mean, and those means."""

    key: str
    lowest: Any
    highest: Any
    low: float
    high: float
    p_value: float

    @property
    def size(self) -> float:
        return self.high - self.low

    @property
    def is_significant(self) -> bool:
        return self.p_value <= SIGNIFICANCE_LEVEL


def compute_key_effects(runs: pd.DataFrame, keys: Sequence[str], measure: str) -> list[KeyEffect]:
    """Return the effect of each key that has one, largest first.

    A block is the runs that share a seed and all other keys. Only complete blocks count, so every
    value of the key is averaged over the same conditions. The p-value is that of the range of the
    means when the key's values are permuted within each block, which allows for having selected
    the two extremes.
    """
    values = pd.Series(runs[measure].to_numpy(float, na_value=np.nan), runs.index)
    effects = []
    for key in keys:
        block_keys = [runs[name] for name in ("seed", *keys) if name != key]
        grid = values.groupby([*block_keys, runs[key]]).mean().unstack()
        grid = grid.dropna(axis=1, how="all").dropna()
        if grid.empty or grid.shape[1] < 2:
            continue
        blocks, means, rng = grid.to_numpy(), grid.mean(), np.random.default_rng(0)
        ranges = [np.ptp(rng.permuted(blocks, axis=1).mean(0)) for _ in range(_PERMUTATION_COUNT)]
        as_large_count = np.sum(np.array(ranges) >= np.ptp(means) * (1 - 1e-9))
        p_value = float(1 + as_large_count) / (1 + _PERMUTATION_COUNT)
        extremes = means.idxmin(), means.idxmax(), float(means.min()), float(means.max())
        effects.append(KeyEffect(key, *extremes, p_value))
    return sorted(effects, key=lambda effect: -effect.size)
