"""The study's measurements, on traders with known behaviour. Needs no torch."""

import subprocess
import sys

import numpy as np
import pytest
from helpers.policies import build_linear_policy, build_task, generate_gaussian_returns
from pytest import approx
from scipy.stats import norm

from herdlab.learn.traders.evaluation import build_constant_rule
from herdlab.learn.traders.observations import FEATURES
from herdlab.learn.traders.recipe import ALGORITHMS, ARCHETYPES
from herdlab.studies.learned_traders import price_taker, shared_pool

ZERO_EXPOSURE, HALF_EXPOSURE, FULL_EXPOSURE = (build_constant_rule(n, n, n) for n in range(3))


def build_threshold_policy(feature, sign):
    """Return a policy that buys when `sign * feature` is positive, and otherwise sells."""
    weights = np.zeros((3, 7))
    weights[2, FEATURES.index(feature)] = 100 * sign
    return build_linear_policy(weights, (-1, 0.01, 0)).to_bytes()


def simulate_pool(**policies):
    job = shared_pool.PoolJob(policies, impact=1.0, seed=1, step_count=2_400)
    return shared_pool.simulate_pool(job)


def compare_rules(rules_by_archetype):
    task = build_task(generate_gaussian_returns(1, 10_000), holdout=0.9, stress=0.01)
    trained = {
        (algorithm, archetype): [
            price_taker.TrainedPolicy(b"", price_taker.evaluate_rule(task, rule), 0.0)
            for rule in rules_by_archetype[archetype]
        ]
        for algorithm in ALGORITHMS
        for archetype in ARCHETYPES
    }
    return price_taker.PolicyComparison(dict.fromkeys(ARCHETYPES, task), trained, seed=1)


def test_stress_matches_closed_form_and_decides_claims():
    comparison = compare_rules(
        {
            "herd-follower": [FULL_EXPOSURE],
            "manipulator": [HALF_EXPOSURE],
            "rational": [ZERO_EXPOSURE],
        }
    )
    rows = {row.name: row for row in comparison.iter_rows()}
    probability = norm.cdf(-1)
    frequency, episode = (rows[f"dqn herd-follower: {name}"] for name in price_taker.METRICS)
    assert frequency.low < probability < frequency.high
    assert episode.low < 1 / (1 - probability) < episode.high
    standard_error = (probability * (1 - probability) / 9_000) ** 0.5
    assert frequency.high - frequency.low == approx(2 * 1.96 * standard_error, rel=0.3)
    assert rows["dqn rational: mean episode"].measured is None
    verdicts = [line.partition("Here: ")[2].split()[0] for line in comparison.format_verdicts()]
    assert verdicts == ["confirmed", "contradicted", "contradicted", "contradicted"]


def test_variance_between_seeds_widens_interval():
    comparison = compare_rules(dict.fromkeys(ARCHETYPES, [FULL_EXPOSURE, ZERO_EXPOSURE] * 3))
    frequency = next(comparison.iter_rows())
    assert frequency.high - frequency.low > 0.1
    text = " ".join(comparison.format_verdicts())
    assert "confirmed" not in text and "contradicted" not in text


def test_news_alone_has_no_feedback():
    control = simulate_pool().live
    assert (control.feedback, control.volatility) == ("none", approx(1, abs=0.05))


@pytest.mark.parametrize("sign", [1, -1])
def test_blind_control_isolates_reaction_to_price(sign):
    live, blind = simulate_pool(trader=build_threshold_policy("momentum", sign))
    assert sign * (live.variance_ratio - blind.variance_ratio) > 0.05


def test_alternating_trades_are_not_classified_as_reaction():
    """Alternating impacts of +1 and -1 give returns an autocorrelation of -1/2."""
    for metrics in simulate_pool(trader=build_threshold_policy("exposure", -1)):
        assert metrics.variance_ratio == approx(0.5, abs=0.05)
        assert metrics.volatility == approx(2**0.5, abs=0.07)


@pytest.mark.parametrize("command", [["train", "rational"], ["study", "learned-traders"]])
def test_missing_extra_is_reported_before_heavy_imports(command, tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, pandas=None);"
        "from herdlab.cli import main; main()"
    )
    process = subprocess.run(
        [sys.executable, "-c", code, *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 2
    assert process.stderr.endswith('pip install ".[learn]"\n')
    assert process.stderr.count("\n") == 1
