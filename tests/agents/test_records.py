"""`Trader.record`, and the log of who read which post."""

import sqlite3
from contextlib import closing
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import herdlab
from herdlab.runner.divergence import DivergenceError
from herdlab.simulation.decisions import ArchetypeError


class RecordingTrader(herdlab.Trader):
    values: ClassVar[dict] = {}

    def decide(self, view):
        self.record(**self.values)


class PostingTrader(herdlab.Trader):
    sample_size: int = 0

    def decide(self, view):
        posts = self.sample_posts(self.sample_size) if self.sample_size else self.posts + self.posts
        for post in set(posts):
            self.record(**{post.trader: post.text})
        self.post(f"{self.name} at {view.step}")


@pytest.fixture
def run_recorder(tmp_path, monkeypatch):
    def run(**values):
        monkeypatch.setattr(RecordingTrader, "values", values)
        scenario = {"steps": 2, "agents": [{"archetype": "recording-trader", "count": 2}]}
        return herdlab.run(scenario, tmp_path / "run.db")

    return run


def test_numbers_are_stored_replayed_and_exported_exactly(run_recorder, tmp_path):
    run = run_recorder(forecast=np.float64(1 / 3), count=np.int32(4), flag=True, missing=np.nan)
    assert list(run.records.columns) == ["step", "trader", "name", "value"]
    assert run.records.step.tolist() == [0] * 8 + [1] * 8
    np.testing.assert_array_equal(run.records.value, [1 / 3, 4, 1, np.nan] * 4)
    assert herdlab.replay(run).level == "full"
    assert herdlab.replay(run, from_orders=True).digest == run.digest
    herdlab.export(run, tmp_path / "records.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "records.parquet"), run.records)


def test_text_stays_text_beside_numbers(run_recorder, tmp_path):
    run = run_recorder(code="007", level=0.1, self="\ud800")
    assert run.records.value.tolist()[:3] == ["007", 0.1, "?"]
    assert herdlab.replay(run).level == "full"
    herdlab.export(run, tmp_path / "records.parquet")
    assert pd.read_parquet(tmp_path / "records.parquet").value.tolist()[:3] == ["007", "0.1", "?"]


@pytest.mark.parametrize("values", [{"a": [1]}, {"a": "x" * 100_001}, {"": 1}, {"a\n": 1}])
def test_invalid_record_stops_run(run_recorder, values):
    with pytest.raises(ArchetypeError, match="record"):
        run_recorder(**values)


def test_replay_tolerates_only_rounding_differences(run_recorder):
    run = run_recorder(forecast=14.0)
    RecordingTrader.values = {"forecast": 14.0 + 1e-14}
    assert herdlab.replay(run).level == "full"
    RecordingTrader.values = {"forecast": 14.001}
    with pytest.raises(DivergenceError, match=r"recording-trader-0.*forecast = 14.0"):
        herdlab.replay(run)


def test_parameter_may_be_named_record(tmp_path):
    class RecordHolder(herdlab.Trader):
        record: float

        def decide(self, view):
            return view.market.buy(self.record)

    scenario = {"steps": 1, "agents": [{"archetype": "record-holder", "record": 2}]}
    assert herdlab.run(scenario, tmp_path / "run.db").orders.quantity.tolist() == [2]


@pytest.mark.parametrize(("sample_size", "read_count"), [(0, 3), (2, 2)])
def test_post_reads_are_the_posts_that_traders_received(tmp_path, sample_size, read_count):
    group = {"archetype": "posting-trader", "count": 4, "sample_size": sample_size}
    run = herdlab.run({"steps": 3, "agents": [group]}, tmp_path / "run.db")
    reads = run.post_reads
    assert len(reads) == 2 * 4 * read_count
    assert (reads.post_step == reads.step - 1).all()
    assert set(reads.drop(columns="post_step").itertuples(index=False, name=None)) == set(
        run.records.itertuples(index=False, name=None)
    )
    with closing(sqlite3.connect(run)) as db, db:
        db.execute("DELETE FROM post_read_rows WHERE rowid = 1")
    with pytest.raises(DivergenceError, match="a read of"):
        herdlab.replay(run)
