"""A fault of the provider stops the run before the step is committed, and fails no decision."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.fake_llm_server import MODELS, Reply, format_decision, reply_randomly
from helpers.llm_client import ClientHarness
from helpers.llm_scenarios import build_llm_scenario, query_database
from helpers.rate_limits import run_in_virtual_time

import herdlab
from herdlab.llm.endpoint_resolution import resolve_endpoint
from herdlab.llm.errors import RunStopped
from herdlab.llm.event_loop import run_coroutine
from herdlab.llm.limits import ConcurrencyWindow
from herdlab.llm.providers.queue_timeout import QueueTimeout
from herdlab.llm.settings import LlmSettings

GEMINI_QUOTA = "You exceeded your current quota. Quota exceeded for metric: requests, limit: "
OUTAGES = {
    "spend limit": ("anthropic", Reply("You have reached your specified API usage limits.", 400)),
    "monthly limit": ("anthropic", Reply("It would exceed your monthly spend limit.", 429)),
    "overloaded": ("anthropic", Reply("Overloaded", 529)),
    "zero limit": ("gemini", Reply(f"{GEMINI_QUOTA}0. RequestsPerMinute. Retry in 9s.", 429)),
    "daily limit": ("gemini", Reply(f"{GEMINI_QUOTA}20. RequestsPerDay. Retry in 9s.", 429)),
    "request too large": ("openai", Reply("Request too large on tokens per min (TPM)", 429)),
    "key limit": ("openai", Reply("Key limit exceeded", 403)),
    "retired": ("openai", Reply("The model has been retired", 404)),
    "context length": ("openai", Reply("The maximum context length is 512 tokens", 400)),
    "unknown rejection": ("openai", Reply("Your organization is suspended", 400)),
    "disconnect": ("openai", Reply("", disconnect=True)),
    "error in body": ("openai", Reply(raw='{"error": {"code": 502, "message": "down"}}')),
    "error in choice": (
        "openai",
        Reply(raw='{"choices": [{"finish_reason": "error", "message": {"content": "{"}}]}'),
    ),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_stops_the_run_and_resume_completes_the_step(server, outage):
    format, error_reply = OUTAGES[outage]
    address = server.get_address(format)
    llm = {"model": MODELS[format], "api_base": address, "retries": 1}
    scenario = build_llm_scenario(traders=2, steps=2, llm=llm)
    # The preflight call, the first step and half of the second are answered.
    server.responder = lambda request: (
        error_reply if request.number > 3 else reply_randomly(request)
    )
    with pytest.raises(RunStopped):
        herdlab.run(scenario, "run.db", yes=True)
    assert len(server.requests) <= 6
    stopped = herdlab.Run.open("run.db")
    assert (stopped.steps, stopped.llm_failures) == (1, 0)
    server.responder = reply_randomly
    resumed = herdlab.resume("run.db", api_base=address, yes=True)
    assert (resumed.llm_calls, resumed.llm_failures) == (1, 0)
    assert resumed.digest == herdlab.run(scenario, yes=True).digest


@pytest.mark.parametrize(
    ("format", "model", "error"),
    [
        ("openai", "openai/gpt-6-luna", {"code": 429, "message": "Slow down"}),
        ("openai", "openai/gpt-6-luna", {"code": "rate_limit_exceeded", "message": "Slow down"}),
        ("openai", "openrouter/some/model", {"code": 429, "message": "Slow down"}),
        ("anthropic", MODELS["anthropic"], {"type": "rate_limit_error", "message": "Slow down"}),
        ("gemini", MODELS["gemini"], {"code": 429, "message": "Slow down"}),
    ],
)
def test_a_429_inside_status_200_is_not_charged_and_uses_no_retry(server, format, model, error):
    server.set_replies(Reply(raw=json.dumps({"error": error})), format_decision("sell"))
    harness = ClientHarness(server, format, model=model, retries=0)
    assert harness.send_request().action == "sell"
    rejected = harness.attempts[0]
    assert (rejected.failure, rejected.output_tokens, rejected.cost) == ("Slow down", 0, 0)


def test_a_moderated_prompt_is_a_failure_of_one_group_and_the_summary_says_so(server):
    moderation = Reply("some/model requires moderation on X. Your input was flagged.", status=403)

    def respond(request):
        is_flagged = "contrarian" in str(request.body) and "Step 1." in request.question
        return moderation if is_flagged else reply_randomly(request)

    server.responder = respond
    scenario = build_llm_scenario(server, steps=2, llm={"model": "openrouter/some/model"})
    scenario["agents"].append({"persona": "contrarian"})
    run = herdlab.run(scenario)
    assert run.llm_failures_by_group == {"ai": 0, "contrarian": 1}
    assert "Failed calls by group: ai 0, contrarian 1." in run.summary()
    assert "content filter" in run.transcript.failure.dropna().item()


def test_a_generation_that_the_provider_rejects_is_asked_again(server):
    rejection = Reply("Failed to generate JSON. Please adjust your prompt.", status=400)
    server.set_replies(rejection, format_decision("sell"))
    assert ClientHarness(server).send_request().action == "sell"


def test_the_order_of_calls_does_not_depend_on_the_group(server):
    personas = ("contrarian", "panic-seller", "fomo-buyer")
    scenario = build_llm_scenario(server, steps=4, llm={"concurrency": 1})
    scenario["agents"] = [{"persona": persona, "count": 8} for persona in personas]
    run = herdlab.run(scenario)
    query = "SELECT json_extract(parameters, '$.seed'), trader FROM llm_calls"
    traders = dict(query_database(run, query))
    order = [traders[request.body["seed"]] for request in server.requests[1:]]
    assert len({tuple(order[start : start + 24]) for start in range(0, 96, 24)}) == 4
    for persona in personas:
        ranks = [index % 24 for index, name in enumerate(order) if name.startswith(persona)]
        # Listed order gives 3.5, 11.5 and 19.5. The standard error is 1.
        assert sum(ranks) / len(ranks) == pytest.approx(11.5, abs=3)


@pytest.mark.parametrize(
    ("address", "is_self_hosted"),
    [
        ("http://192.168.1.20:8000/v1", True),
        ("http://gpu-box:8000/v1", True),
        ("http://studio.local:1234/v1", True),
        ("https://api.example.com/v1", False),
        (None, False),
    ],
)
def test_a_server_on_a_private_network_is_self_hosted(address, is_self_hosted):
    assert resolve_endpoint("openai/x", LlmSettings(), address).is_self_hosted is is_self_hosted


def test_requests_queued_at_the_server_do_not_time_out(server, monkeypatch):
    async def advance_clock(seconds):
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(loop, "time", lambda get_time=loop.time: get_time() + seconds)

    harness = ClientHarness(server, model="openai/stand-in", timeout=1000, retries=0)
    harness.send_request()
    replies = [Reply(format_decision(), release=threading.Event()) for _ in range(5)]
    server.set_replies(*replies)
    with ThreadPoolExecutor(5) as executor:
        futures = [executor.submit(harness.send_request) for _ in replies]
        while server.in_flight < 5:
            time.sleep(0.01)
        # The server answers one request every 600 s, so the last waits for three timeouts.
        for index, reply in enumerate(replies):
            run_coroutine(advance_clock(600))
            reply.release.set()
            while len(harness.attempts) < index + 2:
                time.sleep(0.01)
    assert [future.result().action for future in futures] == ["buy"] * 5


def test_a_timeout_restarts_with_each_reply_but_ends_a_stalled_request():
    async def simulate_requests():
        queue_timeout = QueueTimeout(concurrency=66)

        async def send_request(seconds):
            try:
                async with queue_timeout.limit(60):
                    await asyncio.sleep(seconds)
            except TimeoutError:
                return asyncio.get_running_loop().time()

        return await asyncio.gather(*map(send_request, [10**6, *range(50, 3300, 50)]))

    assert run_in_virtual_time(simulate_requests()) == [3250 + 60] + [None] * 65


def test_timeouts_shrink_the_concurrency_window():
    async def count_admitted_requests():
        window, admitted = ConcurrencyWindow(8, 8), []

        async def send_request(times_out):
            async with window:
                admitted.append(asyncio.get_running_loop().time())
                await asyncio.sleep(1)
                if times_out:
                    window.record_timeout()

        await asyncio.gather(*(send_request(index < 6) for index in range(12)))
        return [admitted.count(second) for second in range(3)]

    assert run_in_virtual_time(count_admitted_requests()) == [8, 2, 2]
