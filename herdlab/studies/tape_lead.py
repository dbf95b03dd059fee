"""The `tape-lead` study: do signals predict volatility, given past volatility and volume?"""

from math import isqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from herdlab.analysis.pipeline import AnalysisPipeline
from herdlab.analysis.table_sources import TapeSource
from herdlab.core.array_types import FloatArray
from herdlab.core.confidence_intervals import draw_block_resamples, estimate_from_resamples
from herdlab.core.errors import InputError
from herdlab.core.messages import Message, Option
from herdlab.detect.factory import create_detector
from herdlab.geometry.settings import GeometrySettings
from herdlab.report.style import BLUE
from herdlab.studies.config import StudyConfig
from herdlab.studies.result import Row, Study, build_row
from herdlab.tables.tape import Tape, read_tape

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WINDOW = 100
HORIZON = 20
MIN_STEP_COUNT = WINDOW + 11 * HORIZON
SIGNIFICANCE_LEVEL = 0.05
RESAMPLE_COUNT = 1_000


class PartialCorrelations(NamedTuple):
    """The partial correlation of each signal with the target.

    Attributes:
        shifted: Shape (snapshot_count, signal_count). Row k delays the signals by k snapshots, so
            row 0 is the observed value and the rest are its null distribution.
        resampled: Bootstrap statistics, shape (1 + RESAMPLE_COUNT, signal_count).
    """

    shifted: FloatArray
    resampled: FloatArray

    @property
    def observed(self) -> FloatArray:
        return np.asarray(self.shifted[0])

    @property
    def p_values(self) -> FloatArray:
        return np.asarray((np.abs(self.shifted) >= np.abs(self.observed)).mean(axis=0))

    @property
    def familywise_p_value(self) -> float:
        """The p-value of the largest absolute correlation, against the largest at each shift."""
        maxima = np.abs(self.shifted).max(axis=1)
        return float((maxima >= maxima[0]).mean())


def run_study(config: StudyConfig) -> Study:
    tape = read_tape(list(config.files), progress=config.progress, **config.read_options)
    step_count = len(tape.steps)
    if step_count < MIN_STEP_COUNT:
        message = f"the tape has {step_count} steps, and the study needs {MIN_STEP_COUNT}"
        raise InputError(message, hint=Message("try a finer ", Option("bucket")))
    if tape.prices is None:
        hint = Message("name their column with ", Option("price_column"))
        raise InputError("the tape has no prices", hint=hint)
    asset, trades = tape.prices.name, tape.prices.trades
    stride = max(1, step_count // (70 if config.quick else 200))
    signals = _compute_signals(tape, stride, config)
    market = compute_market_windows(trades, tape.steps).loc[signals.index].dropna()
    signals = signals.loc[market.index]
    # A correlation needs enough distinct values. Missing values are then imputed with the mean.
    usable = signals.loc[:, (signals.notna().mean() >= 0.5) & (signals.nunique() > 2)]
    if usable.empty or market["future"].nunique() < 10:
        hint = Message("try a coarser ", Option("bucket"))
        raise InputError("the tape's prices or signals are nearly constant", hint=hint)
    correlations = compute_partial_correlations(
        usable.fillna(usable.mean()).to_numpy(),
        market["future"].to_numpy(),
        market.drop(columns="future").to_numpy(),
        config.seed,
        block_length=-(-WINDOW // stride),
    )

    names, rows = list(usable.columns), []
    for index, name in enumerate(names):
        estimate = estimate_from_resamples(correlations.resampled[:, index])
        rows.append(build_row(f"{name}: partial correlation", estimate))
        rows.append(Row(f"{name}: p-value", float(correlations.p_values[index])))
    rows.append(Row("strongest of all signals: p-value", correlations.familywise_p_value))
    is_significant = correlations.familywise_p_value <= SIGNIFICANCE_LEVEL
    best_name = names[int(np.abs(correlations.observed).argmax())]
    verdict = f"Yes: {best_name}" if is_significant else "No: none of the signals"
    notes = [
        f"{verdict} beats the time-shifted null at the {SIGNIFICANCE_LEVEL:.0%} level, "
        f"corrected for the {len(names)} signals tested.",
        f"The target is the realised volatility of {asset} ({len(trades):,} trades) "
        f"over the next {HORIZON} steps.",
        f"The controls are volatility and volume over the last {HORIZON} and {WINDOW} steps.",
        f"The tape has {step_count:,} steps of {tape.bucket}, or {step_count / WINDOW:.0f} signal "
        "windows. With few windows, only a strong effect is detectable and the intervals are too "
        "narrow: use the p-values.",
    ]
    if excluded := ", ".join(name for name in signals.columns if name not in usable):
        notes.append(f"Not tested, since mostly undefined or constant: {excluded}.")
    title = "Does a tape's geometry lead its volatility?"
    return Study(
        title,
        rows,
        notes,
        lambda figure: _draw_figure(figure, names, correlations, rows),
        read_report=tape.read_report,
    )


def compute_market_windows(trades: pd.DataFrame, steps: "pd.Index[int]") -> pd.DataFrame:
    """Return the target and the controls, with one row per step.

    The column `future` is the log volatility of the next `HORIZON` steps. The other columns are
    trailing log volatilities and volumes, which are known at the end of the step.
    """
    step_indices = steps.searchsorted(trades.index, side="right") - 1
    # The last step has no known end, and the reader may have dropped the traders of later trades.
    mask = (step_indices >= 0) & (step_indices < len(steps) - 1)
    by_step, full_index = trades[mask].groupby(step_indices[mask]), range(len(steps) - 1)
    # The median is robust to a single swap at an outlying price.
    log_prices = np.log(by_step["price"].median()).reindex(full_index).ffill()
    squared_returns = log_prices.diff().pow(2).fillna(0)
    volumes = by_step["size"].sum().reindex(full_index, fill_value=0)
    columns = {"future": _compute_log_mean(squared_returns, HORIZON).shift(-HORIZON)}
    for span in (HORIZON, WINDOW):
        columns[f"volatility {span}"] = _compute_log_mean(squared_returns, span)
        columns[f"volume {span}"] = _compute_log_mean(volumes, span)
    return pd.DataFrame(columns).reindex(range(len(steps)))


def compute_partial_correlations(
    signals: FloatArray, target: FloatArray, controls: FloatArray, seed: int, block_length: int
) -> PartialCorrelations:
    """Correlate each signal with `target`, after regressing both on `controls`.

    The null distribution comes from every circular shift of the signals. A shift preserves the
    autocorrelation of each series, which is what makes spurious correlations large.

    Args:
        signals: Shape (snapshot_count, signal_count).
        target: Shape (snapshot_count,).
        controls: Shape (snapshot_count, control_count).
        seed: Seed of the circular block bootstrap.
        block_length: Its block length in snapshots. It is capped at a quarter of the series, and is
            at least the square root of its length.
    """
    length = len(target)
    design = np.column_stack([np.ones(length), controls])
    basis = np.linalg.svd(design, full_matrices=False)[0][:, : np.linalg.matrix_rank(design)]
    target, residuals = (x - basis @ (basis.T @ x) for x in (target, signals))
    shifted = [_compute_cosines(np.roll(signals, k, axis=0), target, basis) for k in range(length)]

    block_length = max(min(block_length, length // 4), isqrt(length))
    rng, constant_basis = np.random.default_rng(seed), np.full((length, 1), length**-0.5)
    resampled = [
        _compute_cosines(residuals[rows], target[rows] - target[rows].mean(), constant_basis)
        for rows in draw_block_resamples(length, block_length, RESAMPLE_COUNT, rng)
    ]
    return PartialCorrelations(np.array(shifted), np.array(resampled))


def _compute_cosines(signals: FloatArray, target: FloatArray, basis: FloatArray) -> FloatArray:
    """Return the cosine between `target` and each signal's residual on an orthonormal `basis`."""
    residuals = signals - basis @ (basis.T @ signals)
    norms = np.linalg.norm(residuals, axis=0) * np.linalg.norm(target)
    return np.asarray(target @ residuals / np.maximum(norms, 1e-300))


def _compute_log_mean(series: "pd.Series[float]", span: int) -> "pd.Series[float]":
    """Return the log of the trailing mean. An offset keeps it finite in a window with no trade."""
    offset = 1e-3 * series.mean() or 1.0
    return (series.rolling(span).mean().clip(lower=0) + offset).map(np.log)


def _compute_signals(tape: Tape, stride: int, config: StudyConfig) -> pd.DataFrame:
    """Compute each signal that needs no Ricci flow, on both graph presets, by step index."""
    source, tables = TapeSource(tape), []
    for preset in ("default", "paper"):
        overrides = {"window": WINDOW, "stride": stride, "flow": "never"}
        settings = GeometrySettings.from_preset(preset, {}, overrides)
        pipeline = AnalysisPipeline(source, settings, create_detector("paper"))
        names = [signal.name for signal in pipeline.signals if not signal.needs_flow]
        rows = {}
        for result in pipeline.iter_results():
            rows[pipeline.step_count - 1] = {name: result.row[name] for name in names}
            config.progress(f"Measuring the {preset} graph", pipeline.step_count, source.step_count)
        tables.append(pd.DataFrame.from_dict(rows, "index", float).add_suffix(f" ({preset})"))
    signals = pd.concat(tables, axis=1)
    # A signal that does not use the graph is identical on both presets.
    return signals.loc[:, ~signals.T.duplicated()]


def _draw_figure(
    figure: "Figure", names: list[str], correlations: PartialCorrelations, rows: list[Row]
) -> None:
    axes, positions = figure.subplots(), np.arange(len(names))
    critical = np.quantile(np.abs(correlations.shifted), 1 - SIGNIFICANCE_LEVEL, axis=0)
    axes.barh(positions, 2 * critical, left=-critical, color="0.88", label="95% of time shifts")
    low, high = np.array([(row.low, row.high) for row in rows if row.low is not None]).T
    axes.hlines(positions, low, high, color=BLUE)
    axes.plot(correlations.observed, positions, "o", c=BLUE, label="measured, with 95% interval")
    axes.set_yticks(positions, names)
    axes.invert_yaxis()
    axes.set(xlabel="partial correlation with the next window's volatility", xlim=(-1, 1))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
