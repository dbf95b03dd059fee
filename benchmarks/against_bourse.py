"""The market against bourse, whose book is in Rust: 1,000 traders, each acting once per step.

`RandomQuoter` does what bourse's `RandomAgent` does. herdlab also keeps a ledger, checks every
order against it, and builds each step's rows and digest. Times are CPU seconds, with set-up.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import bourse
from bourse.step_sim.agents import NumpyRandomAgents, RandomAgent
from inputs import build_mixed_market
from timing import Ratio, time_alternately

import herdlab

TRADER_COUNT, STEP_COUNT = 1_000, 100
TICKS, VOLUMES, TICK_SIZE = (10, 100), (20, 50), 2


class RandomQuoter(herdlab.Trader):
    """Cancels its order if that is open, and otherwise sends a random limit order."""

    def decide(self, view):
        market, random = view.market, self.random
        if self.open_orders:
            return market.cancel()
        create_order = market.buy if random.random() < 0.5 else market.sell
        return create_order(random.randrange(*VOLUMES), limit=TICK_SIZE * random.randrange(*TICKS))


QUOTERS = {
    "steps": STEP_COUNT,
    "market": {"mechanism": "book"},
    "agents": [{"archetype": RandomQuoter, "count": TRADER_COUNT, "cash": 1e8, "holdings": 1e6}],
}


def run_herdlab(scenario, out=None):
    herdlab.MarketModel(scenario, out=out, overwrite=True).run_model()


def run_python_agents():
    agents = [RandomAgent(i, 1.0, TICKS, VOLUMES, TICK_SIZE) for i in range(TRADER_COUNT)]
    environment = bourse.core.StepEnv(1, 0, TICK_SIZE, 100_000)
    bourse.step_sim.run(environment, agents, STEP_COUNT, 1, show_progress=False)


def run_numpy_agents():
    agents = [NumpyRandomAgents(TRADER_COUNT, TICKS, VOLUMES, TICK_SIZE)]
    environment = bourse.core.StepEnvNumpy(1, 0, TICK_SIZE, 100_000)
    bourse.step_sim.run(environment, agents, STEP_COUNT, 1, show_progress=False, use_numpy=True)


def iter_ratios():
    with tempfile.TemporaryDirectory() as directory:
        mixed = build_mixed_market(TRADER_COUNT, STEP_COUNT)
        ours = {
            "random quotes, in memory": partial(run_herdlab, QUOTERS),
            "random quotes, to a file": partial(run_herdlab, QUOTERS, Path(directory, "run.db")),
            "mixed traders, in memory": partial(run_herdlab, mixed),
        }
        functions = [*ours.values(), run_python_agents, run_numpy_agents]
        (*our_times, python_time, numpy_time), _ = time_alternately(
            functions, clock=time.process_time
        )
    tasks = [f"{TRADER_COUNT * STEP_COUNT:,} actions, {label}" for label in ours]
    for task, seconds in zip(tasks, our_times, strict=True):
        yield Ratio(task, "bourse, Python agents", seconds, python_time)
    yield Ratio(tasks[0], "bourse, NumPy agents", our_times[0], numpy_time)
