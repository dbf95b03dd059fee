"""A stopped run resumes to the same digest, and no reply is paid for twice."""

import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers.fake_llm_server import INPUT_TOKENS, OUTPUT_TOKENS, Reply, reply_randomly
from helpers.llm_scenarios import (
    build_llm_scenario,
    get_forkserver_context,
    query_database,
    run_cli_in_child,
)

import herdlab
from herdlab import HerdlabError, InputError
from herdlab.llm.errors import BudgetExhausted
from herdlab.storage.reader import RunReader
from herdlab.storage.writer import RunWriter

KILL_COUNT = int(os.environ.get("HERDLAB_KILLS", "5"))
"""CI sets 50."""

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def generate_flaky_reply(request):
    return Reply("Hmm.") if request.fingerprint % 7 == 0 else reply_randomly(request)


def count_repeated_requests(requests):
    return sum(count - 1 for count in Counter(r.fingerprint for r in requests).values())


@posix_only
def test_a_run_killed_at_a_random_time_resumes_to_the_same_digest(server):
    rng = random.Random(1)
    concurrency = 3
    scenario = build_llm_scenario(server, traders=5, steps=4, llm={"concurrency": concurrency})
    server.responder = generate_flaky_reply
    uninterrupted = herdlab.run(scenario)
    total = len(server.requests)
    for kill_index in range(KILL_COUNT):
        server.requests.clear()
        reached, kill_after = threading.Event(), rng.randrange(1, total - 4)

        def respond(request, reached=reached, kill_after=kill_after):
            if request.number >= kill_after:
                reached.set()
            return generate_flaky_reply(request)

        server.responder = respond
        child = get_forkserver_context().Process(
            target=herdlab.run, args=(scenario, f"{kill_index}.db")
        )
        child.start()
        assert reached.wait(120)
        time.sleep(rng.random() * 0.01)
        child.kill()
        child.join()
        stored_seeds = {seed for (seed,) in query_seeds(f"{kill_index}.db")}
        request_count = len(server.requests)
        resumed = herdlab.resume(f"{kill_index}.db", api_base=server.get_address())
        assert resumed.digest == uninterrupted.digest
        assert not stored_seeds & {
            request.body["seed"] for request in server.requests[request_count:]
        }
        assert count_repeated_requests(server.requests) <= concurrency


def query_seeds(path):
    # From a copy, so that `resume` still finds the killed run's write-ahead log.
    for suffix in ("", "-wal"):
        shutil.copy(f"{path}{suffix}", f"copy-of-{path}{suffix}")
    with RunReader(f"copy-of-{path}") as reader:
        seeds = "SELECT json_extract(parameters, '$.seed') FROM llm_attempts WHERE reply NOT NULL"
        return list(reader.query_rows(seeds))


@posix_only
def test_a_budget_counts_calls_in_flight_at_a_kill(server):
    all_sent = threading.Event()

    def respond(request):
        # The preflight call and the first step are answered, and the second step hangs.
        if request.number == 8:
            all_sent.set()
        return Reply("", delay=60) if request.number > 4 else reply_randomly(request)

    server.responder = respond
    scenario = build_llm_scenario(server, steps=3, llm={"max_tokens": 10_000})
    child = get_forkserver_context().Process(target=herdlab.run, args=(scenario, "run.db"))
    child.start()
    assert all_sent.wait(120)
    child.kill()
    child.join()
    server.responder = reply_randomly
    # The provider may have billed 10,000 tokens for each of the four.
    with pytest.raises(BudgetExhausted):
        herdlab.resume("run.db", api_base=server.get_address(), token_budget=50_000)
    assert len(server.requests) == 9
    assert herdlab.Run.open("run.db").llm_failures == 0
    resumed = herdlab.resume("run.db", api_base=server.get_address(), token_budget=100_000)
    assumed = "SELECT step, result, output_tokens FROM llm_attempts WHERE source LIKE '%assumed'"
    assert query_database(resumed, assumed) == [(1, "no reply", 10_000)] * 4
    assert resumed.llm_tokens > 4 * 10_000 + 13 * (INPUT_TOKENS + OUTPUT_TOKENS)
    assert resumed.llm_failures == 0
    assert herdlab.replay(resumed).digest == resumed.digest == herdlab.run(scenario).digest


@posix_only
def test_ctrl_c_stores_replies_in_flight_and_prints_the_resume_command(server):
    Path("scenario.toml").write_text(
        'steps = 5\nllm.model = "openai/stand-in"\nagents = [{persona = "fomo-buyer", count = 4}]'
    )
    command = ["run", "scenario.toml", "--api-base", server.get_address()]

    def respond(request):
        reply = reply_randomly(request)
        reply.delay = 0.5 * ("Step 2." in request.question)
        if request.number == 10:
            os.kill(child.pid, signal.SIGINT)
        return reply

    server.responder = respond
    child = get_forkserver_context().Process(target=run_cli_in_child, args=(command, "stderr.txt"))
    child.start()
    child.join()
    hint = "continue with `herdlab resume scenario.db --api-base URL`"
    assert Path("stderr.txt").read_text() == f"herdlab: interrupted; {hint}\n"
    server.responder = reply_randomly
    resumed = herdlab.resume("scenario.db", api_base=server.get_address())
    assert len(server.requests) == 20 + 1
    assert resumed.digest == herdlab.run("scenario.toml", api_base=server.get_address()).digest


@posix_only
def test_ctrl_c_waits_for_slow_paid_replies(paid_server, monkeypatch, caplog):
    def respond(request):
        reply = reply_randomly(request)
        reply.delay = 0.5 * (request.number > 4)
        if request.number == 8:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return reply

    paid_server.responder = respond
    monkeypatch.setattr("herdlab.llm.session.GRACE_SECONDS", 0.01)
    with pytest.raises(KeyboardInterrupt):
        herdlab.run(build_llm_scenario(paid_server), "run.db", yes=True)
    assert "Ctrl-C again discards them" in caplog.text
    assert query_database("run.db", "SELECT status FROM llm_calls WHERE step = 1") == [("ok",)] * 4


def test_a_full_disk_stops_the_calls_and_resumes(server, monkeypatch):
    scenario = build_llm_scenario(server, steps=12, llm={"concurrency": 2})
    reopen = RunWriter.reopen

    def reopen_with_page_limit(writer):
        reopen(writer)
        (pages,) = writer._db.execute("PRAGMA page_count").fetchone()
        writer._db.execute(f"PRAGMA max_page_count = {pages + 1}")

    with monkeypatch.context() as patch:
        patch.setattr(RunWriter, "reopen", reopen_with_page_limit)
        with pytest.raises(HerdlabError, match=r"(?s)disk is full.*herdlab\.resume"):
            herdlab.run(scenario, "run.db")
    assert 5 < len(server.requests) < 48
    resumed = herdlab.resume("run.db", api_base=server.get_address())
    assert count_repeated_requests(server.requests) <= 2
    assert resumed.digest == herdlab.run(scenario).digest


def test_a_high_failure_rate_stops_the_run_and_resume_repeats_the_step(server):
    scenario = build_llm_scenario(server, traders=12, steps=2, llm={"retries": 0})
    server.responder = lambda request: "Hmm." if request.number else "yes"
    with pytest.raises(
        HerdlabError, match=r"(?s)12 of the last 12 calls .* failed .*herdlab\.resume"
    ):
        herdlab.run(scenario, "run.db")
    server.responder = reply_randomly
    resumed = herdlab.resume("run.db", api_base=server.get_address(), set={"llm.concurrency": 2})
    assert (resumed.llm_calls, resumed.llm_failures) == (24, 0)
    assert resumed.digest == herdlab.run(scenario).digest == herdlab.replay(resumed).digest


def test_a_second_writer_is_refused(server):
    def respond(request):
        if request.number == 3:
            with pytest.raises(InputError, match="being written by another"):
                herdlab.resume("run.db", api_base=server.get_address())
            refused.append(True)
        return reply_randomly(request)

    refused = []
    server.responder = respond
    herdlab.run(build_llm_scenario(server), "run.db")
    assert refused


@pytest.mark.parametrize(
    ("change", "marker"),
    [
        ({"set": {"market.taker_fee": 0.05}}, None),
        ({"set": {"agents.ai.persona": "contrarian"}}, "You are a contrarian"),
        ({"headline": "The vault is empty."}, "The vault is empty."),
    ],
)
def test_a_fork_pays_only_for_its_own_steps(server, change, marker):
    server.responder = generate_flaky_reply
    scenario = build_llm_scenario(
        server, steps=6, group={"persona": "news-trader"}, llm={"reasks": 0}
    )
    parent = herdlab.run(scenario)
    server.requests.clear()
    fork = herdlab.fork(parent, 4, api_base=server.get_address(), **change)
    assert (fork.llm_calls, len(server.requests), fork.llm_tokens) == (8, 9, 9 * 120)
    assert fork.actions.query("step < 4").equals(parent.actions.query("step < 4"))
    assert herdlab.replay(fork).digest == fork.digest != parent.digest
    if marker:
        prompt_texts = fork.transcript.context + fork.transcript.prompt
        assert fork.transcript.step[prompt_texts.str.contains(marker)].min() == 4


def test_a_fork_interrupted_before_copying_its_transcript_is_not_resumed(server, monkeypatch):
    parent = herdlab.run(build_llm_scenario(server))

    def raise_system_exit(*_):
        raise SystemExit

    monkeypatch.setattr("herdlab.runner.recording.copy_transcript", raise_system_exit)
    with pytest.raises(SystemExit):
        herdlab.fork(parent, 3, "fork.db", api_base=server.get_address())
    with pytest.raises(InputError, match="fork again"):
        herdlab.resume("fork.db", api_base=server.get_address())


def test_a_stopped_run_forks_at_its_last_step(server):
    server.responder = lambda r: reply_randomly(r) if r.number < 11 else Reply("", status=402)
    with pytest.raises(HerdlabError, match="quota"):
        herdlab.run(build_llm_scenario(server), "run.db")
    server.responder = reply_randomly
    assert query_database("run.db", "SELECT count(*) FROM steps") == [(2,)]
    fork = herdlab.fork("run.db", 2, api_base=server.get_address())
    assert fork.digest == herdlab.run(build_llm_scenario(server)).digest


def test_resume_rejects_settings_that_change_requests():
    for key in ("llm.model", "market.taker_fee"):
        with pytest.raises(InputError, match="fork"):
            herdlab.resume("run.db", set={key: 1})
