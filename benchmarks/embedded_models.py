"""Valid decisions per CPU-second of 20 traders of four personas in `reasoned` mode, on one thread.

    git worktree add ../baseline b5226c5
    python benchmarks/embedded_models.py HuggingFaceTB/SmolLM2-360M-Instruct --baseline ../baseline
    python benchmarks/embedded_models.py MODEL --llama-server llama/bin/llama-server smollm2.gguf

Each implementation runs in its own process. Loading is excluded, and the personas' contexts, which
are computed once in a run, are timed apart from the steps.
"""

import argparse
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import psutil

PERSONAS = ("momentum-chaser", "contrarian", "panic-seller", "value-investor")
TRADERS_PER_PERSONA = 5


def build_scenario(llm, persona_count, trader_count, step_count):
    # Each trader has its own balance, as after some trading, so that no two questions are equal.
    agents = [
        {"name": f"{persona}-{index}", "persona": persona, "cash": 50_000 + 12_345 * index}
        for persona in PERSONAS[:persona_count]
        for index in range(trader_count)
    ]
    noise = {"archetype": "noise", "count": 10}
    return {"steps": step_count, "llm": {"mode": "reasoned", **llm}, "agents": [*agents, noise]}


def measure_run(llm, persona_count, trader_count, step_count, server_pid=None):
    """Run in a child process, with the herdlab on its PYTHONPATH."""
    import herdlab

    def time_run(path, *size, **overrides):
        process = psutil.Process(server_pid)
        start = sum(process.cpu_times()[:2])
        herdlab.run(build_scenario(llm | overrides, *size), path, yes=True)
        return sum(process.cpu_times()[:2]) - start

    class ModelLoader(herdlab.Trader, name="model-loader"):
        async def decide(self, view):
            await self.ask([{"role": "system", "content": "Hi"}, {"role": "user", "content": "Hi"}])

    loading = {
        "llm": llm | {"max_tokens": 1, "reasks": 0},
        "agents": [{"archetype": "model-loader"}],
    }
    herdlab.run(loading | {"steps": 1}, "loading.db", yes=True)
    # Enough tokens to pass those that a schema forces, which need no forward pass.
    context_seconds = time_run("contexts.db", persona_count, 1, 1, max_tokens=5, reasks=0)
    seconds = time_run("run.db", persona_count, trader_count, step_count, max_failure_rate=1)
    with closing(sqlite3.connect("run.db")) as database:
        sql = "SELECT count(*), sum(failure IS NULL), sum(output_tokens) FROM llm_attempts"
        replies, valid, tokens = database.execute(f"{sql} WHERE step >= 0").fetchone()
    decisions = persona_count * trader_count * step_count
    return [decisions, replies, valid, tokens, context_seconds / persona_count, seconds]


def run_child(checkout, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).resolve(), "--child", json.dumps(arguments)]
    with TemporaryDirectory() as directory:
        return json.loads(subprocess.check_output(command, cwd=directory, env=environment))


def run_llama_server(checkout, executable, gguf_path, *size):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    slot_count = len(PERSONAS) * TRADERS_PER_PERSONA
    options = f"--port {port} --threads 1 --parallel {slot_count} --ctx-size {2048 * slot_count}"
    command = [executable, "--model", gguf_path, *options.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.5)
            llm = {"model": "openai/served", "api_base": f"http://127.0.0.1:{port}/v1"}
            return run_child(checkout, llm | {"timeout": 3600, "temperature": 1}, *size, server.pid)
        finally:
            server.terminate()


def print_result(name, decisions, replies, valid, tokens, context_seconds, seconds):
    cells = [decisions, f"{valid} of {replies}", f"{tokens / replies:.0f}"]
    cells += [f"{context_seconds:.1f}", f"{seconds / max(valid, 1):.2f}"]
    print("|", " | ".join(map(str, [name, *cells])), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a Hugging Face id")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--baseline", type=Path, help="a checkout of another version of herdlab")
    parser.add_argument(
        "--baseline-sample",
        type=int,
        nargs=2,
        default=[len(PERSONAS), TRADERS_PER_PERSONA],
        metavar=("PERSONAS", "TRADERS_EACH"),
        help="a smaller market, for a baseline that answers one prompt at a time",
    )
    parser.add_argument("--llama-server", nargs=2, metavar=("EXECUTABLE", "GGUF"))
    options = parser.parse_args()
    checkout, llm = Path(__file__).parents[1], {"model": f"local/{options.model}"}
    size = len(PERSONAS), TRADERS_PER_PERSONA, options.steps
    print("| | Decisions | Valid replies | Tokens a reply | s a context | s a valid decision |")
    print("|---" * 6 + "|", flush=True)
    if options.baseline:
        sample = *options.baseline_sample, options.steps
        print_result("baseline", *run_child(options.baseline, llm, *sample))
    print_result("herdlab", *run_child(checkout, llm, *size))
    if options.llama_server:
        print_result("llama-server", *run_llama_server(checkout, *options.llama_server, *size))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure_run(*json.loads(sys.argv[2]))))
    else:
        main()
