import lzma
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath
from random import Random

import pytest
from helpers.scenarios import build_full_scenario
from pytest import approx

import herdlab
from herdlab.storage.connection import DamagedRunFileError, build_sqlite_uri
from herdlab.storage.profits import compute_trader_profits
from herdlab.storage.reader import RunReader
from herdlab.storage.writer import RunWriter


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return herdlab.run(build_full_scenario(), tmp_path_factory.mktemp("a directory é?#") / "run.db")


def test_finished_run_has_no_sidecar_files(run):
    assert list(run.path.parent.iterdir()) == [run.path]


def test_fills_view_sums_to_positions_view(run):
    with closing(sqlite3.connect(run)) as db:
        (bought,) = db.execute(
            "SELECT sum(quantity * iif(side = 'buy', 1, -1) * iif(taker = 'maker-0', 1, -1)) "
            "FROM fills WHERE asset = 'A' AND 'maker-0' IN (taker, maker)"
        ).fetchone()
        (position,) = db.execute(
            "SELECT position FROM positions WHERE step = 59 AND trader = 'maker-0' AND asset = 'A'"
        ).fetchone()
        statuses = db.execute(
            "SELECT DISTINCT status FROM actions WHERE trader = 'fundamentalist-0'"
        )
        assert {status for (status,) in statuses} == {"decided", "not asked"}
    assert position == approx(1_000 + bought)
    assert len(run.actions) == 60 * len(run.traders) * 2


def test_existing_file_is_kept_without_overwrite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calm.db").write_text("precious")
    with pytest.raises(herdlab.InputError, match="exists"):
        herdlab.run("calm", "calm.db", steps=1)
    assert herdlab.run("calm", steps=1).path.name == "calm-2.db"
    with pytest.raises(herdlab.InputError, match="coupling"):
        herdlab.run("calm", "calm.db", set={"agents.herder.coupling": "x"}, overwrite=True)
    assert Path("calm.db").read_text() == "precious"
    assert herdlab.run("calm", "calm.db", steps=1, overwrite=True).steps == 1


def test_invalid_query_is_not_reported_as_damage(run):
    with pytest.raises(herdlab.InputError, match="the query failed: no such table: fill;"):
        run.query("SELECT * FROM fill")
    for sql in ("DELETE FROM steps", "SELECT ?", "SELECT json('{')"):
        with pytest.raises(herdlab.InputError, match="the query failed"):
            run.query(sql)


def test_second_writer_is_refused(run):
    with RunWriter(run.path), pytest.raises(herdlab.InputError, match="another command"):
        RunWriter(run.path)


def test_reader_sees_complete_steps_of_running_run(tmp_path, monkeypatch):
    monkeypatch.setattr("herdlab.storage.writer.COMMIT_SECONDS", -1)
    observed = []

    def record_counts(task, done, total):
        with RunReader(tmp_path / "run.db") as reader:
            observed.append(
                (reader.step_count, next(reader.query_rows("SELECT count(*) FROM prices"))[0])
            )

    herdlab.run(build_full_scenario(), tmp_path / "run.db", steps=3, progress=record_counts)
    assert observed == [(0, 0), (1, 2), (2, 4), (3, 6)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("PRAGMA user_version = 99", "upgrade herdlab"),
        ("PRAGMA application_id = 0", "not a herdlab run file"),
        ("DROP VIEW prices", "view prices is missing"),
        ("CREATE TRIGGER t AFTER INSERT ON steps BEGIN SELECT 1; END", "trigger t"),
        ("DELETE FROM run", "damaged"),
        ("UPDATE order_rows SET asset = 50", "damaged|diverged"),
        ("UPDATE traders SET holdings = 'x'", "damaged"),
        ("UPDATE assets SET pool_units = 0", "damaged"),
        ("UPDATE fill_rows SET step = 9e18", "diverged"),
    ],
)
def test_foreign_newer_or_damaged_file_is_refused(run, tmp_path, sql, message):
    file = copy_with_change(run, tmp_path, sql)
    with pytest.raises(herdlab.HerdlabError, match=message):
        herdlab.replay(file, from_orders=True)


def test_random_corruption_is_refused_or_harmless(run, tmp_path):
    original, rng = run.path.read_bytes(), Random(1)
    refused_count = 0
    for trial in range(60):
        damaged = bytearray(original[: rng.randrange(len(original))] if trial < 6 else original)
        for _ in range(8):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        (tmp_path / "damaged.db").write_bytes(damaged)
        try:
            assert (
                herdlab.replay(tmp_path / "damaged.db", from_orders=trial % 2 == 0).digest
                == run.digest
            )
        except herdlab.HerdlabError:
            refused_count += 1
    assert refused_count > 30


def test_compressed_file_opens_and_truncated_one_is_refused(run, tmp_path):
    compressed = lzma.compress(run.path.read_bytes(), preset=0)
    (tmp_path / "run.db.xz").write_bytes(compressed)
    assert herdlab.replay(tmp_path / "run.db.xz").digest == run.digest
    (tmp_path / "run.db.xz").write_bytes(compressed[:500])
    with pytest.raises(herdlab.InputError, match="damaged"):
        herdlab.replay(tmp_path / "run.db.xz")


def copy_with_change(run, directory, sql):
    path = shutil.copy(run.path, directory / "changed.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(sql)
    return path


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE action_rows SET cash = 'x' WHERE step = 3",
        "UPDATE action_rows SET cash = 0.5 WHERE step = 3",
        "UPDATE action_rows SET status = 9 WHERE step = 3",
        "UPDATE order_rows SET trader = -2",
        "UPDATE order_rows SET step = NULL",
        "UPDATE fill_rows SET fee = x'ff'",
        "UPDATE price_rows SET price = NULL WHERE step = 3",
        "DELETE FROM price_rows WHERE step = 3",
        "UPDATE event_rows SET trader = 1000",
        "UPDATE event_rows SET detail = NULL",
        "UPDATE traders SET holdings = '[1]'",
        "UPDATE traders SET parameters = '[]'",
        "UPDATE traders SET name = CAST(x'ff' AS TEXT)",
        "DELETE FROM traders WHERE id = 1",
        "DELETE FROM assets",
        "DELETE FROM action_rows WHERE step = 59 AND trader = 0",
        "UPDATE run SET value = '{' WHERE key = 'status'",
        "UPDATE run SET value = '1' WHERE key = 'status'",
    ],
)
def test_invalid_stored_value_raises_damage_error(run, tmp_path, sql):
    def read_everything(path):
        with RunReader(path) as reader:
            list(reader.iter_steps())
            reader.read_closes()
            reader.read_metadata("status", str)
            compute_trader_profits(reader, reader.step_count)

    read_everything(run.path)
    with pytest.raises(DamagedRunFileError):
        read_everything(copy_with_change(run, tmp_path, sql))


@pytest.mark.parametrize("sql", ["SELECT typo FROM steps", "SELECT ?"])
def test_invalid_sql_in_our_code_propagates(run, sql):
    with RunReader(run.path) as reader, pytest.raises(sqlite3.Error):
        list(reader.query_rows(sql))


def raise_type_error(*_, **__):
    raise TypeError("a programming error")


@pytest.mark.parametrize(
    ("target", "read"),
    [
        (
            "herdlab.market.exchange.Exchange.execute_step",
            lambda p: herdlab.replay(p, from_orders=True),
        ),
        ("herdlab.diagnostics.run_prices.compute_participation", herdlab.diagnose),
        ("herdlab.storage.arrow_export._split_column", lambda p: herdlab.export(p, "prices.csv")),
    ],
)
def test_type_error_in_our_code_propagates(run, tmp_path, monkeypatch, target, read):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(target, raise_type_error)
    with pytest.raises(TypeError, match="a programming error"):
        read(run.path)


def test_type_error_in_plugin_is_not_reported_as_damage(tmp_path):
    class Configurable(herdlab.Trader):
        def decide(self, view):
            return []

    scenario = {"steps": 2, "agents": [{"archetype": Configurable}]}
    path = herdlab.run(scenario, tmp_path / "run.db").path
    Configurable.configure = raise_type_error
    with pytest.raises((TypeError, herdlab.HerdlabError), match="a programming error") as caught:
        herdlab.replay(path)
    assert not isinstance(caught.value, DamagedRunFileError)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r"\\server\share\a b.db", "file:////server/share/a%20b.db?mode=ro"),
        (r"C:\runs\#1?.db", "file:///C:/runs/%231%3F.db?mode=ro"),
    ],
)
def test_windows_path_gives_uri_with_empty_authority(path, expected):
    assert build_sqlite_uri(PureWindowsPath(path), "mode=ro") == expected


def test_sqlite_opens_uri_of_unc_form(run):
    """POSIX reads `//tmp/x` as `/tmp/x`, so SQLite's URI parser can be tested here."""
    uri = build_sqlite_uri(PureWindowsPath(f"/{run.path}"), "mode=ro")
    assert uri.startswith("file:////")
    with closing(sqlite3.connect(uri, uri=True)) as db:
        assert db.execute("SELECT count(*) FROM steps").fetchone() == (60,)
