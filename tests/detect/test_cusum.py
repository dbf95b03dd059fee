from math import nan
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.synthetic_actions import as_actions
from scipy import stats

from herdlab.detect.cusum import Cusum, PaperDetector, compute_trend_z
from herdlab.detect.order_parameter import OrderParameter

BASELINE = [-1.0, 1.0] * 17 + [0.0]  # Mean 0, standard deviation 1.


def collect_alarm_steps(detector, **series):
    undefined = dict.fromkeys(["positive_curvature", "bridge_share"], nan)
    ((name, values),) = series.items()
    return [
        alarm.step
        for step, value in enumerate(values)
        for alarm in detector.update(SimpleNamespace(step=step), undefined | {name: value})
    ]


def test_cusum_matches_worked_example():
    cusum = Cusum(0.5)
    statistics = [cusum.update(value) for value in [*BASELINE, 2, nan, 3, -1, -9, 1]]
    assert statistics == pytest.approx([0] * 35 + [1.5, 1.5, 4, 2.5, 0, 0.5])


def test_operating_points_alarm_at_different_steps():
    series = BASELINE + [2.6] * 10
    assert collect_alarm_steps(PaperDetector("recall"), positive_curvature=series) == [36]
    assert collect_alarm_steps(PaperDetector("precision"), positive_curvature=series) == [41]


def test_alarm_repeats_only_after_statistic_returns_to_zero():
    series = [*BASELINE, 9, -5, 9, -99, 9]
    assert collect_alarm_steps(PaperDetector(), positive_curvature=series) == [35, 39]


def test_bridge_share_alarm_requires_upward_trend():
    assert collect_alarm_steps(PaperDetector(), bridge_share=[*BASELINE, 9]) == []
    assert len(collect_alarm_steps(PaperDetector(), bridge_share=[*BASELINE, *range(2, 20)])) == 1


def test_undefined_values_give_no_baseline():
    detector = PaperDetector()
    assert collect_alarm_steps(detector, positive_curvature=[nan] * 50 + [1, 2]) == []
    assert detector.verdict.state == "too sparse"


def test_trend_z_matches_scipy_kendalltau():
    values = np.random.default_rng(0).integers(0, 5, 20) + np.arange(20) // 8
    expected = stats.kendalltau(np.arange(20), values, method="asymptotic", alternative="greater")
    assert stats.norm.sf(compute_trend_z(values.tolist())) == pytest.approx(expected.pvalue)
    assert compute_trend_z([1, 1, 1]) == 0


@pytest.mark.parametrize("chunk", [1, 7, 100])
def test_onset_is_independent_of_chunk_length(chunk):
    sides, decided = np.zeros((60, 8), int), np.ones((60, 8), bool)
    sides[:3] = sides[30:] = -1
    decided[:, 4:] = False
    actions, order = as_actions(sides, decided), OrderParameter()
    values = np.concatenate([order.update(actions[s : s + chunk]) for s in range(0, 60, chunk)])
    assert np.isnan(values[:9]).all()
    assert values[[9, 20, 34, 35, 59]] == pytest.approx([0.3, 0, 0.5, 0.6, 1])
    assert order.onset == 35
