"""Runs with an embedded model: a step's calls form the same batches after any interruption."""

import asyncio
import logging
import multiprocessing
import os
import re
import signal
import threading
from unittest.mock import patch

import pytest
from helpers.llm_scenarios import build_llm_scenario, query_database
from helpers.tiny_models import run_until_killed

import herdlab
from herdlab.core.progress import STATUS_LOGGER_NAME
from herdlab.llm.embedded import chat_model, throughput
from herdlab.llm.embedded.chat_model import ChatModel
from herdlab.llm.embedded.provider import EmbeddedProvider
from herdlab.llm.errors import RunStopped

pytestmark = pytest.mark.local_model


class Deliberator(herdlab.Trader, name="test-deliberator"):
    """Makes a hosted call if it has a `hosted_model`, then two rounds of embedded calls."""

    hosted_model: str | None = None

    async def decide(self, view):
        if self.hosted_model:
            await self.ask(f"Are you {self.name}?", model=self.hosted_model)
        questions = [f"Is the price at {self.random.randrange(6)}?" for _ in range(2)]
        options = ["buy", "sell", "hold"]
        first, _ = await asyncio.gather(*(self.ask(q, options=options) for q in questions))
        second = await self.ask(f"Is the price at {self.random.randrange(9)}?", options=options)
        return view.market.buy(first["buy"] + second["buy"])


@pytest.fixture
def batches(tiny_model_path, monkeypatch):
    """The batches that the model has run. Each has at most four requests."""
    model = chat_model.load_chat_model(tiny_model_path)
    monkeypatch.setattr(model, "limits", chat_model.BatchLimits(4, 600, 6))
    recorded, run_batch = [], ChatModel.run_batch

    def record_batch(self, requests, *arguments):
        recorded.append(tuple(requests))
        return run_batch(self, requests, *arguments)

    monkeypatch.setattr(ChatModel, "run_batch", record_batch)
    return recorded


def build_scenario(path, mode, traders=7, **llm):
    llm = {"model": f"local/{path}", "mode": mode, "max_tokens": 100, **llm}
    if mode == "custom":
        agents = [{"archetype": "test-deliberator", "count": traders}]
        return build_llm_scenario(steps=2, llm=llm | {"mode": None}, agents=agents)
    return build_llm_scenario(traders=traders, steps=2, llm=llm)


def query_replies(path):
    sql = "SELECT step, trader, prompt, reply FROM llm_calls WHERE step >= 0"
    return sorted(query_database(path, sql))


def stop_after_calls(call_count):
    send, remaining = EmbeddedProvider.send, iter(range(call_count))

    async def send_or_stop(*arguments):
        if next(remaining, None) is None:
            raise RunStopped("stopped by the test")
        return await send(*arguments)

    return patch.object(EmbeddedProvider, "send", send_or_stop)


def test_a_step_is_batched_whatever_the_concurrency(tiny_model_path, batches):
    run = herdlab.run(build_scenario(tiny_model_path, "reasoned", concurrency=1))
    assert list(map(len, batches)) == [1, 4, 3, 4, 3]
    assert len({request.seed for batch in batches[1:] for request in batch}) == 14
    assert (run.llm_calls, run.llm_failures) == (14, 0)
    batches.clear()
    assert herdlab.replay(run.path).digest == run.digest
    assert not batches


@pytest.mark.parametrize("mode", ["reasoned", "choice", "custom"])
def test_a_resumed_step_repeats_its_batches(mode, tiny_model_path, batches):
    scenario = build_scenario(tiny_model_path, mode, concurrency=1)
    expected = herdlab.run(scenario, "whole.db")
    expected_batches = set(batches)
    for index, fraction in enumerate((0.3, 0.5, 0.8)):
        path = f"{index}.db"
        call_count = int(fraction * expected.llm_calls) + (mode != "custom")  # The preflight call.
        with stop_after_calls(call_count), pytest.raises(RunStopped):
            herdlab.run(scenario, path)
        assert herdlab.resume(path, yes=True).digest == expected.digest
        assert query_replies(path) == query_replies("whole.db")
    assert set(batches) == expected_batches


def test_a_slow_hosted_call_does_not_divide_a_batch(tiny_model_path, batches, server):
    scenario = build_scenario(tiny_model_path, "custom")
    herdlab.run(scenario, "alone.db")
    expected, batches[:] = list(batches), []
    scenario["agents"][0]["hosted_model"] = "openai/test-model"
    herdlab.run(scenario, "mixed.db", api_base=server.get_address(), set={"llm.concurrency": 2})
    assert batches == expected


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_run_killed_within_a_batch_resumes_to_the_same_digest(
    tiny_model_path, batches, monkeypatch
):
    scenario, pass_sizes = build_scenario(tiny_model_path, "reasoned"), []
    monkeypatch.setattr(
        throughput.ThroughputMeter, "record_tokens", lambda _, count: pass_sizes.append(count)
    )
    expected = herdlab.run(scenario, "whole.db")
    arguments = scenario, "killed.db", len(pass_sizes) - 3
    child = multiprocessing.get_context("spawn").Process(target=run_until_killed, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    last_batch, batches[:] = batches[-1], []
    assert herdlab.resume("killed.db", yes=True).digest == expected.digest
    assert batches[-1] == last_batch
    assert query_replies("killed.db") == query_replies("whole.db")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_cancels_the_batch(tiny_model_path, batches, monkeypatch):
    run_batch, was_cancelled = ChatModel.run_batch, []
    signal.siginterrupt(signal.SIGINT, False)  # As importing polars does.

    def interrupt_batch(self, requests, meter, cancelled):
        if len(requests) > 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            was_cancelled.append(cancelled.wait(30))
        return run_batch(self, requests, meter, cancelled)

    scenario = build_scenario(tiny_model_path, "reasoned")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ChatModel, "run_batch", interrupt_batch)
        herdlab.run(scenario, "stopped.db")
    assert herdlab.resume("stopped.db", yes=True).llm_failures == 0
    assert was_cancelled == [True]


def test_a_failed_batch_stops_the_run(tiny_model_path, batches, monkeypatch):
    run_batch = ChatModel.run_batch

    def fail_large_batch(self, requests, *arguments):
        if len(requests) > 1:
            raise MemoryError
        return run_batch(self, requests, *arguments)

    monkeypatch.setattr(ChatModel, "run_batch", fail_large_batch)
    with pytest.raises(herdlab.HerdlabError, match="the embedded model failed"):
        herdlab.run(build_scenario(tiny_model_path, "reasoned"), "failed.db")
    assert query_database("failed.db", "SELECT count(*) FROM actions") == [(0,)]


def test_the_status_gives_throughput_and_time_remaining(tiny_model_path, caplog, monkeypatch):
    monkeypatch.setattr(throughput, "MIN_REPORT_INTERVAL_SECONDS", 0)
    with caplog.at_level(logging.INFO, STATUS_LOGGER_NAME):
        herdlab.run(build_scenario(tiny_model_path, "reasoned", traders=3))
    pattern = r"2/3 replies, [\d,]+ tokens/s, \d:\d\d:\d\d remaining"
    assert any(re.fullmatch(pattern, message) for message in caplog.messages)
