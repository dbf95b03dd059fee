"""Runs as input and target examples for a head. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from herdlab.core.array_types import Float32Array, FloatArray, IntArray
from herdlab.learn.forecast.features import FIRST_STEP, STRIDE, Features

BARS, BAR_STEPS = 8, 4
HISTORY = BARS * BAR_STEPS


@dataclass(frozen=True, eq=False)
class Examples:
    """A row for each chosen run, step and asset, in that order."""

    runs: Sequence[Features]
    run: IntArray
    step: IntArray
    history: Float32Array
    """(rows, HISTORY): the returns up to and including the step's, divided by `scale`."""
    scale: FloatArray
    """Their root mean square, which makes a head invariant to the volatility level."""
    actual: FloatArray
    """The next step's return; NaN after a run's last step."""

    def __len__(self) -> int:
        return len(self.step)

    @property
    def target(self) -> Float32Array:
        """`actual` divided by `scale`; 0 where the price has been constant, as the forecast is."""
        return (self.actual / np.where(self.scale > 0, self.scale, np.inf)).astype(np.float32)

    def compute_mae_per_run(self, forecast: FloatArray | float) -> FloatArray:
        """Each run's mean absolute error."""
        totals = np.bincount(self.run, np.abs(forecast - self.actual))
        return np.asarray(totals / np.bincount(self.run))

    def gather_signals(self, names: Sequence[str]) -> FloatArray:
        """(rows, names): from the latest snapshot at or before each step."""
        tables = [run.stack_signals(names) for run in self.runs]
        starts = np.cumsum([0, *map(len, tables)])
        latest = starts[self.run] + (self.step - FIRST_STEP) // STRIDE
        return np.asarray(np.concatenate(tables)[latest])


def build_examples(
    runs: Sequence[Features], steps: Sequence[range] | None = None, limit: int | None = None
) -> Examples:
    """Examples at each run's `steps` (by default all labeled ones), sampled down to `limit`."""
    steps = steps or [run.labeled_steps for run in runs]
    counts = [len(span) * run.returns.shape[1] for run, span in zip(runs, steps, strict=True)]
    share = min(1, limit / max(sum(counts), 1)) if limit else 1
    rng, parts = np.random.default_rng(0), []
    for index, (run, span, count) in enumerate(zip(runs, steps, counts, strict=True)):
        rows = np.arange(count)
        if share < 1:
            rows = np.sort(rng.choice(count, int(np.ceil(share * count)), replace=False))
        offset, asset = np.divmod(rows, run.returns.shape[1])
        step = span.start + offset
        padded = np.vstack([run.returns, np.full_like(run.returns[:1], np.nan)])
        windows = sliding_window_view(padded, HISTORY + 1, axis=0)[step + 1 - HISTORY, asset]
        scale = np.sqrt((windows[:, :-1] ** 2).mean(axis=1))
        history = (windows[:, :-1] / np.where(scale > 0, scale, 1)[:, None]).astype(np.float32)
        parts.append((np.full(len(rows), index), step, history, scale, windows[:, -1].copy()))
    return Examples(runs, *map(np.concatenate, zip(*parts, strict=True)))
