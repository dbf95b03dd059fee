"""Time a sweep of 8 runs with 8 LLM traders each, against a mock server with 200 ms replies.

    python benchmarks/llm_sweep.py [--steps N] [--requests-per-minute R] [CHECKOUT ...]

Each CHECKOUT is the root of another version of herdlab, which is timed after this one.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from helpers.fake_llm_server import FakeLlmServer, Reply, reply_randomly  # noqa: E402

LATENCY_SECONDS = 0.2


def time_sweep(checkout: Path, step_count: int, rate: float | None) -> None:
    def reply_slowly(request):
        return Reply(reply_randomly(request).text, delay=LATENCY_SECONDS)

    with FakeLlmServer(reply_slowly) as server, TemporaryDirectory() as directory:
        scenario = f'steps = {step_count}\n[[agents]]\npersona = "panic-seller"\ncount = 8\n'
        Path(directory, "market.toml").write_text(scenario)
        command = [sys.executable, "-m", "herdlab", "sweep", "market.toml", "--seeds", "8"]
        command += ["--model", "openai/stand-in", "--api-base", server.get_address()]
        command += ["--set", f"llm.requests_per_minute={rate}"] if rate else []
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        start, cpu_start = time.monotonic(), os.times()
        subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
        seconds, cpu_seconds = time.monotonic() - start, sum(os.times()[2:4]) - sum(cpu_start[2:4])
    times = np.array([request.time for request in server.requests])
    peak_count = (np.searchsorted(times, times + 60) - np.arange(len(times))).max()
    print(
        f"{checkout}: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU); {len(times):,} requests in "
        f"{times[-1] - times[0]:.1f} s, at most {peak_count:,} in a minute and "
        f"{server.peak_in_flight} at once"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="*", type=Path)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--requests-per-minute", type=float)
    arguments = parser.parse_args()
    for path in [ROOT, *arguments.checkouts]:
        time_sweep(path, arguments.steps, arguments.requests_per_minute)
