import numpy as np
import pytest
from helpers.policies import build_task, generate_gaussian_returns
from pytest import approx

from herdlab import InputError
from herdlab.learn.traders.evaluation import BASELINE_RULES, build_constant_rule, compute_rollout


def test_rewards_match_formula():
    returns = np.tile([0.03, -0.03], 100)
    returns[:7] = 0.03
    volatility = returns.std()

    def compute_reward(archetype, before, after):
        task = build_task(returns, archetype, holdout=0, cost=0.01, penalty=2, bonus=0.4)
        return task.compute_rewards(*np.array([[7], [0], [before], [after]]))[0]

    # After seven rises comes a fall of 3%, which is stress only at full exposure.
    fully_in = (-0.03 - 0.005) / volatility - 2
    assert compute_reward("rational", 1, 2) == approx(fully_in)
    assert compute_reward("rational", 1, 1) == approx(-0.015 / volatility)
    assert compute_reward("herd-follower", 1, 2) == approx(fully_in + 0.2)
    assert compute_reward("herd-follower", 0, 0) == approx(-0.2)
    assert compute_reward("manipulator", 1, 0) == approx(-0.005 / volatility + 0.2)


@pytest.mark.parametrize("scale", [1, 0.01])
def test_default_bonus_covers_cost_at_any_volatility(scale):
    task = build_task(generate_gaussian_returns(1) * scale, "manipulator")
    assert (
        compute_rollout(task, BASELINE_RULES["manipulator"][1], task.training).reward.mean() > 0.1
    )


def test_held_out_bars_do_not_affect_training():
    calm = generate_gaussian_returns(1) / 10
    volatile = np.vstack([calm[:420], 100 * calm[420:]])
    first, other = build_task(calm, "herd-follower"), build_task(volatile, "herd-follower")
    assert (first.training, first.held_out) == (range(420), range(420, 600))
    assert first.stress == other.stress < 0.02
    rule = BASELINE_RULES["herd-follower"][1]
    assert np.array_equal(
        compute_rollout(first, rule, first.training), compute_rollout(other, rule, first.training)
    )


def test_rollout_counts_stress_episodes():
    returns = np.tile([0.01, 0.01, -0.03, -0.03, -0.05, 0.01, -0.03, 0.01], 25)
    task = build_task(returns, holdout=0)
    full, half = (
        compute_rollout(task, rule, task.training)
        for rule in (build_constant_rule(1, 2, 2), build_constant_rule(1, 1, 1))
    )
    assert (full.stressed.sum(), full.episode_starts.sum(), full.turnover.sum()) == (100, 50, 1)
    assert (half.stressed.sum(), half.episode_starts.sum(), half.exposure.mean()) == (25, 25, 0.5)


@pytest.mark.parametrize(
    ("returns", "cause"),
    [(generate_gaussian_returns(1, 100), "at least 100 bars"), (np.zeros(500), "are constant")],
)
def test_short_or_constant_prices_are_refused(returns, cause):
    with pytest.raises(InputError, match=cause):
        build_task(returns)
