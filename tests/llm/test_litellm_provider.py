"""The litellm provider, against each provider's wire format and failure modes."""

import json
import socket
import traceback
from unittest.mock import AsyncMock

import pytest
from helpers.fake_llm_server import INPUT_TOKENS, MODELS, OUTPUT_TOKENS, Reply, format_decision
from helpers.llm_client import ClientHarness

from herdlab.core.errors import HerdlabError, InputError
from herdlab.llm.errors import ModelFailure, RunStopped
from herdlab.llm.providers.litellm_setup import litellm
from herdlab.storage import transcript

VALID_REPLY = format_decision("sell", 0.25)
KEY = "k3y-0123456789-of-the-user"

for_each_format = pytest.mark.parametrize("format", MODELS)


@for_each_format
def test_a_reply_is_parsed_and_its_usage_recorded(server, format):
    server.set_replies(VALID_REPLY)
    harness = ClientHarness(server, format)
    answer = harness.send_request()
    (attempt,) = harness.attempts
    assert (answer.action, answer.size) == ("sell", 0.25)
    assert [request.format for request in server.requests] == [format]
    assert (attempt.input_tokens, attempt.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
    prices = {"openai": (0.1, 0.5), "anthropic": (1, 5), "gemini": (0.3, 2.5)}
    if format in prices:
        per_input, per_output = prices[format]
        expected = (INPUT_TOKENS * per_input + OUTPUT_TOKENS * per_output) / 1e6
        assert attempt.cost == pytest.approx(expected)
    else:
        assert attempt.cost is None


@for_each_format
def test_stored_parameters_match_the_request_body(server, format):
    model = {"gemini": "gemini/stand-in"}.get(format, MODELS[format])
    harness = ClientHarness(server, format, model=model, temperature=0.3, max_tokens=77)
    harness.send_request()
    body = server.requests[0].body
    sent_parameters = body.get("generationConfig") or body.get("options") or body
    stored = json.loads(harness.attempts[0].parameters)
    assert stored["temperature"] == sent_parameters["temperature"] == 0.3
    assert stored.get("seed") == sent_parameters.get("seed")
    lengths = [
        v for k, v in sent_parameters.items() if k.lower().endswith("tokens") or k == "num_predict"
    ]
    assert [stored["max_tokens"]] == lengths == [77]
    assert stored["response_format"] == "Decision"
    assert "other_orders" in json.dumps(body)


def test_the_schema_meets_strict_mode(server):
    ClientHarness(server).send_request()
    schema = server.requests[0].body["response_format"]["json_schema"]["schema"]
    for table in (schema, *schema["$defs"].values()):
        assert table["required"] == list(table["properties"])
        assert table["additionalProperties"] is False
    assert '"default"' not in json.dumps(schema)


def test_anthropic_requests_mark_the_cached_prefix(server):
    ClientHarness(server, "anthropic").send_request()
    assert server.requests[0].body["system"][-1]["cache_control"] == {"type": "ephemeral"}


TRANSIENT_FAILURES = {
    "429": Reply(status=429),
    "500": Reply(status=500),
    "503": Reply(status=503),
    "html 502": Reply(status=502, raw="<html>Bad gateway</html>"),
    "partial body": Reply(raw='{"id": "1", "choi'),
    "disconnect": Reply(VALID_REPLY, disconnect=True),
    "truncated": Reply(VALID_REPLY[:25], truncated=True),
    "empty": Reply(""),
    "null": Reply(None),
    "malformed": Reply('{"action": "buy", "size": lots}'),
    "prose": Reply("I would rather hold."),
}


@for_each_format
@pytest.mark.parametrize("failure", TRANSIENT_FAILURES)
def test_a_transient_failure_costs_one_more_request(server, format, failure):
    server.set_replies(TRANSIENT_FAILURES[failure], VALID_REPLY)
    harness = ClientHarness(server, format)
    assert harness.send_request().action == "sell"
    assert len(server.requests) == len(harness.attempts) == 2
    assert harness.attempts[0].failure
    assert harness.client.call_count == 1


@for_each_format
def test_a_timeout_is_assumed_to_be_billed(server, format):
    harness = ClientHarness(server, format, timeout=0.3, retries=0)
    server.set_replies(Reply(VALID_REPLY, delay=60))
    with pytest.raises(RunStopped, match=r"no reply within 0\.3 s"):
        harness.send_request()
    assert harness.attempts[0].source == transcript.USAGE_ASSUMED
    assert harness.attempts[0].output_tokens == harness.settings.max_tokens


@for_each_format
@pytest.mark.parametrize(
    ("reply", "requests", "error_type"),
    [(Reply(status=500), 3, RunStopped), (Reply("Hmm."), 2, ModelFailure)],
)
def test_retries_are_bounded_and_do_not_multiply(server, format, reply, requests, error_type):
    server.set_replies(reply)
    with pytest.raises(error_type):
        ClientHarness(server, format).send_request()
    assert len(server.requests) == requests


def test_a_response_without_choices_is_an_outage(server):
    server.set_replies(
        VALID_REPLY, Reply(raw='{"id": "1", "object": "chat.completion", "choices": []}')
    )
    harness = ClientHarness(server)
    harness.send_request()
    with pytest.raises(RunStopped, match="no choices"):
        harness.send_request()


def test_a_filtered_reply_names_the_content_filter(server):
    server.set_replies(Reply(None, filtered=True))
    with pytest.raises(ModelFailure, match="content filter"):
        ClientHarness(server).send_request()


def test_cached_tokens_are_priced_as_the_provider_prices_them(server):
    usage = {"input_tokens": 10, "output_tokens": 20}
    usage |= {"cache_creation_input_tokens": 300, "cache_read_input_tokens": 4000}
    body = {"id": "1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
    body |= {
        "content": [{"type": "text", "text": VALID_REPLY}],
        "stop_reason": "end_turn",
        "usage": usage,
    }
    server.set_replies(Reply(raw=json.dumps(body)))
    harness = ClientHarness(server, "anthropic")
    harness.send_request()
    assert harness.attempts[0].input_tokens == 4310
    assert harness.attempts[0].cost == pytest.approx((10 + 20 * 5 + 300 * 1.25 + 4000 * 0.1) / 1e6)


def test_requests_opt_out_of_litellm_callbacks_without_changing_the_body(server, monkeypatch):
    acompletion = AsyncMock(wraps=litellm.acompletion)
    monkeypatch.setattr(litellm, "acompletion", acompletion)
    ClientHarness(server).send_request()
    assert acompletion.call_args.kwargs["no-log"] is True
    assert "no-log" not in server.requests[0].body


def test_a_reask_includes_the_validation_error(server):
    server.set_replies(format_decision(size=40), VALID_REPLY)
    ClientHarness(server).send_request()
    assert "size: should be from 0 to 1" in server.requests[1].question


@for_each_format
def test_retry_after_is_honoured(server, format):
    server.set_replies(Reply(status=429, headers={"Retry-After": "0.25"}), VALID_REPLY)
    ClientHarness(server, format).send_request()
    assert server.requests[1].time - server.requests[0].time >= 0.25


@pytest.mark.parametrize("value", ["86400", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_long_retry_after_stops_the_run(server, value):
    server.set_replies(Reply(status=429, headers={"Retry-After": value}))
    with pytest.raises(RunStopped, match="requests a pause"):
        ClientHarness(server).send_request()


@pytest.mark.parametrize(
    ("format", "reply"),
    [
        ("openai", Reply("You exceeded your current quota, please check your plan.", status=429)),
        ("anthropic", Reply("Your credit balance is too low to access the API.", status=400)),
        ("openai", Reply("Insufficient Balance", status=402)),
    ],
)
def test_exhausted_quota_is_not_retried(server, format, reply):
    server.set_replies(reply)
    with pytest.raises(RunStopped, match=r"quota .* is exhausted"):
        ClientHarness(server, format).send_request()
    assert len(server.requests) == 1


def test_a_per_minute_quota_is_retried(server):
    text = "You exceeded your current quota. GenerateRequestsPerMinutePerProjectPerModel"
    server.set_replies(Reply(text, status=429), VALID_REPLY)
    assert ClientHarness(server, "gemini").send_request().action == "sell"


@for_each_format
def test_an_invalid_key_is_reported_without_the_key(server, format, monkeypatch):
    monkeypatch.setenv(f"{format.upper()}_API_KEY", KEY + "\n")
    server.set_replies(Reply(f"Incorrect API key provided: {KEY}", status=401))
    harness = ClientHarness(server, format)
    with pytest.raises(InputError, match=f"refused the key.*{format.upper()}_API_KEY") as caught:
        harness.send_request()
    assert any(value.endswith(KEY) for value in server.requests[0].headers.values())
    assert len(server.requests) == 1
    assert "\n" not in str(caught.value)
    assert KEY not in "".join(traceback.format_exception(caught.value)) + repr(harness.attempts)


@for_each_format
def test_an_unknown_model_is_an_input_error(server, format):
    server.set_replies(Reply("model not found", status=404))
    with pytest.raises(InputError, match=r"does not serve .*\(model not found\)"):
        ClientHarness(server, format).send_request()


@for_each_format
def test_an_unreachable_address_is_an_input_error(server, format, allowed_ports):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        allowed_ports.add(port := unlistening_socket.getsockname()[1])
        with pytest.raises(InputError, match=f"no connection to http://127.0.0.1:{port}; start"):
            ClientHarness(server, format, f"http://me:{KEY}@127.0.0.1:{port}").send_request()


def test_a_login_in_the_address_is_sent(server):
    ClientHarness(server, address=server.get_address().replace("//", "//me:p%40ss@")).send_request()
    assert server.requests[0].headers["Authorization"] == "Basic bWU6cEBzcw=="


def test_a_rejected_schema_or_seed_is_omitted_from_later_requests(server):
    def reject_optional_parameters(request):
        for name in ("response_format", "seed"):
            if name in request.body:
                return Reply(f"Unsupported parameter: '{name}'", status=400)
        return VALID_REPLY

    server.responder = reject_optional_parameters
    harness = ClientHarness(server)
    assert harness.send_request().action == harness.send_request().action == "sell"
    assert len(server.requests) == 4
    assert json.loads(harness.attempts[-1].parameters) == {
        "max_tokens": 1000,
        "reasoning_effort": "low",
    }


def test_an_unsupported_temperature_is_an_input_error(server):
    with pytest.raises(InputError, match="temperature"):
        ClientHarness(server, model="openai/o3-mini", temperature=0.2).send_request()
    assert not server.requests


def test_probabilities_come_from_the_first_token(server):
    server.set_replies(
        Reply("Buy", probabilities={"Buy": 0.4, " buy": 0.2, "sell": 0.2, "S": 0.1, "I": 0.1})
    )
    probabilities = ClientHarness(server).send_request(options=("buy", "sell", "hold"))
    assert probabilities == pytest.approx({"buy": 0.75, "sell": 0.25, "hold": 0})


@pytest.mark.parametrize("format", ["openai", "anthropic", "ollama"])
def test_choice_mode_without_log_probabilities_is_an_error(server, format):
    server.set_replies("buy")
    with pytest.raises(HerdlabError, match='set mode = "reasoned"'):
        ClientHarness(server, format).send_request(options=("buy", "sell"))
