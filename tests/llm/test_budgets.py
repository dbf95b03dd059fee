"""Cost estimates, budgets and payment authorization."""

import json
from pathlib import Path

import pytest
from helpers.fake_llm_server import Reply, format_decision
from helpers.llm_scenarios import FREE_MODEL, build_llm_scenario

import herdlab
from herdlab import HerdlabError, InputError
from herdlab.cli.model_options import parse_addresses
from herdlab.llm.endpoint_resolution import resolve_endpoint
from herdlab.llm.errors import BudgetExhausted, PaymentNotAuthorized
from herdlab.llm.providers.litellm_setup import litellm
from herdlab.llm.settings import LlmSettings

LISTED_MODEL = "openai/gpt-6-luna"
CALL_COST = (100 * 0.1 + 20 * 0.5) / 1e6


def test_an_estimate_sends_no_request_and_matches_the_token_count(server):
    scenario = build_llm_scenario(server, traders=5, steps=12, group={"every": 2})
    scenario["llm"] |= {"model": LISTED_MODEL, "budget": 1}
    (estimate,) = herdlab.estimate(scenario).models
    assert not server.requests
    assert not list(Path().iterdir())
    run = herdlab.run(scenario)
    sent_tokens = sum(
        litellm.token_counter(messages=r.body["messages"])
        + litellm.token_counter(text=json.dumps(r.body["response_format"]))
        for r in server.requests[1:]
    )
    assert estimate.calls == run.llm_calls == 30
    assert estimate.input_tokens == pytest.approx(sent_tokens, rel=0.15)
    expected_cost = (estimate.input_tokens * 0.1 + estimate.output_tokens * 0.5) / 1e6
    assert estimate.cost == pytest.approx(expected_cost, rel=1e-3)


def test_a_long_run_is_extrapolated_from_its_first_steps(monkeypatch):
    monkeypatch.setattr("herdlab.runner.preflight.MAX_DRY_RUN_CALLS", 40)
    assert herdlab.estimate(build_llm_scenario(steps=10**6)).calls == 4 * 10**6


def test_an_estimate_includes_a_late_model_change(monkeypatch):
    monkeypatch.setattr("herdlab.runner.preflight.MAX_DRY_RUN_CALLS", 8)
    switch = {"at": 30, "set": {"agents.ai.model": LISTED_MODEL}}
    calls = {
        m.model: m.calls
        for m in herdlab.estimate(build_llm_scenario(steps=1000, events=[switch])).models
    }
    assert calls == {FREE_MODEL: 4 * 30, LISTED_MODEL: 4 * 970}


def test_an_unknown_price_is_never_zero(server):
    scenario = build_llm_scenario(server, llm={"model": "openai/house-model"})
    assert herdlab.run(scenario).llm_cost is None
    assert herdlab.estimate(scenario).cost is None
    assert "price unknown" in str(herdlab.estimate(scenario))
    with pytest.raises(InputError, match=r"price of openai/house-model is unknown.*token_budget"):
        herdlab.run(scenario, budget=1)
    scenario["llm"]["prices"] = {"openai/house-model": {"input": 1, "output": 5}}
    assert herdlab.run(scenario, budget=1).llm_cost == pytest.approx(21 * 200 / 1e6)


@pytest.mark.parametrize(
    ("model", "address", "is_local"),
    [
        ("openai/x", "http://localhost:8080/v1", True),
        ("openai/x", "http://[::1]:8080", True),
        ("ollama_chat/x", None, True),
        ("local//models/my model", None, True),
        ("ollama_chat/gpt-oss:120b-cloud", "http://127.0.0.1:1", False),
        ("litellm_proxy/x", "http://127.0.0.1:1", False),
        ("openai/x", None, False),
        ("openai/x", "http://localhost.example.com", False),
        ("openai/x", "http://127.0.0.1@example.com", False),
    ],
)
def test_only_a_loopback_endpoint_is_local(model, address, is_local):
    assert resolve_endpoint(model, LlmSettings(), address).is_local is is_local


def test_a_paid_model_requires_authorization(paid_server):
    scenario = build_llm_scenario(paid_server, steps=1, llm={"model": LISTED_MODEL})
    with pytest.raises(PaymentNotAuthorized, match=r"paid model; pass budget .* or yes=True"):
        herdlab.run(scenario)
    prompts = []
    with pytest.raises(HerdlabError, match="nothing was sent"):
        herdlab.run(scenario, confirm=prompts.append)
    assert "about 4 calls" in prompts[0]
    assert not paid_server.requests
    assert not list(Path().iterdir())
    for arguments in ({"yes": True}, {"budget": 1}, {"token_budget": 10**6}, {"confirm": bool}):
        assert herdlab.run(scenario, **arguments).llm_calls == 4


def test_a_missing_key_is_reported_before_any_request():
    with pytest.raises(InputError, match="set OPENAI_API_KEY"):
        herdlab.run(build_llm_scenario(), yes=True)


def test_a_failed_preflight_call_preserves_the_existing_file(server):
    Path("run.db").write_text("existing")
    server.set_replies(Reply("bad key", status=401))
    with pytest.raises(InputError, match="refused the key"):
        herdlab.run(build_llm_scenario(server), "run.db", overwrite=True)
    assert len(server.requests) == 1
    assert [(f.name, f.read_text()) for f in Path().iterdir()] == [("run.db", "existing")]


@pytest.mark.parametrize(
    ("limit", "amount", "per_call"), [("budget", 0.0009, CALL_COST), ("token_budget", 7000, 120)]
)
def test_an_exhausted_budget_stops_the_run_resumably(server, limit, amount, per_call):
    scenario = build_llm_scenario(
        server, traders=10, steps=4, llm={"max_tokens": 100, "model": LISTED_MODEL}
    )
    with pytest.raises(BudgetExhausted, match=rf"(?s)higher {limit}.*herdlab\.resume\('run\.db'"):
        herdlab.run(scenario, "run.db", **{limit: amount})
    request_count = len(server.requests)
    assert amount / 4 < request_count * per_call <= amount
    with pytest.raises(BudgetExhausted):
        herdlab.resume("run.db", api_base=server.get_address(), yes=True)
    assert len(server.requests) == request_count
    resumed = herdlab.resume("run.db", api_base=server.get_address(), **{limit: amount * 100})
    assert len(server.requests) == 40 + 1
    assert resumed.digest == herdlab.run(scenario, yes=True).digest


def test_a_budget_counts_calls_in_flight(server):
    """Each call may use 10,000 tokens, so only two fit at once, whatever they actually use."""
    server.responder = lambda request: Reply(format_decision(), delay=0.03)
    scenario = build_llm_scenario(server, traders=10, steps=1, llm={"max_tokens": 10_000})
    assert herdlab.run(scenario, token_budget=35_000).llm_calls == 10
    assert server.peak_in_flight == 2


def test_a_per_request_fee_is_reserved_for_calls_in_flight(server):
    """Perplexity's fee, for example, is several times what a reply's tokens cost."""
    server.set_replies(Reply(format_decision(), usage={"cost": 0.01}))
    with pytest.raises(BudgetExhausted):
        herdlab.run(build_llm_scenario(server, traders=20), model=LISTED_MODEL, budget=0.055)
    assert len(server.requests) == 5


def test_a_higher_reasoning_token_price_sets_the_output_price():
    listed = litellm.model_cost["dashscope/qwen-turbo"]
    assert listed["output_cost_per_reasoning_token"] > listed["output_cost_per_token"]
    cost = resolve_endpoint("dashscope/qwen-turbo", LlmSettings(), None).compute_cost(0, 1)
    assert cost == pytest.approx(listed["output_cost_per_reasoning_token"])


@pytest.mark.parametrize(
    ("llm", "message"),
    [
        ({"model": "huggingface/https://example.com/x"}, "not a valid model name"),
        ({"model": "bedrock/arn:aws:bedrock:example.com/:1:x"}, "not a valid model name"),
        ({"model": "opnai/gpt-6-luna"}, "did you mean 'openai'"),
        ({"model": "llama3"}, "write openai/llama3"),
        ({"api_base": "localhost:8080"}, r"llm\.api_base: the server's address is not a URL"),
    ],
)
def test_an_invalid_model_name_or_address_is_an_input_error(llm, message):
    with pytest.raises(InputError, match=message):
        herdlab.run(build_llm_scenario(llm=llm), yes=True)


def test_command_line_addresses_are_parsed():
    assert parse_addresses(["http://h/v1?a=b"]) == "http://h/v1?a=b"
    assert parse_addresses(["a/b=http://h?c=d", "e=http://i"]) == {
        "a/b": "http://h?c=d",
        "e": "http://i",
    }
