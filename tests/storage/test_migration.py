"""Files of format 1, which the fixtures are, open unchanged and migrate when they are resumed."""

import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import herdlab
from herdlab.storage.connection import DamagedRunFileError
from herdlab.storage.reader import RunReader
from herdlab.storage.writer import RunWriter

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
FORMAT_1_VIEWS = ("actions", "positions", "orders", "fills", "prices", "events", "llm_attempts")


def extract_fixture(name, directory, script=""):
    path = directory / f"{name}.db"
    path.write_bytes(lzma.decompress((FIXTURE_DIRECTORY / f"{name}.db.xz").read_bytes()))
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    return path


def query_directly(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def test_reading_leaves_file_unchanged(tmp_path):
    path = extract_fixture("format-1", tmp_path)
    content = path.read_bytes()
    run = herdlab.replay(path)
    assert run.records.empty and run.cash_flows.empty and run.post_reads.empty
    assert (run.prices.traded == (run.prices.volume > 0)).all()
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["format-1", "budget-stop-1"])
def test_migration_keeps_every_row(tmp_path, name):
    path = extract_fixture(name, tmp_path)
    with RunReader(path) as reader:
        for view in FORMAT_1_VIEWS:
            sql = f"SELECT * FROM {view}" + " WHERE kind != 'rules'" * (view == "events")
            for old, new in zip(query_directly(path, sql), reader.query_rows(sql), strict=True):
                assert new[: len(old)] == old
        assert [asset.opening_price for asset in reader.assets] == [
            cash * 10**6 // units
            for cash, units in query_directly(path, "SELECT pool_cash, pool_units FROM assets")
        ]


def test_writer_migrates_in_place_and_keeps_custom_tables_and_views(tmp_path):
    script = """CREATE TABLE Records (note); INSERT INTO Records VALUES ('mine');
        CREATE VIEW cash_flows AS SELECT 7; DROP TABLE _sqlite_migrations"""
    path = extract_fixture("format-1", tmp_path, script)
    expected_digest = herdlab.Run.open(path).digest
    with RunWriter(path) as writer:
        writer.reopen()
    assert query_directly(path, "PRAGMA user_version") == [(2,)]
    assert query_directly(path, "SELECT * FROM records_custom") == [("mine",)]
    assert query_directly(path, "SELECT * FROM cash_flows_custom") == [(7,)]
    assert herdlab.replay(path).digest == expected_digest


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TRIGGER t AFTER INSERT ON _sqlite_migrations BEGIN DELETE FROM steps; END",
        "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('herdlab', 'format_2')",
        "PRAGMA user_version = 0",
        "UPDATE assets SET pool_units = 0",
    ],
)
def test_invalid_format_1_file_is_refused(tmp_path, script):
    with pytest.raises(DamagedRunFileError):
        herdlab.replay(extract_fixture("format-1", tmp_path, script))


def test_stopped_format_1_run_resumes_with_unlimited_credit(tmp_path):
    # Release 0.1.0 gave this digest for the unbroken run, whose loans exceed the default limit.
    expected_digest = "0d084be2838709bac620cb3db0fb9e4b"
    path = extract_fixture("margin-stop-1", tmp_path)
    assert herdlab.resume(path).digest == expected_digest
    with RunReader(path) as reader:
        scenario = reader.read_metadata("scenario")
    assert scenario["market"].pop("credit_limit") == "unlimited"
    assert herdlab.replay(path, from_orders=True).digest == expected_digest
    assert herdlab.run(scenario, tmp_path / "new.db").digest != expected_digest
