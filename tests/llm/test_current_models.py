"""Reasoning models, unusual response formats, substituted models and retired names."""

import json
import re
import warnings
from datetime import datetime
from pathlib import Path

import pytest
from helpers.fake_llm_server import MODELS, Reply, format_decision, reply_randomly
from helpers.llm_client import ClientHarness
from helpers.llm_scenarios import build_llm_scenario

import herdlab
from herdlab import InputError, ModelFailure
from herdlab.llm.endpoint_resolution import warn_of_retirement
from herdlab.llm.errors import RunStopped
from herdlab.llm.providers import litellm_registry
from herdlab.llm.settings import is_same_model

ROOT = Path(__file__).parents[2]
VALID_REPLY = format_decision("sell", 0.25)


def get_token_limits(requests):
    return [r.body.get("max_tokens") or r.body["max_completion_tokens"] for r in requests]


@pytest.mark.parametrize(
    ("model", "settings", "expected_effort"),
    [
        ("openai/gpt-6-luna", {}, "low"),
        ("openai/gpt-6-luna", {"temperature": 0.3}, "none"),
        ("openai/gpt-6-luna", {"reasoning_effort": "high"}, "high"),
        ("openai/gpt-6-luna", {"reasoning_effort": "default"}, None),
        ("openrouter/openai/gpt-6-luna", {}, "low"),
        ("gemini/gemini-3.8-flash", {}, "low"),
        ("anthropic/claude-sonnet-5", {}, "low"),
        ("xai/grok-4.7", {}, "low"),
        # A low effort would make these reason more than they do by default.
        ("openai/gpt-5.4", {}, None),
        ("anthropic/claude-haiku-4-5", {}, None),
        ("gemini/gemini-3.5-flash-lite", {}, None),
        ("openai/stand-in", {}, None),
    ],
)
def test_a_model_that_reasons_by_default_gets_a_low_effort(
    server, model, settings, expected_effort
):
    provider = model.partition("/")[0]
    format = provider if provider in MODELS else "openai"
    harness = ClientHarness(server, format, model=model, **settings)
    harness.send_request()
    assert json.loads(harness.attempts[0].parameters).get("reasoning_effort") == expected_effort
    efforts = re.findall(r"(?:effort|thinkingLevel)': '(\w+)'", str(server.requests[0].body))
    assert efforts == [expected_effort] * bool(expected_effort)


def test_only_an_automatic_effort_is_dropped_when_rejected(server):
    rejection = Reply("Model grok-4.20 does not support parameter reasoningEffort.", status=400)
    server.responder = lambda r: rejection if "reasoning_effort" in r.body else VALID_REPLY
    assert ClientHarness(server, model="xai/grok-4.20").send_request().action == "sell"
    with pytest.raises(InputError, match="reasoningEffort"):
        ClientHarness(server, model="xai/grok-4.20", reasoning_effort="low").send_request()


@pytest.mark.parametrize("effort", ["minimal", "low", "medium", "high"])
def test_the_token_limit_exceeds_anthropics_thinking_budget(server, effort):
    ClientHarness(server, "anthropic", reasoning_effort=effort).send_request()
    body = server.requests[0].body
    assert body["max_tokens"] - body["thinking"]["budget_tokens"] == 1000


def test_choice_mode_works_on_a_reasoning_model(server):
    def respond(request):
        if request.body.get("reasoning_effort") != "none":
            return Reply("'logprobs' is not supported with this model.", status=400)
        if request.body["top_logprobs"] > 5:
            return Reply("Invalid value for 'top_logprobs': must be at most 5.", status=400)
        if request.body["max_completion_tokens"] < 4:
            return Reply("max_tokens or model output limit was reached.", status=400)
        return reply_randomly(request)

    server.responder = respond
    probabilities = ClientHarness(server).send_request(options=("buy", "sell", "hold"))
    assert probabilities == pytest.approx({"buy": 0.3, "sell": 0.3, "hold": 0.4})


@pytest.mark.parametrize(
    ("first_reply", "expected_limits"),
    [
        (Reply("", truncated=True), [1000, 8000]),
        (Reply("max_tokens or model output limit was reached.", status=400), [1000, 8000]),
        (Reply("Hmm."), [1000, 1000]),
    ],
)
def test_only_a_truncated_reply_raises_the_token_limit(server, first_reply, expected_limits):
    server.set_replies(first_reply, VALID_REPLY)
    assert ClientHarness(server).send_request().action == "sell"
    assert get_token_limits(server.requests) == expected_limits


def test_a_raised_limit_is_lowered_to_fit_the_context_window(server):
    def respond(request):
        if request.body["max_tokens"] > 3000:
            return Reply("This model's maximum context length is 4096 tokens.", status=400)
        return Reply(VALID_REPLY) if request.number else Reply("", truncated=True)

    server.responder = respond
    assert ClientHarness(server, model="openai/stand-in").send_request().action == "sell"
    assert get_token_limits(server.requests) == [1000, 8000, 4000, 2000]


def test_a_resumed_run_keeps_the_raised_limit(server):
    scenario = build_llm_scenario(server, traders=1, steps=1)
    server.set_replies("yes", Reply("", truncated=True), Reply(status=402), VALID_REPLY)
    with pytest.raises(RunStopped):
        herdlab.run(scenario, "run.db")
    herdlab.resume("run.db", api_base=server.get_address())
    assert get_token_limits(server.requests) == [1000, 1000, 8000, 8000]
    assert server.requests[-1].body == server.requests[-2].body


def test_an_estimate_says_that_it_omits_reasoning():
    for model, omits_reasoning in [(MODELS["openai"], True), (MODELS["anthropic"], False)]:
        (estimate,) = herdlab.estimate(build_llm_scenario(), model=model).models
        assert estimate.omits_reasoning is omits_reasoning is ("omits reasoning" in str(estimate))


@pytest.mark.parametrize("provider", ["openai", "lm_studio", "hosted_vllm", "openrouter"])
@pytest.mark.parametrize(
    "message",
    [
        {"content": "", "reasoning_content": VALID_REPLY},
        {"content": None, "reasoning": f"Let me see.\n```json\n{VALID_REPLY}\n```\n"},
        {
            "content": [
                {"type": "thinking", "thinking": format_decision("buy")},
                {"type": "text", "text": VALID_REPLY[:20]},
                {"type": "text", "text": VALID_REPLY[20:]},
            ]
        },
    ],
)
def test_a_decision_is_read_from_reasoning_or_from_parts(server, provider, message):
    server.set_replies(Reply(message=message))
    with warnings.catch_warnings(record=True) as caught:
        harness = ClientHarness(server, model=f"{provider}/stand-in")
        assert harness.send_request().action == "sell"
    assert not [warning for warning in caught if "Pydantic" in str(warning.message)]
    assert [(a.input_tokens, a.output_tokens) for a in harness.attempts] == [(100, 20)]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(message={"reasoning_content": f"Perhaps {VALID_REPLY}"}, truncated=True),
        Reply(message={"reasoning_content": f"Perhaps {VALID_REPLY}, or perhaps not."}),
    ],
)
def test_a_draft_in_the_reasoning_is_not_a_decision(server, reply):
    server.set_replies(reply)
    with pytest.raises(ModelFailure):
        ClientHarness(server).send_request()


def test_a_server_that_rejects_max_tokens_gets_max_completion_tokens(server):
    text = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    server.responder = lambda r: Reply(text, 400) if "max_tokens" in r.body else reply_randomly(r)
    run = herdlab.run(build_llm_scenario(server, steps=1))
    assert (run.llm_failures, len(server.requests)) == (0, 1 + 1 + 4)
    assert json.loads(run.transcript.parameters[0])["max_completion_tokens"] == 1000


def test_the_answering_model_and_reasoning_tokens_are_stored_and_forked(server):
    usage = {"completion_tokens_details": {"reasoning_tokens": 15}}
    server.set_replies(Reply(VALID_REPLY, model="successor\x1b[2J", usage=usage))
    run = herdlab.run(build_llm_scenario(server, steps=2))
    fork = herdlab.fork(run, 1, api_base=server.get_address())
    for result in (run, fork):
        (answering_model,) = set(result.transcript.answered_by)
        assert answering_model.startswith("successor")
        assert set(result.transcript.reasoning_tokens) == {15}
        assert result.llm_substitutions == {"openai/stand-in": [answering_model]}
        assert "Requests for openai/stand-in were answered by successor" in result.summary()
        assert "\x1b" not in result.summary()


@pytest.mark.parametrize(
    ("requested", "answering", "expected"),
    [
        ("openai/gpt-5.4", "gpt-5.4-2026-03-05", True),
        ("anthropic/claude-haiku-4-5", "claude-haiku-4-5-20251001", True),
        ("ollama_chat/llama3", "ollama_chat/llama3:latest", True),
        ("openrouter/openai/gpt-6-luna", "openai/gpt-6-luna", True),
        ("openai/gpt-5.4", "gpt-5.4-mini", False),
        ("anthropic/claude-sonnet-5", "claude-sonnet-5-5", False),
        ("openai/gpt-5.4-2026-03-05", "gpt-5.4-2026-09-01", False),
    ],
)
def test_a_dated_snapshot_is_the_requested_model(requested, answering, expected):
    assert is_same_model(requested, answering) is expected


@pytest.mark.parametrize(
    ("today", "expected_text"),
    [("2029-01-01", ""), ("2030-01-08", "will be retired"), ("2030-02-01", "was retired")],
)
def test_a_retired_model_causes_one_warning(server, monkeypatch, caplog, today, expected_text):
    entry = {"deprecation_date": "2030-01-14", "successor_model": "newer"}
    monkeypatch.setitem(litellm_registry._MODELS, "openai/stand-in", entry)
    monkeypatch.setattr(litellm_registry, "get_today", datetime.fromisoformat(today).date)
    warn_of_retirement.cache_clear()
    herdlab.run(build_llm_scenario(server, steps=1))
    warning = f"herdlab: openai/stand-in {expected_text} on 2030-01-14; its successor is newer"
    messages = [record.getMessage() for record in caplog.records if record.name == "herdlab"]
    assert messages == [warning] * bool(expected_text)


def test_no_example_names_a_model_with_an_end_date():
    patterns = ("docs/*.md", "examples/*.toml", "herdlab/cli/*.py", "herdlab/api/templates/*.txt")
    text = " ".join(file.read_text("utf-8") for p in patterns for file in ROOT.glob(p))
    names = set(re.findall(r"\b(openai|anthropic|gemini)/([\w.-]*\w)", text))
    entries = {name: litellm_registry.get_entry(f"{p}/{name}", p) for p, name in names}
    assert sum(map(bool, entries.values())) >= 3
    assert not [name for name, entry in entries.items() if "deprecation_date" in entry]
