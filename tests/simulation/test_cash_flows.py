"""Interest, dividends, redemption and credit, in whole runs under every mechanism."""

from random import Random
from statistics import fmean
from typing import ClassVar

import numpy as np
import pytest
from helpers.scenarios import simulate_scenario

import herdlab
from herdlab.core.errors import InputError, SettingError
from herdlab.simulation.distributions import compute_mean, draw_sample
from herdlab.storage.codes import CREDIT_LIMIT, MECHANISMS, UNIT


class TermsObserver(herdlab.Trader):
    markets: ClassVar[list] = []
    quantity: float = 0.0
    limit: float | None = None

    def decide(self, view):
        self.markets.append(view.market)
        if self.quantity and (view.step == 0 or self.limit is None):
            create_order = view.market.buy if self.quantity > 0 else view.market.sell
            yield create_order(abs(self.quantity), limit=self.limit)


def build_scenario(market=(), asset=(), agents=({},), steps=3, **keys):
    TermsObserver.markets.clear()
    defaults = {"archetype": "terms-observer", "cash": 100, "holdings": 4}
    return {
        "steps": steps,
        "market": dict(market),
        "assets": [{"price": 14, "volatility": 0} | dict(asset)],
        "agents": [defaults | group for group in agents],
        **keys,
    }


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_balances_follow_closed_form(tmp_path, mechanism):
    market = {"mechanism": mechanism, "interest_rate": 0.05}
    run = herdlab.run(
        build_scenario(market, {"dividend": 0.7, "redemption_value": 14}), tmp_path / "run.db"
    )
    # At the fundamental value, all wealth grows at the interest rate.
    assert run.positions.cash.tolist() == pytest.approx([107.8, 115.99, 156 * 1.05**3])
    assert run.positions.position.tolist() == [4, 4, 0]
    assert run.cash_flows.kind.tolist() == ["interest", "dividend"] * 3 + ["redemption"]
    assert run.prices.reference.tolist() == [14] * 3
    assert run.prices.traded.tolist() == [0] * 3
    assert herdlab.replay(run, from_orders=True).digest == herdlab.replay(run).digest


@pytest.mark.parametrize("mechanism", ["book", "call"])
def test_short_pays_dividends_and_loan_pays_interest(tmp_path, mechanism):
    agents = [
        {"name": "long", "holdings": 0, "leverage": 3, "quantity": 10, "limit": 14},
        {
            "name": "short",
            "holdings": 0,
            "leverage": 3,
            "short": True,
            "quantity": -10,
            "limit": 14,
        },
    ]
    market = {"mechanism": mechanism, "interest_rate": 0.1}
    scenario = build_scenario(market, {"dividend": 1, "redemption_value": 20}, agents, steps=1)
    run = herdlab.run(scenario, tmp_path / "run.db")
    assert run.cash_flows.amount.tolist() == [-4, 24, 10, -10, 200, -200]
    assert run.positions.cash.tolist() == [166, 54]


def test_pool_stake_earns_what_its_reserves_would(tmp_path):
    agents = [{}, {"archetype": "liquidity-provider"}]
    asset = {"dividend": 0.7, "redemption_value": 14}
    run = herdlab.run(build_scenario({"interest_rate": 0.05}, asset, agents), tmp_path / "run.db")
    assert run.orders.filled.tolist() == [4]
    assert run.positions.cash.iloc[-1] == pytest.approx(run.positions.cash.iloc[-2], abs=1e-5)
    assert run.prices.price.tolist() == [14] * 3


def test_traders_see_terms_but_not_current_draw(tmp_path):
    asset = {"dividend": {"choice": [0, 8, 28, 60]}, "redemption_value": 0, "price": 360}
    run = herdlab.run(build_scenario({"mechanism": "call"}, asset, steps=15), tmp_path / "run.db")
    markets = TermsObserver.markets
    paid = run.cash_flows.set_index("step").amount.reindex(range(15), fill_value=0) / 4
    assert len(set(paid)) > 1 and set(paid) <= {0, 8, 28, 60}
    assert [market.last_dividend for market in markets] == [None, *paid[:-1]]
    assert [market.fundamental_value for market in markets] == list(range(360, 0, -24))
    assert run.prices.reference.tolist() == list(range(360, 0, -24))
    assert [market.remaining_steps for market in markets] == list(range(15, 0, -1))
    assert (markets[0].dividend, markets[0].mechanism) == (24, "call")
    with pytest.raises(InputError) as error:
        herdlab.fork(run, 5, tmp_path / "fork.db", steps=20)
    assert error.value.parameter == "steps"


def test_terms_can_be_scheduled(tmp_path):
    events = [
        {"at": 1, "set": {"market.interest_rate": 0.05, "assets.ASSET.dividend": {"choice": [3]}}},
        {"at": 2, "set": {"assets.ASSET.dividend": 0}},
    ]
    run = herdlab.run(build_scenario(events=events), tmp_path / "run.db")
    assert [market.fundamental_value for market in TermsObserver.markets] == [None, 60, None]
    assert run.positions.cash.tolist() == [100, 117, 122.85]
    assert herdlab.replay(run, from_orders=True).digest == run.digest


@pytest.mark.parametrize(
    "distribution",
    [
        {"uniform": [1, 4]},
        {"integers": [0, 3]},
        {"normal": [0.5, 2]},
        {"lognormal": [2, 0.5]},
        {"beta": [2, 5]},
    ],
)
def test_mean_dividend_matches_samples(distribution):
    rng = Random(1)
    samples = [max(0, draw_sample("dividend", distribution, rng)) for _ in range(20_000)]
    assert compute_mean(distribution) == pytest.approx(fmean(samples), rel=0.03)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("assets.ASSET.dividend", -1),
        ("assets.ASSET.dividend", "high"),
        ("assets.ASSET.dividend", [0.4, 1]),
        ("assets.ASSET.dividend", {"choise": [1]}),
        ("assets.ASSET.dividend", {"choice": []}),
        ("assets.ASSET.dividend", {"choice": [1, float("nan")]}),
        ("assets.ASSET.dividend", {"uniform": [2, 1]}),
        ("assets.ASSET.dividend", {"lognormal": [1, 100]}),
        ("market.credit_limit", float("inf")),
        ("market.interest_rate", 0.05),
    ],
)
def test_invalid_terms_are_refused_before_run(key, value):
    with pytest.raises(SettingError) as error:
        herdlab.MarketModel(build_scenario(steps=1_000), set={key: value})
    assert error.value.parameter.endswith(key.rpartition(".")[2])


@pytest.mark.parametrize("side", [1, -1])
def test_credit_limit_bounds_loan_and_short_position(side):
    group = {"cash": 1_400, "holdings": 0, "leverage": 4, "short": True, "quantity": side * 500}
    extremes = {}
    for limit in (0.5, "unlimited"):
        scenario = build_scenario({"credit_limit": limit}, {"pool_units": 5_000}, [group], steps=9)
        _, steps = simulate_scenario(scenario)
        extremes[limit] = -np.min([rows.actions[0][7 if side > 0 else 6] for rows in steps]) / UNIT
        assert (steps[-1].orders[0][5] == CREDIT_LIMIT) == (limit == 0.5)
    assert extremes[0.5] == pytest.approx(2_800 if side > 0 else 200, abs=1e-3)
    assert extremes["unlimited"] > 1.5 * extremes[0.5]


def test_default_credit_limit_stops_leverage_spiral():
    followers = {"archetype": "trend-follower", "count": 2, "cash": 1_000, "holdings": 0}
    scenario = {
        "steps": 200,
        "assets": [{"pool_units": 1_000}],
        "agents": [
            {"archetype": "herder", "bias": 3, "size": 1},
            followers | {"leverage": 8, "pace": 0.5, "threshold": 0},
        ],
    }
    _, steps = simulate_scenario(scenario)
    # The pool's price is its cash squared over a constant, and all cash and credit total 362,000.
    assert max(rows.prices[0][2] for rows in steps) / UNIT < 100 * 3.62**2
    with pytest.raises(herdlab.HerdlabError, match="overflowed"):
        simulate_scenario(scenario | {"market": {"credit_limit": "unlimited"}})
