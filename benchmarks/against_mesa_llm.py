"""A step of 66 LLM traders, against a fake server that answers in 200 ms.

The peers are a bare gather of the same requests through litellm, and mesa-llm. That needs Python
3.12 or later, so it runs only if MESA_LLM_PYTHON names a Python that has it. They run alternately.
The fastest two consecutive steps of each are used, which excludes start-up and other load.

Run as a script, it also gives the decisions a second of replay, which has no peer.
"""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import Ratio, time_alternately

import herdlab

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from helpers.fake_llm_server import FakeLlmServer, Reply, format_decision  # noqa: E402

MODEL = "openai/gpt-6-luna"
TRADERS = 66
STEPS = 8
ROUNDS = 3
LATENCY = 0.2
REPLAYED_STEPS = 60
ACTIONS = ("buy", "sell", "hold")
NOTE = "Watch whether the move holds for another step or two"


def serve_replies(pipe, latency):
    def respond(request):
        server.requests[:] = [request]
        if request.body.get("tool_choice") not in (None, "none"):
            call = {"name": "trade", "arguments": '{"action": "buy", "size": 0.01}'}
            message = {
                "role": "assistant",
                "tool_calls": [{"id": "1", "type": "function", "function": call}],
            }
            choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
            return Reply(raw=json.dumps({"id": "1", "choices": [choice]}), delay=latency)
        if "ReActOutput" in str(request.body.get("response_format")):
            return Reply('{"reasoning": "because", "action": "trade"}', delay=latency)
        action = ACTIONS[request.fingerprint % 3]
        return Reply(format_decision(action, note=f"{NOTE} ({request.fingerprint})"), delay=latency)

    with FakeLlmServer(respond) as server:
        pipe.send(server.get_address())
        while pipe.recv():
            pipe.send(server.requests[-1].body)


@contextmanager
def start_fake_server(latency):
    """The server's address, and a pipe that gives the last request's body for a True."""
    # In a process of its own, so that its work is not counted as our_seconds.
    parent_end, child_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=serve_replies, args=(child_end, latency)
    )
    process.start()
    try:
        yield parent_end.recv(), parent_end
    finally:
        process.kill()


def build_scenario(address, steps):
    personas = ("momentum-chaser", "crowd-follower", "careful-analyst")
    return {
        "steps": steps,
        "llm": {"model": MODEL, "api_base": address},
        "agents": [{"persona": persona, "count": TRADERS // 3} for persona in personas],
    }


def compute_step_seconds(end_times):
    return min(end - start for start, end in zip(end_times, end_times[2:], strict=False)) / 2


def time_herdlab(address, file):
    end_times = []
    run = herdlab.run(
        build_scenario(address, STEPS),
        file,
        overwrite=True,
        budget=100,  # A paid model, so that every reply is synced to disk.
        progress=lambda _, done, total: done and end_times.append(time.perf_counter()),
    )
    assert (run.llm_calls, run.llm_failures) == (TRADERS * STEPS, 0)
    return compute_step_seconds(end_times)


def time_bare_litellm(address, body):
    """The same request as herdlab's, with nothing read, logged or traded."""
    from herdlab.llm.event_loop import run_coroutine
    from herdlab.llm.providers.litellm_setup import litellm

    call = {**body, "model": MODEL, "api_base": address, "api_key": "none"}

    async def run_steps():
        end_times = []
        for _ in range(STEPS):
            await asyncio.gather(*(litellm.acompletion(**call) for _ in range(TRADERS)))
            end_times.append(time.perf_counter())
        return end_times

    return compute_step_seconds(run_coroutine(run_steps()))


def time_mesa_llm(address):
    script = Path(__file__).with_name("mesa_llm_market.py")
    command = [os.environ["MESA_LLM_PYTHON"], script, json.dumps([MODEL, address, TRADERS, STEPS])]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return compute_step_seconds(json.loads(output.splitlines()[-1]))


def iter_ratios():
    our_seconds, peers = [], {}
    with start_fake_server(LATENCY) as (address, pipe), TemporaryDirectory() as directory:
        for _ in range(ROUNDS):
            our_seconds.append(time_herdlab(address, f"{directory}/live.db"))
            pipe.send(True)
            peers.setdefault("bare litellm", []).append(time_bare_litellm(address, pipe.recv()))
            if "MESA_LLM_PYTHON" in os.environ:
                peers.setdefault("mesa-llm", []).append(time_mesa_llm(address))
    for peer, seconds in peers.items():
        yield Ratio(
            f"A step of {TRADERS} LLM traders at 200 ms", peer, min(our_seconds), min(seconds)
        )


def measure_replay_rate(file):
    # Replay waits for nothing, so its processor time is its time on an idle machine.
    (seconds,), (run,) = time_alternately(
        [lambda: herdlab.replay(file)], ROUNDS, clock=time.process_time
    )
    assert run.level == "full"
    return int(run.query("SELECT count(*) FROM llm_calls").iat[0, 0]) / seconds


def main():
    for _, peer, our_seconds, peer_seconds in iter_ratios():
        rates = f"{TRADERS / our_seconds:,.0f} decisions/s against {TRADERS / peer_seconds:,.0f}"
        print(f"{peer}: {rates}, {peer_seconds / our_seconds:.2f}x")
    with start_fake_server(0) as (address, _), TemporaryDirectory() as directory:
        reasoned = herdlab.run(
            build_scenario(address, REPLAYED_STEPS), f"{directory}/long.db", yes=True
        )
        for mode, file in (("reasoned", reasoned), ("choice", ROOT / "replays/slow-herd.db.xz")):
            print(f"replay, {mode}: {measure_replay_rate(file):,.0f} decisions/s")


if __name__ == "__main__":
    main()
