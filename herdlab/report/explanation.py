"""The figure and the page of an explanation. The page is static: it contains no script."""

from collections.abc import Mapping
from html import escape
from io import StringIO
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from herdlab.core.formatting import to_single_line
from herdlab.report.style import BLACK, BLUE, GREY
from herdlab.report.text.explanation import TABLE_HEADERS, describe_measure, list_table_rows

MAX_ARM_COUNT = 12
"""The number of arms, by decreasing effect, whose paths are drawn."""

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "font.size": 9,
}
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: {color}; background: white;
  max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h1 {{ font-size: 1.4rem; line-height: 1.3 }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 1rem 0 }}
th, td {{ padding: .25rem .75rem; border-bottom: 1px solid #dde1e5; text-align: right }}
th:first-child, td:first-child {{ text-align: left; padding-left: 0 }}
svg {{ width: 100%; height: auto }}
</style></head><body><main><p>{title}</p><h1>{sentence}</h1><p>{design}</p>
<table><tr>{headers}</tr>{rows}</table>{figure}</main></body></html>
"""
_CAPTION = (
    "The order parameter is the absolute difference between buyers and sellers, as a share of the "
    "traders who decided. A line is the mean over replicates and a band is their range. Prices are "
    "those of the first asset. The dotted line marks the fork."
)


def build_explanation_figure(
    effects: pd.DataFrame, paths: pd.DataFrame, control: str, at: int, measure: str
) -> Figure:
    """`effects` and `paths` are those of an `Explanation`, and `control` is an arm in `paths`."""
    effects = effects[:MAX_ARM_COUNT]
    heights = [0.8 + 0.25 * len(effects), 0.4 + 1.7 * len(effects)]
    with rc_context(_STYLE):
        figure = Figure(figsize=(10, sum(heights)), layout="constrained")
        layout = figure.add_gridspec(2, height_ratios=heights)
        top, bottom = figure.add_subfigure(layout[0]), figure.add_subfigure(layout[1])
        _draw_effects(top.subplots(), effects, measure)
        grid = bottom.subplots(len(effects), 2, sharex=True, squeeze=False)
        for row, arm in zip(grid, effects["source"], strict=True):
            for axes, column in zip(row, ("order_parameter", "price"), strict=True):
                _draw_band(axes, paths[paths["arm"] == control], column, GREY, "control")
                _draw_band(axes, paths[paths["arm"] == arm], column, BLUE, "arm")
                axes.axvline(at, color=BLACK, linestyle=":", linewidth=1)
                axes.set_ylabel(column.replace("_", " "))
            row[0].set(title=to_single_line(arm, 60), ylim=(0, 1))
        grid[0, 0].legend(frameon=False, loc="upper left")
        for axes in grid[-1]:
            axes.set_xlabel("step")
    return figure


def render_explanation_page(result: Mapping[str, Any], design: str, figure: Figure | None) -> str:
    """`result` is the result of `Explanation.to_dict()`."""
    svg = StringIO()
    if figure:
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    image = "".join(svg.getvalue().partition("<svg")[1:])
    if result["finished"] < result["runs"]:
        design += f" Only {result['finished']:,} of {result['runs']:,} runs finished."
    parts = escape(result["sentence"]).split("`")
    return _PAGE.format(
        title=escape(f"Counterfactuals of {result['run']}"),
        color=BLACK,
        sentence="".join(f"<code>{p}</code>" if i % 2 else p for i, p in enumerate(parts)),
        design=escape(design),
        headers="".join(f"<th>{header}</th>" for header in TABLE_HEADERS),
        rows="".join(
            "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>"
            for row in list_table_rows(result)
        ),
        figure=image
        and f"<figure style='margin:0'>{image}<figcaption>{_CAPTION}</figcaption></figure>",
    )


def _draw_effects(axes: Axes, effects: pd.DataFrame, measure: str) -> None:
    effect, low, high = effects[["effect", "low", "high"]].to_numpy(float).T
    positions = range(len(effects))
    errors = [abs(effect - low), abs(high - effect)]
    axes.errorbar(effect, positions, xerr=errors, fmt="o", color=BLUE, capsize=3)
    axes.axvline(0, color=GREY, linewidth=1)
    labels = [to_single_line(name, 40) for name in effects["source"]]
    axes.set_yticks(positions, labels, parse_math=False)
    axes.set_ylim(len(effects) - 0.5, -0.5)
    axes.set_xlabel(f"drop in {describe_measure(measure)}, with 95% interval")


def _draw_band(axes: Axes, paths: pd.DataFrame, column: str, color: str, label: str) -> None:
    band = paths.groupby("step")[column].agg(["mean", "min", "max"]).astype(float)
    steps = band.index.to_numpy(float)
    axes.fill_between(steps, band["min"], band["max"], color=color, alpha=0.18, linewidth=0)
    axes.plot(steps, band["mean"], color=color, linewidth=1.3, label=label)
