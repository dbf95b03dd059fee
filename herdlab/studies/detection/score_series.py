"""Reduces a labelled run to each detector's series, which are cheap to return from a worker."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.detect.alarms import Alarm
from herdlab.detect.baselines.registry import BASELINES
from herdlab.detect.context import InputContext
from herdlab.detect.imitation.detector import ImitationDetector
from herdlab.geometry.actions import Actions
from herdlab.geometry.settings import GeometrySettings
from herdlab.geometry.snapshot import Snapshot, SnapshotBuilder
from herdlab.studies.beds.labeled_run import LabeledRun

STEPS_AFTER_DEADLINE = 150
"""A herding run is truncated this many steps after its deadline."""

_DEFAULT_SETTINGS = GeometrySettings()
_PAPER_SETTINGS = GeometrySettings.from_preset("paper", {}, {})


class HerdF1(NamedTuple):
    """F1 scores against the true herd, at the first alarm.

    Attributes:
        alarm: Of the herd that the alarm names.
        flow: Of the largest herd that the Ricci flow finds in the same snapshot.
    """

    alarm: float
    flow: float


@dataclass(frozen=True, eq=False)
class ScoreSeries:
    """The detectors' outputs on one run, with its labels.

    Attributes:
        series: For each baseline metric and each column of the default detector, an array of shape
            (snapshot_count,).
        deadline: An alarm is in time only before this step.
        herd_f1: None if the run has no herd or no alarm.
    """

    series: dict[str, FloatArray]
    change_step: int | None
    onset: int | None
    deadline: int
    herd_f1: HerdF1 | None


def compute_snapshot_steps(snapshot_count: int) -> IntArray:
    return _DEFAULT_SETTINGS.window - 1 + _DEFAULT_SETTINGS.stride * np.arange(snapshot_count)


def select_baselines(asset_count: int) -> list[str]:
    """Return the applicable baselines except tau-sing, which costs more than the rest combined."""
    names = [name for name, metric in BASELINES.items() if metric.min_asset_count <= asset_count]
    return [name for name in names if name != "tau-sing"]


def compute_score_series(
    run: LabeledRun, baselines: Iterable[str], max_delay: int | None = None
) -> ScoreSeries:
    """Run the default detector and `baselines` on `run`.

    The deadline is `max_delay` steps after the change if given, else the onset, else the run's end.
    """
    actions, onset = run.actions, run.onset
    deadline = len(actions) if onset is None else onset
    if run.change_step is not None:
        deadline = run.change_step + max_delay if max_delay else deadline
        actions = actions[: max(deadline, run.change_step) + STEPS_AFTER_DEADLINE]
    series, alarm = _run_default_detector(actions, run.links)
    herd_f1 = None
    if alarm and run.herd:
        snapshot = next(s for s in iter_snapshots(actions) if s.step == alarm.step)
        flow_herd = next(iter(snapshot.herds.members), [])
        herd_f1 = HerdF1(compute_f1(alarm.herd, run.herd), compute_f1(flow_herd, run.herd))
    names = list(baselines)
    paper_names = [name for name in names if BASELINES[name].input_kind == "paper graph"]
    metrics = _compute_metrics(actions, paper_names, _PAPER_SETTINGS)
    metrics |= _compute_metrics(actions, [n for n in names if n not in metrics], _DEFAULT_SETTINGS)
    series |= {name: metrics[name] for name in names}
    return ScoreSeries(series, run.change_step, onset, deadline, herd_f1)


def _run_default_detector(
    actions: Actions, links: IntArray | None
) -> tuple[dict[str, FloatArray], Alarm | None]:
    """Return the default detector's columns at each snapshot, and its first alarm."""
    detector, rows, alarms = ImitationDetector(), [], []
    detector.attach(InputContext(range(actions.side.shape[2]), range(actions.side.shape[1]), links))
    window_ends = range(_DEFAULT_SETTINGS.window, len(actions) + 1, _DEFAULT_SETTINGS.stride)
    for start, end in pairwise([0, *window_ends]):
        detector.observe(actions[start:end])
        alarms += detector.report(end - 1)
        rows.append(list(detector.readings.values()))
    return dict(zip(detector.columns, np.array(rows).T, strict=True)), next(iter(alarms), None)


def _compute_metrics(
    actions: Actions, names: list[str], settings: GeometrySettings
) -> dict[str, FloatArray]:
    if not names:
        return {}
    rows = [[BASELINES[n].measure(s) for n in names] for s in iter_snapshots(actions, settings)]
    return dict(zip(names, np.array(rows).T, strict=True))


def iter_snapshots(
    actions: Actions, settings: GeometrySettings = _DEFAULT_SETTINGS
) -> Iterator[Snapshot]:
    _, asset_count, trader_count = actions.side.shape
    return SnapshotBuilder(range(trader_count), asset_count, settings, threads=1).add_steps(actions)


def compute_f1(predicted: Iterable[object], actual: Iterable[object]) -> float:
    predicted, actual = set(predicted), set(actual)
    return 2 * len(predicted & actual) / (len(predicted) + len(actual))
