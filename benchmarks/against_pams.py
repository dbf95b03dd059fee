"""The market against PAMS, per order. herdlab writes its whole log, and PAMS logs nothing.

PAMS gets its best number of orders a step, and its set-up is not counted; herdlab's is.
"""

import contextlib
import io
import random
import tempfile
import time
import warnings
from pathlib import Path

from inputs import build_mixed_market
from pams.runners import SequentialRunner
from timing import Ratio

import herdlab

ORDERS = 300_000
PAMS_ORDERS = 5_000
ROUNDS = 3

warnings.filterwarnings("ignore", "order price does not accord to the tick size")


def measure_herdlab_rate(scenario, directory):
    start = time.perf_counter()
    run = herdlab.run(scenario, Path(directory, "run.db"), overwrite=True)
    seconds = time.perf_counter() - start
    return run.query("SELECT count(*) FROM order_rows").iat[0, 0] / seconds


def measure_pams_rate(traders, orders_per_step, window):
    agents = {
        "class": "FCNAgent",
        "numAgents": traders,
        "markets": ["Market"],
        "assetVolume": 50,
        "cashAmount": 10_000,
        "fundamentalWeight": {"expon": [1.0]},
        "chartWeight": {"expon": [0.0]},
        "noiseWeight": {"expon": [1.0]},
        "noiseScale": 0.001,
        "timeWindowSize": window,
        "orderMargin": [0.0, 0.1],
    }
    session = {
        "sessionName": 0,
        "iterationSteps": PAMS_ORDERS // orders_per_step,
        "withOrderPlacement": True,
        "withOrderExecution": True,
        "withPrint": False,
        "maxNormalOrders": orders_per_step,
    }
    settings = {
        "simulation": {"markets": ["Market"], "agents": ["Agents"], "sessions": [session]},
        "Market": {"class": "Market", "tickSize": 0.01, "marketPrice": 300.0},
        "Agents": agents,
    }
    runner = SequentialRunner(settings=settings, prng=random.Random(1))
    runner._setup()
    with contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        runner._run()
        seconds = time.perf_counter() - start
    return runner.simulator.markets[0]._next_order_id / seconds


def iter_ratios():
    # Order lifetimes: those of PAMS's own sample, and ones that keep its book nearly empty.
    books = {"PAMS": [100, 200], "PAMS, book nearly empty": [2, 4]}
    with tempfile.TemporaryDirectory() as directory:
        measure_herdlab_rate(build_mixed_market(100, 10), directory)
        for traders in (100, 1_000):
            our_rate, peer_rates = 0, dict.fromkeys(books, 0)
            for _ in range(ROUNDS):
                our_rate = max(
                    our_rate,
                    measure_herdlab_rate(build_mixed_market(traders, ORDERS // traders), directory),
                )
                for peer, window in books.items():
                    rates = (measure_pams_rate(traders, batch, window) for batch in (1, 3, 10, 30))
                    peer_rates[peer] = max(peer_rates[peer], *rates)
            for peer, rate in peer_rates.items():
                yield Ratio(
                    f"100,000 orders, {traders:,} traders", peer, 1e5 / our_rate, 1e5 / rate
                )
