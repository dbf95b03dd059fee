"""The three feedback studies at their quick size, against the closed forms and the paper."""

import re
from functools import cache

import pytest
from helpers.study_checks import check_study_outputs, get_plotted_points
from pytest import approx

import herdlab

# Absolute tolerances by row name; the first matching pattern applies. Each is about four standard
# errors at the quick size. They are constants so that an inflated interval cannot widen them.
TOLERANCES = {
    "longest episode": 0,
    "variance|value at risk": 0.1,
    "stress frequency|turnover|signs that repeat": 0.025,
    "strong herding": 0.8,
    "herding: mean episode": 0.13,
    "arbitrage.*mean episode": 0.03,
    "follower": 0.07,
    "fewest possible": 0.05,
    "sufficient": 0.1,
    "jump|makers leave|makers return": 0.2,
    "down-run": 0.36,
    "earns|capital above": 0.09,
}


@cache
def run_quick_study(name):
    return herdlab.study(name, quick=True, workers=1)


@pytest.mark.parametrize(
    ("name", "row_count"), [("blind-dashboard", 18), ("tipping", 16), ("maker-cliff", 10)]
)
def test_measurements_match_closed_forms(name, row_count):
    rows = [row for row in run_quick_study(name).rows if row.theory is not None]
    assert len(rows) == row_count
    for row in rows:
        tolerance = next(value for key, value in TOLERANCES.items() if re.search(key, row.name))
        error = abs(row.measured - row.theory)
        assert error <= tolerance, row
        if row.low is not None:
            # A 95% interval is about four standard errors wide.
            assert error <= row.high - row.low <= 1.25 * tolerance, row
        if row.paper is not None:
            # The paper's value for the follower is itself simulated.
            paper_tolerance = 0.01 if "follower" in row.name else 6e-4
            assert row.theory == approx(row.paper, abs=paper_tolerance), row


@pytest.mark.parametrize(
    ("name", "panel_index", "label", "x", "row_name"),
    [
        ("blind-dashboard", 2, "measured", 9, "sign test: error with 9 periods (fewest possible)"),
        ("tipping", 0, "ledger, with 95% interval", 1, "riding 1: rider earns, before the fee"),
        ("maker-cliff", 0, "makers out: measured", 0.51, "at the cliff: mean down-run without"),
    ],
)
def test_figure_plots_measured_values(name, panel_index, label, x, row_name, tmp_path):
    study = run_quick_study(name)
    measured = check_study_outputs(study, tmp_path)
    xs, ys = get_plotted_points(study.figure().axes[panel_index], label)
    assert ys[xs == x].tolist() == [measured[row_name]]


def test_learners_tip_to_either_side_of_boundary():
    measured = run_quick_study("tipping").table.measured
    assert measured["learners from 15%: share riding at the end"] < 0.1
    assert measured["learners from 40%: share riding at the end"] > 0.9
