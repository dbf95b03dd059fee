"""A budget holds when the price is not the one that litellm's registry and `max_tokens` imply."""

import os
import sqlite3
from contextlib import closing
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers.fake_llm_server import MODELS, Reply, format_decision
from helpers.llm_scenarios import build_llm_scenario

import herdlab
from herdlab import InputError
from herdlab.llm.endpoint_resolution import resolve_endpoint
from herdlab.llm.errors import BudgetExhausted, PaymentNotAuthorized
from herdlab.llm.providers import litellm_registry
from herdlab.llm.settings import LlmSettings

OPENROUTER_MODEL = "openrouter/some/model"


def run_until_exhausted(server, budget, **llm):
    """Return the stopped run, after checking that a resume with the same budget sends nothing."""
    scenario = build_llm_scenario(server, traders=66, steps=2, llm=llm)
    with pytest.raises(BudgetExhausted):
        herdlab.run(scenario, "run.db", budget=budget)
    request_count = len(server.requests)
    with pytest.raises(BudgetExhausted):
        herdlab.resume("run.db", api_base=server.get_address(), yes=True)
    assert len(server.requests) == request_count
    return herdlab.Run.open("run.db")


def test_the_users_price_replaces_a_listed_one(server):
    prices = {MODELS["openai"]: {"input": 10, "output": 50}}
    run = run_until_exhausted(server, 0.08, model=MODELS["openai"], prices=prices, max_tokens=100)
    assert run.llm_cost == pytest.approx(len(server.requests) * 0.002)
    assert 0.03 < run.llm_cost <= 0.08


def test_a_scheduled_price_applies_from_its_start_even_within_a_run(monkeypatch):
    schedule = [
        {"effective_at": "2030-06-01T08:00:00Z", "output_cost_per_token": 9e-6},
        {"effective_at": "2030-01-01T08:00:00Z", "input_cost_per_token": 2e-6},
    ]
    entry = {"input_cost_per_token": 1e-6, "output_cost_per_token": 3e-6}
    entry["scheduled_pricing"] = schedule
    monkeypatch.setitem(litellm_registry._MODELS, "gemini/scheduled", entry)
    first_endpoint = None
    for moment, expected_cost in [("01-01T07:59", 4), ("01-01T08:00", 5), ("07-01T00:00", 11)]:
        monkeypatch.setattr("time.time", datetime.fromisoformat(f"2030-{moment}Z").timestamp)
        endpoint = resolve_endpoint("gemini/scheduled", LlmSettings(), None)
        first_endpoint = first_endpoint or endpoint
        assert endpoint.compute_cost(1e6, 1e6) == pytest.approx(expected_cost)
        assert first_endpoint.compute_cost(1e6, 1e6) == pytest.approx(expected_cost)


@pytest.mark.skipif(version("litellm") < "1.116", reason="older releases lack these prices")
@pytest.mark.parametrize("model", ["gemini/gemini-3.7-flash", "gemini/gemini-3.8-flash"])
def test_geminis_price_increase_is_charged(server, model):
    llm = {"model": model, "api_base": server.get_address("gemini")}
    run = herdlab.run(build_llm_scenario(traders=1, steps=1, llm=llm), budget=1)
    assert run.llm_cost == pytest.approx(2 * (100 * 1.5 + 20 * 7.5) / 1e6)


@pytest.mark.parametrize("model", ["xai/grok-4.7", "openai/behind-a-gateway"])
def test_reasoning_tokens_beyond_max_tokens_stay_within_the_budget(server, model):
    def respond(request):
        # The preflight call needs little reasoning, so it says nothing about the real ones.
        count = 2000 + request.number * 7919 % 3000 if request.number else 0
        billed.append(100 * 2e-6 + (20 + count) * 6e-6)
        details = {"completion_tokens_details": {"reasoning_tokens": count}}
        return Reply(format_decision(), delay=0.02, usage={"total_tokens": 120 + count, **details})

    billed, server.responder = [], respond
    prices = {"openai/behind-a-gateway": {"input": 2, "output": 6}}
    run = run_until_exhausted(server, 0.5, model=model, prices=prices)
    assert run.llm_cost == pytest.approx(sum(billed))
    assert 0.4 < sum(billed) <= 0.5


def test_concurrency_rises_only_as_real_replies_arrive(server):
    def respond(request):
        # The preflight call is not counted.
        reply_count = request.number - 1 - server.in_flight
        assert server.in_flight + 1 <= 1 + 2 * max(reply_count, 0)
        return Reply(format_decision(), delay=0.1)

    server.responder = respond
    scenario = build_llm_scenario(server, traders=20, steps=1, llm={"retries": 0})
    assert herdlab.run(scenario, model=MODELS["openai"], yes=True).llm_calls == 20
    assert server.peak_in_flight > 1


def test_a_listed_price_requires_authorization_at_a_loopback_address(server):
    scenario = build_llm_scenario(server, steps=1, llm={"model": MODELS["openai"]})
    with pytest.raises(PaymentNotAuthorized):
        herdlab.run(scenario)
    assert not server.requests
    scenario["llm"]["prices"] = {MODELS["openai"]: {"input": 0, "output": 0}}
    assert herdlab.run(scenario).llm_cost == 0


def test_a_loopback_server_that_reports_a_cost_requires_authorization(server):
    server.set_replies(Reply(format_decision(), usage={"cost": 0.01}))
    with pytest.raises(PaymentNotAuthorized):
        herdlab.run(build_llm_scenario(server))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "usage",
    [
        {"cost": 0.01},
        {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.009}},
    ],
)
def test_a_reported_cost_is_charged_and_limited(paid_server, usage):
    paid_server.set_replies(
        Reply("yes", usage={"cost": 1e-5}), Reply(format_decision(), usage=usage)
    )
    run = run_until_exhausted(paid_server, 0.25, model=OPENROUTER_MODEL)
    assert run.llm_cost == pytest.approx(1e-5 + 0.01 * (len(paid_server.requests) - 1))
    assert 0.2 < run.llm_cost <= 0.25
    with pytest.raises(BudgetExhausted):
        herdlab.resume("run.db", api_base=paid_server.get_address(), budget=0.3)
    assert 0.25 < herdlab.Run.open("run.db").llm_cost <= 0.3


def test_a_budget_is_refused_if_the_expected_cost_is_not_reported(paid_server):
    with pytest.raises(InputError, match=r"price of .* is unknown"):
        herdlab.run(build_llm_scenario(paid_server), model=OPENROUTER_MODEL, budget=1)
    assert len(paid_server.requests) == 1


@pytest.mark.parametrize("is_paid", [True, False])
def test_a_paid_reply_is_synced_before_its_trader_receives_it(server, monkeypatch, is_paid):
    synced_replies, sync_count, fsync = set(), [], os.fsync

    def record_sync(file):
        with closing(sqlite3.connect("run.db")) as db:
            replies = {reply for (reply,) in db.execute("SELECT reply FROM llm_calls")}
        fsync(file)
        assert os.path.samestat(os.fstat(file.fileno()), Path("run.db-wal").stat())
        synced_replies.update(replies)
        sync_count.append(1)

    class SyncChecker(herdlab.Trader):
        async def decide(self, view):
            assert (await self.ask("Well?") in synced_replies) is is_paid

    monkeypatch.setattr(os, "fsync", record_sync)
    server.responder = lambda request: f"reply {request.number}"
    scenario = build_llm_scenario(server, steps=2) | {
        "agents": [{"archetype": "sync-checker", "count": 10}]
    }
    herdlab.run(scenario, "run.db", model=MODELS["openai"] if is_paid else None, yes=True)
    assert bool(sync_count) is is_paid
