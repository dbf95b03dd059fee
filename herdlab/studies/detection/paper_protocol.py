"""The GeomHerd paper's protocol: its CUSUM rule on spin ramps, compared with its table."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from herdlab.core import confidence_intervals as ci
from herdlab.core.array_types import FloatArray
from herdlab.detect.baselines.registry import BASELINES
from herdlab.detect.cusum import THRESHOLD, is_trending_up
from herdlab.studies.detection.evaluation import EvaluationSet, compute_auroc, compute_cusum
from herdlab.studies.detection.score_series import ScoreSeries
from herdlab.studies.result import Row, build_row

PAPER_VALUES: dict[tuple[str, str], tuple[float | None, ...]] = {
    ("kappa-plus", "recall"): (0.52, 0.76, 0.48, 272),
    ("kappa-plus", "precision"): (0.04, 0.07, 0.48, 178),
    ("beta-minus", "recall"): (0.65, 0.81, 0.80, 318),
    ("tau-sing", "recall"): (0.03, 0.07, 0.48, -93),
    ("lsv", "recall"): (1.00, 1.00, 0.48, 355),
    ("csad", "recall"): (1.00, 0.68, 0.75, 180),
    ("laplacian-csad", "recall"): (0.85, 0.23, 0.80, -42),
    ("price-curvature", "recall"): (0.95, 0.55, 0.72, 80),
    ("price-flow", "recall"): (0.79, 0.49, 0.66, 20),
    ("point-process", "recall"): (1.00, 1.00, 0.50, 306),
    ("mutual-information", "recall"): (None, None, None, None),
}
"""Recall, false-alarm rate, AUROC and median lead, by metric and CUSUM operating point.

The values are from third-party readings of the paper.
"""


def iter_protocol_rows(
    subcritical: Sequence[ScoreSeries], supercritical: Sequence[ScoreSeries]
) -> Iterator[Row]:
    """As in the paper, a subcritical ramp is calm, and any supercritical alarm is a hit."""
    for (metric, point), (recall, false_alarm_rate, auroc, lead) in PAPER_VALUES.items():
        calm, herding = ([r for r in x if metric in r.series] for x in (subcritical, supercritical))
        runs = EvaluationSet(calm, herding)
        result = runs.evaluate(partial(_compute_statistic, metric=metric, operating_point=point))
        alarm_steps = result.find_alarm_steps(THRESHOLD)
        has_alarm = np.isfinite(alarm_steps)
        label = f"paper's protocol: {BASELINES[metric].label}"
        label += f", {point} point" if metric == "kappa-plus" else ""
        yield build_row(f"{label}: recall", ci.estimate_rate(has_alarm), recall)
        estimate = ci.estimate_rate(result.calm_maxima > THRESHOLD)
        yield build_row(f"{label}: false alarms", estimate, false_alarm_rate)
        negative, positive = runs.resample_indices
        areas = compute_auroc(result.running_maxima[positive, -1], result.calm_maxima[negative])
        yield build_row(f"{label}: AUROC", ci.estimate_from_resamples(areas), auroc)
        onsets = np.array([run.onset for run in herding], float)
        leads = (onsets - alarm_steps)[has_alarm & (onsets > 0)]
        yield build_row(f"{label}: median lead", ci.estimate_median(leads), lead)
        is_early = alarm_steps < [run.change_step for run in herding]
        yield build_row(f"{label}: alarms before the change", ci.estimate_rate(is_early))


def _compute_statistic(run: ScoreSeries, metric: str, operating_point: str) -> FloatArray:
    """Return the CUSUM statistic. For beta-minus, an alarm also requires an upward trend."""
    statistic = compute_cusum(run.series[metric], operating_point)
    if metric == "beta-minus":
        for index in np.flatnonzero(statistic > THRESHOLD):
            if not is_trending_up(run.series[metric][: index + 1].tolist()):
                statistic[index] = THRESHOLD
    return statistic
