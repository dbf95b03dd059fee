import gc
import inspect
import weakref

import mesa
import pytest
from helpers.fake_llm_server import FakeLlmServer
from helpers.llm_scenarios import build_llm_scenario
from helpers.scenarios import build_full_scenario

import herdlab
from herdlab.llm.errors import BudgetExhausted, PaymentNotAuthorized
from herdlab.storage.reader import RunReader

SCENARIO = {"steps": 12, "agents": [{"archetype": "noise", "count": 3, "activity": 1}]}


@pytest.fixture(autouse=True)
def use_temp_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_status(path):
    with RunReader(path) as reader:
        return reader.read_metadata("status")


def test_model_accepts_every_parameter_of_run_with_the_same_default():
    parameters = inspect.signature(herdlab.MarketModel).parameters
    for name, parameter in inspect.signature(herdlab.run).parameters.items():
        assert parameters[name].default == parameter.default


def test_stepped_model_matches_run_and_writes_no_file(tmp_path):
    overrides = {"market.pool_fee": 0.01}
    model = herdlab.MarketModel(build_full_scenario(), 4, overrides)
    while model.running:
        model.step()
    assert not list(tmp_path.iterdir())
    run = herdlab.run(build_full_scenario(), seed=4, set=overrides)
    assert (model.steps, model.digest) == (60, run.digest)
    assert [agent.name for agent in model.agents] == list(run.traders.name)
    assert all(agent.model is model for agent in model.agents)
    expected = run.prices.pivot(index="step", columns="asset", values="price")
    assert model.datacollector.get_model_vars_dataframe().to_dict() == expected.to_dict()


def test_file_is_finished_and_closed_after_last_step(tmp_path):
    model = herdlab.MarketModel(SCENARIO, out="model.db")
    for _ in range(12):
        model.step()
    assert [path.name for path in tmp_path.iterdir()] == ["model.db"]
    assert read_status("model.db") == "finished"
    assert herdlab.replay("model.db").digest == herdlab.run(SCENARIO).digest
    with pytest.raises(herdlab.HerdlabError, match="stopped after 12 of 12 steps"):
        model.step()
    assert model.steps == 12
    with pytest.raises(herdlab.InputError, match="exists"):
        herdlab.MarketModel(SCENARIO, out="model.db")


@pytest.mark.parametrize("is_closed", [True, False])
def test_closed_or_dropped_model_leaves_resumable_file(is_closed):
    model = herdlab.MarketModel(SCENARIO, out="model.db")
    for _ in range(5):
        model.step()
    if is_closed:
        model.close()
        assert not model.running
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    assert (read_status("model.db"), herdlab.Run.open("model.db").steps) == ("stopped", 5)
    assert herdlab.resume("model.db").digest == herdlab.run(SCENARIO).digest


def test_reporters_can_be_added_at_construction_and_between_steps():
    model = herdlab.MarketModel(SCENARIO, steps=3, model_reporters={"step_count": "steps"})
    model.step()
    model.datacollector.model_reporters["trader_count"] = lambda model: len(model.agents)
    model.run_model()
    data = model.datacollector.get_model_vars_dataframe()
    assert list(data.columns) == ["ASSET", "step_count", "trader_count"]
    assert list(data.step_count) == [1, 2, 3]
    assert list(data.trader_count.fillna(-1)) == [-1, 3, 3]


def test_reordering_agents_does_not_change_run():
    model = herdlab.MarketModel(build_full_scenario())
    model.agents.shuffle(inplace=True)
    model.run_model()
    assert model.digest == herdlab.run(build_full_scenario()).digest


def test_added_agent_is_rejected():
    model = herdlab.MarketModel(SCENARIO)
    mesa.Agent(model)
    with pytest.raises(herdlab.HerdlabError, match="added or removed"):
        model.step()
    assert not model.running


def test_batch_run_reports_final_prices_and_balances():
    parameters = {
        "scenario": [SCENARIO],
        "set": [{"seed": 1}, {"seed": 2}],
        "agent_reporters": [{"name": "name", "cash": "cash"}],
    }
    rows = mesa.batch_run(herdlab.MarketModel, parameters, display_progress=False)
    assert len(rows) == 6
    for row in rows:
        run = herdlab.run(SCENARIO, set=row["set"])
        assert row["ASSET"] == run.prices.price.iloc[-1]
        assert row["cash"] == run.positions.groupby("trader").cash.last()[row["name"]]


def test_llm_traders_run_without_file_under_budget_and_authorization(tmp_path):
    with pytest.raises(PaymentNotAuthorized):
        herdlab.MarketModel(build_llm_scenario())
    with FakeLlmServer() as server:
        scenario = build_llm_scenario(server, steps=4)
        model = herdlab.MarketModel(scenario)
        model.run_model()
        # One additional request is the preflight call.
        assert model.llm_calls == len(server.requests) - 1 == 16
        assert not list(tmp_path.iterdir())
        run = herdlab.run(scenario)
        assert model.digest == run.digest
        with pytest.raises(BudgetExhausted):
            herdlab.MarketModel(scenario, token_budget=run.llm_tokens // 2).run_model()
