"""Each baseline metric against an independent computation of its definition."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers.external_data import get_shared_file
from helpers.synthetic_actions import as_actions, generate_herding_sides, write_run
from scipy import stats

import herdlab
from herdlab.detect.baselines import action_metrics as actions
from herdlab.detect.baselines import price_metrics as prices
from herdlab.detect.baselines.registry import BASELINES
from herdlab.detect.dispersion import Dispersion, compute_csad
from herdlab.geometry.settings import GeometrySettings
from herdlab.geometry.snapshot import SnapshotBuilder
from herdlab.studies.beds import spin

SIDES = generate_herding_sides(100, 9, [range(5)], coupling=1)
SNAPSHOT = SimpleNamespace(actions=as_actions(SIDES))
PAIRS = list(combinations(SIDES.T, 2))


def test_lsv_and_frey_herbst_walter():
    p = (SIDES > 0).sum() / (SIDES != 0).sum()
    counts = [((row > 0).sum(), (row != 0).sum()) for row in SIDES if (row != 0).sum() > 1]

    def compute_expected_deviation(n):
        return stats.binom.pmf(range(n + 1), n, p) @ np.abs(np.arange(n + 1) / n - p)

    assert actions.compute_lsv(SNAPSHOT) == pytest.approx(
        np.mean([abs(b / n - p) - compute_expected_deviation(n) for b, n in counts])
    )
    excess = [((b - p * n) ** 2 - n * p * (1 - p)) / (n * (n - 1)) for b, n in counts]
    assert actions.compute_frey_herbst_walter(SNAPSHOT) == pytest.approx(np.mean(excess))


def test_agreement_information_and_eigenvalue():
    assert actions.compute_mean_agreement(SNAPSHOT) == pytest.approx(
        np.mean([a == b for a, b in PAIRS])
    )
    tables = [stats.contingency.crosstab(a, b).count for a, b in PAIRS]
    g = [stats.chi2_contingency(t, False, "log-likelihood").statistic for t in tables]
    assert actions.compute_mutual_information(SNAPSHOT) == pytest.approx(np.mean(g) / 200, rel=1e-4)
    eigenvalue = np.linalg.eigvalsh(np.corrcoef(SIDES.T))[-1]
    assert actions.compute_top_eigenvalue(SNAPSHOT) == pytest.approx(eigenvalue)


def test_price_measures_on_known_series():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(20_001, 1))
    assert prices.compute_autocorrelation(noise[1:] + noise[:-1]) == pytest.approx(0.5, abs=0.02)
    assert prices.compute_sign_agreement(noise[1:] + noise[:-1]) == pytest.approx(2 / 3, abs=0.02)
    # Nearly identical assets form a clique of four, whose curvature is 0.5 + 0.5 / 3.
    assert prices.compute_price_curvature(
        noise[:22] + 0.01 * rng.normal(size=(22, 4))
    ) == pytest.approx(2 / 3)
    market = rng.uniform(-1, 1, (300, 1))
    returns = market + (0.5 - 0.3 * market**2) * np.array([1, -1, 1, -1])
    assert prices.compute_csad_concavity(returns) == pytest.approx(0.3 * returns.std())
    assert Dispersion.from_returns(
        returns + 1e-6 * rng.normal(size=(300, 4))
    ).quadratic == pytest.approx(-0.3, abs=1e-4)


def test_csad_excludes_missing_returns():
    csad = compute_csad(np.array([[1, 3, np.nan], [np.nan, 2, np.nan]]))
    assert csad[0] == 1 and np.isnan(csad[1])


@pytest.mark.parametrize("name", BASELINES)
def test_metric_is_never_infinite_without_trades(name):
    constant_actions = spin.Actions.from_sides(
        np.zeros((100, 4, 5), np.int8), returns=np.zeros((100, 4))
    )
    (snapshot,) = SnapshotBuilder(range(5), 4, GeometrySettings()).add_steps(constant_actions)
    with np.errstate(all="raise"):
        assert not np.isinf(BASELINES[name].measure(snapshot))


@pytest.mark.parametrize("name", ["top-eigenvalue", "lsv"])
def test_baseline_runs_as_detector(name, tmp_path):
    run = write_run(tmp_path / "run.db", generate_herding_sides(700, 12, [range(12)], 500))
    result = herdlab.analyze(run, detector=name, point="precision")
    column = result.signals[result.alarms[-1].signal]
    assert result.alarms[-1].step >= 500 and column[699] > column[499]
    assert "not calibrated" in " ".join(str(result).split())


def test_stock_panel_matches_sandhu_curvature_and_csad():
    path = get_shared_file("panel/sp500_20_stocks_daily.csv.gz")
    result = herdlab.analyze(path, flow=False)
    curvature = result.signals["mean_curvature"]
    assert curvature.median() == pytest.approx(0.05, abs=0.01)
    months = curvature.groupby(result.signals["time"].str[:7]).mean().nlargest(10).index
    assert {"2011-08", "2015-09", "2020-03", "2008-10", "2008-11", "2008-12"} <= set(months)
    returns = np.log(pd.read_csv(path, index_col=0)).diff().dropna()
    csad = returns.sub(returns.mean(axis=1), axis=0).abs().mean(axis=1)
    assert result.signals["csad"].iloc[-1] == pytest.approx(csad.iloc[-22:].mean())
    slopes = np.polyfit(returns.mean(axis=1).abs(), csad, 2)
    assert result.to_dict()["csad"]["quadratic"] == pytest.approx(slopes[0])
    assert "CSAD" in str(result) and "Onset" not in str(result)
