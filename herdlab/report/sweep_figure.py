"""Plots a sweep's measures against its first key, with one line per value of the other keys."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from herdlab.core.formatting import to_single_line
from herdlab.report.figures import FIGURE_STYLE, NotebookFigure
from herdlab.report.style import COLOR_CYCLE

MAX_LINES = 40
_MAX_TICKS = 8
_MARKERS = "osD^PX"
_DODGE_INCHES = 0.04
"""The horizontal shift between lines, which keeps their intervals apart."""
_CHARACTER_INCHES = 0.075


def build_sweep_figure(
    name: str, table: pd.DataFrame, keys: list[str], measures: Sequence[str]
) -> Figure:
    """One measure gives a figure one column wide. The legend is below the axes."""
    row_count, column_count = _choose_grid(max(len(measures), 1))
    with rc_context(FIGURE_STYLE):
        figure = NotebookFigure(layout="constrained")
        for number, measure in enumerate(measures, 1):
            axes = figure.add_subplot(row_count, column_count, number)
            _draw_measure(axes, table[table["measure"] == measure], keys)
            axes.set_xlabel(to_single_line(keys[0], 44) if keys else "")
            axes.set_ylabel(to_single_line(measure.replace("_", " "), 36))
        figure.suptitle(f"{to_single_line(name, 30)}: means with 95% intervals", fontsize=10)
        width, height = 1 + 3.2 * column_count, 0.6 + 2.5 * row_count
        handles, labels = figure.axes[0].get_legend_handles_labels() if measures else ([], [])
        if labels[1:]:
            title = to_single_line(", ".join(keys[1:]), 100)
            entry_width = 0.7 + _CHARACTER_INCHES * max(map(len, labels))
            width = max(width, entry_width, _CHARACTER_INCHES * len(title))
            entry_count = min(len(labels), int(width / entry_width))
            figure.legend(
                handles, labels, title=title, loc="outside lower center", ncols=entry_count
            )
            height += 0.25 + 0.2 * ceil(len(labels) / entry_count)
        figure.set_size_inches(width, height)
    return figure


def _choose_grid(panel_count: int) -> tuple[int, int]:
    """Return the rows and columns that leave the fewest cells empty."""
    candidates = (3, 4) if panel_count > 4 else (2 if panel_count == 4 else panel_count,)
    column_count = min(candidates, key=lambda count: -panel_count % count)
    return ceil(panel_count / column_count), column_count


def _draw_measure(axes: Axes, rows: pd.DataFrame, keys: list[str]) -> None:
    x_values = rows[keys[0]] if keys else pd.Series("all runs", rows.index)
    is_numeric = pd.api.types.is_any_real_numeric_dtype(x_values)
    codes, levels = pd.factorize(x_values)
    rows = rows.assign(_x=x_values if is_numeric else codes).sort_values("_x", kind="stable")
    lines: list[tuple[Any, pd.DataFrame]] = (
        list(rows.groupby(keys[1:], sort=False))[:MAX_LINES] if keys[1:] else [((), rows)]
    )
    styles = zip(lines, cycle(COLOR_CYCLE), cycle(_MARKERS))
    for index, ((values, line), color, marker) in enumerate(styles):
        mean, low, high = line[["mean", "low", "high"]].to_numpy(float).T
        artists = axes.errorbar(
            line["_x"],
            mean,
            [abs(mean - low), abs(high - mean)],
            fmt=marker + "-" * is_numeric,
            color=color,
            markersize=4,
            linewidth=1.1,
            capsize=2,
            label=", ".join(to_single_line(value, 30).removesuffix(".0") for value in values),
        )
        # After plotting, because shifted artists do not count toward the axis limits.
        inches = (index - (len(lines) - 1) / 2) * _DODGE_INCHES * min(1, 4 / len(lines))
        shift = ScaledTranslation(inches, 0, axes.figure.dpi_scale_trans)
        for artist in artists.get_children():
            artist.set_transform(axes.transData + shift)
    if not is_numeric:
        labels = [to_single_line(level, 24) for level in levels]
        is_crowded = sum(map(len, labels)) > 30
        rotation: Any = {"rotation": 30, "ha": "right"} if is_crowded else {}
        axes.set_xticks(range(len(labels)), labels, **rotation)
        axes.set_xlim(-0.5, len(labels) - 0.5)
    elif len(levels) <= _MAX_TICKS and _are_evenly_spread(pd.Series(levels)):
        axes.set_xticks(levels, [f"{level:g}" for level in levels])
    if not rows["mean"].any() and not rows["high"].any():
        axes.set_ylim(-0.05, 1)


def _are_evenly_spread(values: "pd.Series[float]") -> bool:
    """Whether a label at each value leaves room for its neighbours."""
    gaps = values.sort_values().diff().dropna()
    return bool((gaps >= gaps.sum() / _MAX_TICKS).all())
