"""Private signals, sequential turns and forecast pricing."""

import numpy as np
import pytest
from pytest import approx

import herdlab
from herdlab.core.errors import SettingError

SEQUENTIAL = {"turns": "sequential"}
PRICING = {"forecast_pricing": {"interest_rate": 0.05, "dividend": 3, "max_forecast": 100}}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class TurnLogger(herdlab.Trader):
    def decide(self, view):
        turns = self.earlier_decisions(view.markets[-1])
        self.record(seen=" ".join(f"{turn.trader}:{turn.action}" for turn in turns))
        return view.markets[-1].trade(self.random.choice([-1, 1])) if view.step % 3 else None


class SignalLogger(herdlab.Trader):
    def decide(self, view):
        signal = self.private_signal
        self.record(direction=signal and signal.direction, accuracy=signal and signal.accuracy)


class FixedForecaster(herdlab.Trader):
    forecast: float | None = None

    def decide(self, view):
        self.record(forecast_1=self.forecast)


def pivot_records(run):
    return run.records.set_index(["step", "trader", "name"]).value.unstack("name")


def run_turn_loggers(experiment=SEQUENTIAL, **values):
    agents = [{"name": "t", "archetype": "turn-logger", "count": 4}]
    return herdlab.run({"steps": 12, "agents": agents, "experiment": experiment, **values})


def test_a_trader_sees_exactly_the_earlier_decisions_of_its_step():
    run = run_turn_loggers(assets=[{"name": "A"}, {"name": "B"}])
    actions = run.actions.query("asset == 'B'").set_index(["step", "trader"]).action
    orders = set()
    for _, rows in pivot_records(run).groupby("step"):
        rows = rows.sort_values("turn")
        decisions = [f"{trader}:{actions[step, trader]}" for step, trader in rows.index]
        assert rows.seen.tolist() == [" ".join(decisions[:turn]) for turn in range(4)]
        orders.add(tuple(rows.index.get_level_values("trader")))
    assert len(orders) > 5
    assert herdlab.replay(run).level == "full"
    assert herdlab.replay(run, from_orders=True).digest == run.digest


def test_simultaneous_traders_see_no_earlier_decision():
    assert set(run_turn_loggers({}).records.value) == {""}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "t-0:hold t-1:hold t-2:hold"),
        ({"network": {"edges": [["t-3", "t-1"]]}}, "t-1:hold"),
        ({"events": [{"at": 0, "silence": ["t-1"]}]}, "t-0:hold t-2:hold"),
        ({"events": [{"at": 0, "hide": ["peers"]}]}, ""),
    ],
)
def test_earlier_decisions_respect_the_network_and_interventions(values, expected):
    run = run_turn_loggers(SEQUENTIAL | {"turn_order": "listed"}, **values)
    assert pivot_records(run).seen[0, "t-3"] == expected


def test_an_error_in_a_turn_names_the_trader():
    class FailingInTurn(herdlab.Trader):
        def decide(self, view):
            return 1 / 0

    scenario = {"agents": [{"archetype": "failing-in-turn"}], "experiment": SEQUENTIAL}
    with pytest.raises(herdlab.HerdlabError, match="failing-in-turn-0") as error:
        herdlab.run(scenario)
    assert isinstance(error.value.__cause__, ZeroDivisionError)


def test_signals_have_the_stated_accuracy_and_the_state_moves_the_next_reference():
    agents = [{"name": n, "archetype": "signal-logger", "count": 2} for n in ("a", "b", "c")]
    experiment = {"signal_accuracy": {"a": 0.6, "b": 0.9}, "state_shock": 0.01}
    run = herdlab.run(
        {"steps": 1500, "agents": agents, "assets": [{"volatility": 0}], "experiment": experiment}
    )
    table = pivot_records(run).astype(float).unstack("trader")
    assert table.direction[["c-0", "c-1"]].isna().all(axis=None)
    informed = ["a-0", "a-1", "b-0", "b-1"]
    assert table.direction[informed].equals(table.private_signal[informed])
    is_right = table.direction[informed] == table.hidden_state[informed]
    assert is_right.mean().tolist() == approx([0.6, 0.6, 0.9, 0.9], abs=0.035)
    assert table.accuracy[informed].iloc[0].tolist() == [0.6, 0.6, 0.9, 0.9]
    assert abs(is_right.corr()["a-0"]["a-1"]) < 0.08
    states = table.hidden_state["a-0"].to_numpy()
    assert abs(states.mean()) < 0.08
    assert np.diff(np.log(run.prices.reference)) == approx(0.01 * states[:-1], abs=1e-6)


def run_forecasters(forecasts, extra_agents=()):
    account = {"archetype": "fixed-forecaster", "cash": 1e6, "holdings": 1e4}
    agents = [*(account | {"forecast": forecast} for forecast in forecasts), *extra_agents]
    market = {"mechanism": "call"}
    return herdlab.run({"steps": 3, "market": market, "experiment": PRICING, "agents": agents})


@pytest.mark.parametrize(
    ("forecasts", "mean"),
    [([10, 20, 60], 30), ([40, 40], 40), ([-5, 500], 50), ([10, None, 30], 20), ([1, 2, 2], 5 / 3)],
)
def test_the_price_is_the_discounted_mean_forecast(forecasts, mean):
    run = run_forecasters(forecasts)
    assert run.prices.price.tolist() == approx([(mean + 3) / 1.05] * 3, abs=1e-6)
    assert herdlab.replay(run, from_orders=True).digest == run.digest


def test_forecast_pricing_refuses_other_orders():
    with pytest.raises(herdlab.HerdlabError, match="noise-"):
        run_forecasters([10, 20], [{"archetype": "noise", "count": 9}])


@pytest.mark.parametrize(
    ("experiment", "parameter"),
    [
        ({"signal_accuracy": 0.4}, "experiment.signal_accuracy"),
        ({"signal_accuracy": {"noize": 0.7}}, "experiment.signal_accuracy"),
        ({"state_shock": 0.1}, "experiment"),
        ({"turn_order": "listed"}, "experiment"),
        (PRICING, "experiment.forecast_pricing"),
    ],
)
def test_invalid_experiments_are_refused(experiment, parameter):
    with pytest.raises(SettingError) as error:
        herdlab.run({"agents": [{"archetype": "noise"}], "experiment": experiment})
    assert error.value.parameter == parameter


def test_a_key_of_forecast_pricing_can_be_overridden():
    overrides = {"experiment.forecast_pricing.dividend": 4, "agents.rational.count": 6}
    overrides["agents.trend followers.count"] = 0
    run = herdlab.run("learning-to-forecast", steps=2, set=overrides)
    assert run.prices.price.tolist() == [80, 80]
