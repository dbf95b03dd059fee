import numpy as np
import pytest
from helpers.scenarios import simulate_scenario
from pytest import approx
from scipy.optimize import brentq

import herdlab
from herdlab.storage.codes import ABSORB

LARGE_ACCOUNT = {"cash": 1e9, "holdings": 1e7}
PARAMETERS = {"absorber": {"group": "herder"}, "trend-follower": {"leverage": 3, "short": True}}


@pytest.mark.parametrize(
    "name",
    "absorber arbitrageur fundamentalist half-step herder leaner learning-rider liquidity-provider "  # noqa: SIM905
    "maker news-trader noise rider trend-follower".split(),
)
def test_built_in_archetypes_pass_the_check(name):
    herdlab.check_archetype(name, steps=90, **PARAMETERS.get(name, {}))


@pytest.mark.parametrize("coupling", [0.5, 1.3, 2.0])
def test_herders_match_the_mean_field_solution(coupling):
    def compute_residual(lean):
        logit = 1.5 * coupling * lean
        return 2 * np.sinh(logit) / (1 + 2 * np.cosh(logit)) - lean

    _, steps = simulate_scenario(
        {"steps": 80, "agents": [{"archetype": "herder", "count": 400, "coupling": coupling}]}
    )
    lean = abs(np.mean([[row[4] for row in step.actions] for step in steps[40:]]))
    assert lean == approx(brentq(compute_residual, 0.01, 1) if coupling > 1 else 0, abs=0.04)


def test_an_arbitrageur_holds_the_pool_within_its_fee_of_the_reference():
    _, steps = simulate_scenario(
        {
            "steps": 200,
            "assets": [{"volatility": 0.01}],
            "agents": [{"archetype": "arbitrageur", "edge": 0, **LARGE_ACCOUNT}],
        }
    )
    gaps = np.abs([np.log(step.prices[0][2] / step.prices[0][3]) for step in steps])
    assert 0.0029 < gaps.max() < 0.00301


def test_fundamentalists_pull_the_price_to_a_new_value():
    scenario = {"steps": 300, "assets": [{"volatility": 0}], "events": [{"at": 0, "shock": 0.05}]}
    _, steps = simulate_scenario(
        scenario | {"agents": [{"archetype": "fundamentalist", "count": 10, **LARGE_ACCOUNT}]}
    )
    assert steps[-1].prices[0][2] / 1e6 == approx(105, abs=0.3)


def test_a_makers_inventory_stays_bounded_against_a_one_sided_flow():
    agents = [
        {"archetype": "maker", "max_inventory": 50},
        {"archetype": "herder", "bias": 50, **LARGE_ACCOUNT},
    ]
    _, steps = simulate_scenario({"steps": 100, "agents": agents})
    assert -55 <= min(step.actions[0][6] for step in steps) / 1e6 - 1_000 < -10


def test_a_liquidity_provider_withdraws_during_high_volatility():
    events = [
        {"at": at, "set": {"assets.ASSET.volatility": v}} for at, v in ((50, 0.02), (80, 0.0))
    ]
    agents = [{"archetype": "liquidity-provider"}, {"archetype": "news-trader", **LARGE_ACCOUNT}]
    _, steps = simulate_scenario({"steps": 300, "agents": agents, "events": events})
    event_steps = [step.step for step in steps for event in step.events if event[1] == "liquidity"]
    assert len(event_steps) == 3
    assert event_steps[0] == 0 and 50 < event_steps[1] < 60 and event_steps[2] > 100


def test_the_flash_crash_comes_from_margin_calls(tmp_path):
    def compute_drawdown(**overrides):
        prices = herdlab.run(
            "flash-crash", tmp_path / "run.db", steps=560, overwrite=True, set=overrides
        ).prices.price
        return 1 - prices[500:].min() / prices[499]

    assert compute_drawdown() > 0.12
    assert compute_drawdown(**{"market.maintenance": 0}) < 0.05


def test_slow_herd_forms_late_and_two_camps_cancel_until_one_switches():
    def compute_leans(name, traders):
        sides = np.array([[row[4] for row in step.actions] for step in simulate_scenario(name)[1]])
        return [sides[:, group].mean(axis=1) for group in traders]

    (herders,) = compute_leans("slow-herd", [slice(48)])
    assert np.abs(herders[:600]).mean() < 0.15 < 0.5 < np.abs(herders[1400:]).mean()
    bulls, bears = compute_leans("two-camps", [slice(24), slice(24, 48)])
    assert bears[1000:1200].mean() < -0.6 and bulls[1000:1200].mean() > 0.6
    assert bears[1450:].mean() > 0.6


def test_maker_participation_shows_hysteresis_in_riding_capital():
    _, steps = simulate_scenario("maker-cliff")
    absent = [s for s in steps if not any(order[6] == ABSORB for order in s.orders)]
    left, returned = (abs(s.actions[2][6] / 1e6 - 1_000) / 0.5 for s in (absent[0], absent[-1]))
    assert left > 0.45 > 0.3 > returned
