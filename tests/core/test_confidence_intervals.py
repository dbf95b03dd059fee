import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from herdlab.core import confidence_intervals as ci

BINOMIAL_COUNTS = [(0, 1), (0, 60), (3, 20), (59, 60), (60, 60)]


@pytest.mark.parametrize(("success_count", "trial_count"), BINOMIAL_COUNTS)
def test_proportion_interval_matches_scipy(success_count, trial_count):
    interval = stats.binomtest(success_count, trial_count).proportion_ci()
    expected = approx((success_count / trial_count, *interval))
    assert ci.estimate_proportion(success_count, trial_count) == expected
    assert ci.estimate_rate(np.arange(trial_count) < success_count) == expected


@pytest.mark.parametrize("confidence", [0.95, 0.99])
@pytest.mark.parametrize(("success_count", "trial_count"), BINOMIAL_COUNTS)
def test_wilson_interval_matches_scipy(success_count, trial_count, confidence):
    expected = stats.binomtest(success_count, trial_count).proportion_ci(confidence, "wilson")
    proportion = success_count / trial_count
    actual = ci.compute_wilson_interval(proportion, trial_count, confidence=confidence)
    assert actual == approx(tuple(expected))


def test_mean_interval_matches_scipy():
    sample = [0.3, -1.2, 2.5, 0.9, 0.1]
    interval = stats.ttest_1samp(sample, 0).confidence_interval()
    assert ci.estimate_mean(sample) == approx((0.52, *interval))


def test_mean_has_no_interval_below_two_values():
    assert ci.estimate_mean([3]) == (3, None, None)
    assert ci.estimate_mean([]) is ci.estimate_median([]) is None


def test_jackknife_interval_covers_ratio_of_dependent_series():
    rng, covered_count = np.random.default_rng(1), 0
    for _ in range(300):
        noise = np.repeat(rng.normal(size=(2, 500)), 4, axis=1)
        estimate = ci.estimate_by_jackknife(np.divide, 6 + noise[0] + noise[1], 3 + noise[1])
        covered_count += estimate.low < 2 < estimate.high
    assert 0.91 < covered_count / 300 < 0.985


def test_bootstrap_interval_matches_scipy():
    sample = np.random.default_rng(2).exponential(size=80)
    (resamples,) = ci.draw_resamples(sample, resample_count=20_000)
    expected = stats.bootstrap((sample,), np.mean, method="percentile", random_state=3)
    actual = ci.estimate_from_resamples(resamples.mean(axis=1))
    assert actual == approx((sample.mean(), *expected.confidence_interval), abs=0.01)


def test_bootstrap_interval_ignores_undefined_resamples_up_to_the_limit():
    statistic = np.r_[7, np.arange(41), np.nan, np.inf]
    assert ci.estimate_from_resamples(statistic) == approx((7, 1, 39))
    assert ci.estimate_from_resamples(statistic, max_undefined_fraction=0.025) == (7, None, None)
    assert ci.estimate_from_resamples(statistic[::-1]) is None


def test_block_resamples_are_circular_runs_of_indices():
    indices = ci.draw_block_resamples(10, 4, 200, np.random.default_rng(0))
    assert indices.shape == (201, 10) and indices[0].tolist() == list(range(10))
    is_consecutive = (np.diff(indices) % 10 == 1).all(axis=0)
    assert np.flatnonzero(~is_consecutive).tolist() == [3, 7]


def test_resample_weights_give_unbiased_variance_of_mean():
    sample = np.array([1.0, 2, 6])
    means = ci.draw_resample_weights(3, 50_000, np.random.default_rng(0)) @ sample
    assert means[0] == approx(3)
    assert means[1:].var() == approx(stats.sem(sample) ** 2, rel=0.03)


def test_wilson_interval_does_not_import_scipy():
    code = (
        "import sys; sys.modules['scipy'] = None;"
        "from herdlab.core.confidence_intervals import compute_wilson_interval;"
        "compute_wilson_interval(0.5, 10)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
