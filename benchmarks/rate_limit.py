"""The share of a provider's rate limit that a run uses, against a fake server in real time.

The limit is a token bucket. The share is the least possible time from the first admitted request
to the last, divided by the measured time.
"""

import math
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import herdlab

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from helpers.fake_llm_server import FakeLlmServer, Reply, format_decision
from helpers.rate_limits import TokenBucket

LATENCY = 0.2
PERSONAS = ("momentum-chaser", "crowd-follower", "careful-analyst")
GROUP_SIZE = 40
# Requests per minute, bucket capacity and steps.
CASES = ((60, 10, 1), (600, 10, 3))


def measure_run(requests_per_minute, capacity, steps, has_retry_after):
    """Return the share of the allowed rate, the number of rejections and of failed calls."""
    bucket, admission_times = TokenBucket(requests_per_minute / 60, capacity), []

    def respond(request):
        if request.number == 0:
            return "yes"  # The preflight call, which start-up separates from the others.
        if delay := bucket.admit_request(time.monotonic()):
            headers = {"Retry-After": str(math.ceil(delay))} if has_retry_after else {}
            return Reply("Rate limit reached", status=429, headers=headers)
        admission_times.append(time.monotonic())
        return Reply(format_decision(), delay=LATENCY)

    with FakeLlmServer(respond) as server, TemporaryDirectory() as directory:
        scenario = {
            "steps": steps,
            "llm": {"model": "openai/gpt-6-luna", "api_base": server.get_address()},
            "agents": [{"persona": persona, "count": GROUP_SIZE} for persona in PERSONAS],
        }
        run = herdlab.run(scenario, f"{directory}/run.db", budget=1)
    seconds = admission_times[-1] - admission_times[0]
    share = bucket.compute_min_seconds(len(admission_times)) / seconds
    return share, len(server.requests) - len(admission_times) - 1, run.llm_failures


def main():
    for rate, capacity, steps in CASES:
        for has_retry_after in (False, True):
            share, rejections, failures = measure_run(rate, capacity, steps, has_retry_after)
            print(
                f"{rate} requests a minute, capacity {capacity}, Retry-After {has_retry_after}: "
                f"{share:.0%} of the rate, {rejections} rejections, {failures} failed calls",
                flush=True,
            )


if __name__ == "__main__":
    main()
