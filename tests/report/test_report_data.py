"""The data behind the page, against the simulator and the input file as oracles."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers.report_inputs import LEADER, START_TIME, run_feed_market

import herdlab
from herdlab.report import builder, trader_texts
from herdlab.report.data import Stop
from herdlab.report.events import list_knots, read_changes
from herdlab.storage import codes
from herdlab.storage.auction_queries import iter_auctions
from herdlab.storage.reader import RunReader
from herdlab.storage.writer import RunWriter
from herdlab.tables.tape import read_tape
from herdlab.tables.trade_log import format_exact_amount


@pytest.mark.parametrize("seed", range(4))
def test_changed_value_equals_what_trader_saw(tmp_path, seed):
    class LevelRecorder(herdlab.Trader):
        level: float = 0.0

        def decide(self, view):
            self.record(level=self.level)

    rng, key = np.random.default_rng(seed), "agents.level-recorder.level"
    events = [
        {"at": at, "set": {key: rng.normal()}}
        | ({"until": at + int(rng.integers(1, 25))} if rng.random() < 0.7 else {})
        for at in sorted(rng.integers(0, 40, 6).tolist())
    ]
    agents = [{"archetype": "level-recorder", "count": 2, "level": {"uniform": [1, 5]}}]
    run = herdlab.run({"steps": 70, "agents": agents, "events": events}, tmp_path / "run.db")
    with RunReader(run.path) as reader:
        changes, traders = read_changes(reader, 70)[key], reader.traders
    for trader in traders:
        knots = list_knots(changes, json.loads(trader.parameters)["level"], 69)
        values = np.interp(range(70), *zip(*sorted(knots.items()), strict=True))
        expected = run.records.loc[run.records["trader"] == trader.name, "value"]
        assert values == pytest.approx(expected.tolist())


@pytest.mark.parametrize("seed", range(3))
def test_auction_curves_reproduce_traded_volume(tmp_path, seed):
    class ReportBidder(herdlab.Trader):
        def decide(self, view):
            market, random = view.market, self.random
            submit, size = random.choice([market.buy, market.sell]), random.randint(1, 9)
            if random.random() < 0.15:
                yield market.cancel()
            if random.random() < 0.2:
                yield submit(size)
            else:
                limit = round(100 + random.gauss(0, 3))
                yield submit(size, limit=limit, lifetime=random.randint(1, 4))

    agents = [{"archetype": "report-bidder", "count": 8}]
    scenario = {"steps": 40, "market": {"mechanism": "call"}, "agents": agents}
    run = herdlab.run(scenario, tmp_path / "run.db", seed=seed)
    with RunReader(run.path) as reader:
        prices = reader.query_integers("SELECT price, volume FROM price_rows").tolist()
        auctions = list(iter_auctions(reader, 40))
    assert sum(volume > 0 for _, volume in prices) > 20
    for (price, volume), levels in zip(prices, auctions, strict=True):
        quantities = {codes.BUY: 0, codes.SELL: 0}
        for (_, side, limit), quantity in levels.items():
            quantities[side] += quantity * (not limit or side * (limit - price) >= 0)
        assert min(quantities.values()) == volume


@pytest.mark.parametrize(
    ("size", "cells", "expected"),
    [
        (1e27 + 1, ["0", "-1000000000000000000000000001"], "1000000000000000000000000001"),
        (1234.5, ["(1.234,50)"], "1234.50"),
        (1234.5, ["$1,234.5"], "1234.5"),
        (3200.0, ["3.2K"], "3200"),
        (1.5e21, ["1.5e21"], "1500000000000000000000"),
    ],
)
def test_amount_keeps_digits_of_its_cell(size, cells, expected):
    assert format_exact_amount(size, cells) == expected


def test_trade_log_has_both_parties_in_time_order():
    rows = {"step": [2, 1, 2], "buyer": [*"aba"], "seller": [*"bcc"], "quantity": [1.5, 20, 3]}
    trades = read_tape(pd.DataFrame(rows)).trades.select("bc", 100)
    assert trades[["time", "trader", "side", "amount"]].values.tolist() == [
        [1, "b", 1, "20"],
        [1, "c", -1, "20"],
        [2, "b", -1, "1.5"],
        [2, "c", -1, "3"],
    ]


def test_large_tape_lists_whole_traders_leaders_first(swap_report, monkeypatch):
    (data,) = swap_report._reports
    counts = data.trades["trader"].value_counts()
    monkeypatch.setattr(builder, "MAX_TRADES", 1000)
    sampled = builder.rebuild_report_data(data.result).trades["trader"].value_counts()
    assert 500 < sampled.sum() <= 1000 and data.result.traders.index(LEADER) in sampled
    assert sampled.to_dict().items() <= counts.to_dict().items()


def test_long_feed_and_records_keep_evenly_spaced_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(trader_texts, "MAX_MESSAGES", 4)
    monkeypatch.setattr(trader_texts, "MAX_RECORDS", 8)
    with RunReader(run_feed_market(tmp_path / "run.db").path) as reader:
        feed = trader_texts.Feed.read(reader, 20, with_posts=True)
        records = trader_texts.Records.read(reader, 20, with_text=True)
    assert [message[:2] for message in feed.messages] == [(0, 0), (5, -1), (6, 0), (12, 0), (18, 0)]
    assert set(feed.reads[:, 0]) == set(records.table["step"]) == {0, 6, 12, 18}


def test_format_1_signal_reads_as_interrupted(tmp_path):
    run = herdlab.run({"steps": 2, "agents": [{"archetype": "noise"}]}, tmp_path / "run.db")
    with RunWriter(run.path) as writer:
        writer.reopen()
        writer.write_metadata(status="stopped", stop_reason="_Signalled")
    with RunReader(run.path) as reader:
        assert Stop.read(reader) == ("Interrupted", "", "herdlab resume run.db")


def test_tape_figure_has_clock_axis(swap_report):
    axes = swap_report.figure().axes[-1]
    labels = [label.get_text() for label in axes.get_xticklabels()]
    times = START_TIME + pd.to_timedelta(axes.get_xticks(), "min")
    assert labels[1:] and labels == list(times.strftime("%H:%M:%S\n%Y-%m-%d"))
