"""The static HTML, without scripts, that shows a run or an analysis in a notebook."""

from base64 import b64encode
from html import escape

import pandas as pd
from matplotlib.figure import Figure

from herdlab.analysis.result import AnalysisResult
from herdlab.core.formatting import escape_control_characters
from herdlab.report.data import ReportData
from herdlab.report.figures import draw_figure, draw_prices, render_png
from herdlab.report.text.analysis import AnalysisSummary


def render_run_html(summary: str, prices: pd.DataFrame) -> str:
    """`prices` has the columns step, asset, price and reference."""
    image = _render_image(draw_prices(prices), "Price against reference") if len(prices) else ""
    return f"<pre>{escape(escape_control_characters(summary))}</pre>{image}"


def render_analysis_html(result: AnalysisResult) -> str:
    """Uses only `result`, so that displaying it never reads the input again."""
    data, summary = ReportData(result, []), AnalysisSummary(result)
    notes = "".join(
        f"<br><i>{topic}.</i> {escape(escape_control_characters(text))}"
        for topic, text in summary.list_notes(data)
    )
    image = _render_image(draw_figure([data], "overview"), "Signals through time")
    return f"<p><b>{escape(summary.headline)}</b>{notes}</p>{image}"


def _render_image(figure: Figure, alt_text: str) -> str:
    encoded = b64encode(render_png(figure)).decode()
    return f'<img alt="{alt_text}" src="data:image/png;base64,{encoded}">'
