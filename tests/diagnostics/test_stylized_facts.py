"""Each test of a stylized fact passes on a process that has the fact, and fails on noise."""

import numpy as np
import pytest
from arch import arch_model
from statsmodels.tsa.stattools import acf

from herdlab.diagnostics.stylized_facts import (
    check_stylized_facts,
    compute_autocorrelations,
    compute_garch_residuals,
)

COUNT = 20_000


def simulate_garch(innovations, loss_weight=1.0):
    variance, returns = 1.0, []
    for innovation in innovations:
        returns.append(innovation * variance**0.5)
        weight = loss_weight if innovation < 0 else 2 - loss_weight
        variance = 0.03 + 0.12 * weight * returns[-1] ** 2 + 0.85 * variance
    return np.array(returns)


def list_passed(returns, volumes=None):
    return {test.name for test in check_stylized_facts(returns, volumes) if test.passed}


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def test_gaussian_noise_has_only_the_first_fact(rng):
    samples = [list_passed(rng.normal(size=COUNT), rng.random(COUNT)) for _ in range(5)]
    assert set.intersection(*samples) == {"No autocorrelation"}
    assert max(map(len, samples)) <= 2


def test_independent_heavy_tails_do_not_cluster(rng):
    passed = list_passed(rng.standard_t(4, COUNT))
    assert {"Heavy tails", "Conditional heavy tails", "Aggregational Gaussianity"} <= passed
    assert not {"Intermittency", "Volatility clustering", "Slow decay"} & passed


def test_garch_clusters_and_has_leverage_only_if_asymmetric(rng):
    innovations = rng.normal(size=COUNT)
    symmetric = list_passed(simulate_garch(innovations))
    assert {"Intermittency", "Volatility clustering"} <= symmetric
    assert not {"Conditional heavy tails", "Leverage effect"} & symmetric
    assert "Leverage effect" in list_passed(simulate_garch(innovations, loss_weight=1.8))


def test_skew_volume_and_autocorrelation_are_detected(rng):
    returns = 1 - rng.exponential(size=COUNT)
    assert {"Gain/loss asymmetry", "Volume/volatility correlation"} <= list_passed(
        returns, np.abs(returns) + rng.random(COUNT)
    )
    assert "Gain/loss asymmetry" not in list_passed(-returns)
    assert "No autocorrelation" not in list_passed(returns[1:] + 0.1 * returns[:-1])


def test_autocorrelations_and_garch_residuals_match_statsmodels_and_arch(rng):
    returns = simulate_garch(rng.normal(size=5000))
    np.testing.assert_allclose(compute_autocorrelations(returns, 5), acf(returns, nlags=5)[1:])
    expected = arch_model(returns).fit(disp="off").std_resid
    np.testing.assert_allclose(compute_garch_residuals(returns)[50:], expected[50:], atol=0.15)
