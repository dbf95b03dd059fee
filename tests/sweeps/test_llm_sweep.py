"""Sweeps that call a model: no call is paid for twice, and the limits cover all runs."""

import runpy
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers.dask_cluster import start_dask_cluster
from helpers.fake_llm_server import FakeLlmServer, Reply, reply_randomly
from helpers.llm_scenarios import build_llm_scenario

import herdlab
from herdlab.cli.flags import render_message
from herdlab.llm.errors import PaymentNotAuthorized

TESTS = Path(__file__).parents[1]
PERSONAS = {"agents.ai.persona": ["panic-seller", "contrarian"]}
PAID_MODEL = "anthropic/claude-haiku-4-5"


@pytest.fixture
def server():
    with FakeLlmServer() as fake_server:
        yield fake_server


def run_sweep(scenario, vary=PERSONAS, **options):
    return herdlab.sweep(scenario, vary, **{"seeds": 2, "analyze": False, "out": "s"} | options)


def delay_replies(server, seconds):
    server.responder = lambda request: Reply(**vars(reply_randomly(request)) | {"delay": seconds})


def count_repeated_requests(requests):
    return len(requests) - len({request.fingerprint for request in requests})


@pytest.mark.parametrize("workers", [1, 4])
def test_budget_covers_sweep_and_no_call_is_repeated(server, workers):
    scenario = build_llm_scenario(server, steps=15, traders=2, llm={"max_tokens": 30})
    complete = run_sweep(scenario, out="complete")
    budget, request_count = int(complete.runs["llm_tokens"].sum() / 2), len(server.requests)
    partial = run_sweep(scenario, token_budget=budget, workers=workers)
    assert 0 < partial.runs["llm_tokens"].sum() <= budget
    assert partial.finished < 4
    reopened = herdlab.Sweep.open("s").format_summary()
    assert "pass a higher --budget or --token-budget" in render_message(reopened)
    resumed = run_sweep(scenario, token_budget=10**7)
    assert list(resumed.runs["digest"]) == list(complete.runs["digest"])
    assert len(server.requests) == 2 * request_count


def test_concurrent_run_equals_single_run(server):
    scenario = build_llm_scenario(server)
    result = run_sweep(scenario)
    single_run = herdlab.run(scenario, seed=2, set={"agents.ai.persona": "contrarian"})
    assert result.runs["digest"].iloc[-1] == single_run.digest
    assert herdlab.replay(max(Path("s/runs").iterdir())).level == "full"


def test_runs_overlap_within_one_concurrency_limit(server):
    delay_replies(server, 0.3)
    run_sweep(build_llm_scenario(server, steps=3, llm={"concurrency": 10}), workers=4)
    assert 4 < server.peak_in_flight <= 10


def test_runs_share_one_request_rate(server):
    scenario = build_llm_scenario(server, steps=3, llm={"requests_per_minute": 1200})
    run_sweep(scenario, workers=4)
    # Sent 50 ms apart. A slow machine can delay the first arrivals, but never hastens the last.
    times = np.array([request.time for request in server.requests])
    assert times[-1] - times[0] > 0.05 * (len(times) - 1) / 2


def test_new_or_changed_measure_sends_no_call_and_needs_no_authorization(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    llm = {"model": PAID_MODEL, "api_base": server.get_address("anthropic")}
    scenario, threshold = build_llm_scenario(llm=llm), 0

    def measure(run):
        return {"is_late_seed": int(run.path.stem[-1]) > threshold}

    cost = run_sweep(scenario, yes=True).runs["llm_cost"].sum()
    request_count = len(server.requests)
    assert run_sweep(scenario, measure=measure).runs["is_late_seed"].all()
    threshold = 1
    result = run_sweep(scenario, measure=measure)
    assert result.runs["is_late_seed"].tolist() == [False, True] * 2
    assert (result.llm_calls, result.runs["llm_cost"].sum()) == (0, cost)
    shutil.rmtree("s/runs")
    result = run_sweep(scenario, measure=lambda run: {"other": 1}, yes=True)
    assert (result.finished, len(server.requests)) == (4, request_count)
    assert "is_late_seed" not in result.measures


def test_choice_prompt_is_sent_once_for_all_runs(server):
    run_sweep(build_llm_scenario(server, steps=10, llm={"mode": "choice"}), seeds=3)
    prompts = Counter(str(request.body["messages"]) for request in server.requests)
    assert set(prompts.values()) == {1}


def test_interrupted_threads_stop_and_lose_no_reply(server):
    def interrupt_after_first_run(task, done_count, total_count):
        if done_count:
            raise KeyboardInterrupt

    delay_replies(server, 0.02)
    scenario, vary = build_llm_scenario(server), {"steps": [2, 30]}
    with pytest.raises(KeyboardInterrupt):
        run_sweep(scenario, vary, seeds=1, progress=interrupt_after_first_run)
    assert len(server.requests) < 4 * 32
    result = run_sweep(scenario, vary, seeds=1)
    assert (result.finished, len(server.requests)) == (2, 4 * 32)


def test_paid_model_requires_authorization():
    with pytest.raises(PaymentNotAuthorized):
        run_sweep(build_llm_scenario(llm={"model": PAID_MODEL}))


def test_format_1_llm_sweep_extends_with_its_own_prompts(server):
    with tarfile.open(TESTS / "fixtures" / "llm-sweep-1.tar.xz") as archive:
        archive.extractall(filter="data")
    scenario = build_llm_scenario(server, steps=2, traders=1)
    result = run_sweep(scenario, measure=lambda run: {"steps_run": run.steps})
    assert result.runs["steps_run"].tolist() == [2] * 4
    assert len(server.requests) == 4
    sql = "SELECT content FROM inputs WHERE name = 'default'"
    runs = map(herdlab.Run.open, Path("s/runs").glob("*.db"))
    assert len({run.query(sql)["content"][0] for run in runs}) == 1


def test_killed_dask_worker_repeats_only_calls_in_flight(server, tmp_path):
    pid_path, trader_count, step_count = tmp_path / "pid", 4, 6
    (tmp_path / "pid_writer.py").write_text(
        "import os, pathlib, herdlab\n"
        "class PidWriter(herdlab.Trader):\n"
        "    def decide(self, view):\n"
        f"        pathlib.Path({str(pid_path)!r}).write_text(str(os.getpid()))\n"
    )
    scenario = build_llm_scenario(server, steps=step_count, llm={"concurrency": 1})
    scenario["agents"].append({"archetype": "pid-writer"})
    local = run_sweep(scenario, {}, seeds=1, out="local")
    server.requests.clear()
    with start_dask_cluster(tmp_path, worker_count=2) as (address, workers):

        def kill_worker_during_step_3(request):
            if request.number == 3 * trader_count + 2:
                next(w for w in workers if w.pid == int(pid_path.read_text())).kill()
                return Reply("never received", delay=30)
            return reply_randomly(request)

        server.responder = kill_worker_during_step_3
        remote = run_sweep(scenario, {}, seeds=1, scheduler=address, token_budget=10**6)
        assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
    assert list(remote.runs["digest"]) == list(local.runs["digest"])
    assert len(server.requests) == trader_count * step_count + 1
    assert count_repeated_requests(server.requests) == 1
    # The call in flight may have been billed, so it counts against the budget.
    assert remote.runs["llm_tokens"][0] > local.runs["llm_tokens"][0]


def test_example_compares_two_models_on_paired_seeds(server, monkeypatch, capsys):
    def reply_by_model(request):
        action = "buy" if request.format == "anthropic" else "hold"
        return f'{{"reason": "because", "action": "{action}", "size": 0.01}}'

    server.responder = reply_by_model
    for provider in ("openai", "anthropic"):
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "key")
        monkeypatch.setenv(f"{provider.upper()}_API_BASE", server.get_address(provider))
    path = TESTS.parent / "examples" / "compare_models.py"
    assert len(path.read_text().splitlines()) < 30
    differences = runpy.run_path(str(path))["differences"].set_index("measure")
    assert differences.loc["buy_share", ["pairs", "difference"]].tolist() == [5, 1]
    assert "buy_share" in capsys.readouterr().out
