"""A sweep's database. Each result is committed on arrival, so that the sweep can be resumed."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from inspect import getsource
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import uuid4

from herdlab.core.errors import InputError, describe_machine_error
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Message, Option
from herdlab.core.output_files import check_output, lock_output, replace_on_success
from herdlab.storage.connection import build_sqlite_uri, check_integrity
from herdlab.sweeps.grid import Point
from herdlab.sweeps.job import JobResult, MeasureFunction, RunOptions
from herdlab.sweeps.metrics import ANALYSIS_VERSION, HERD_MEASURES, Measures, is_builtin_measure
from herdlab.sweeps.stored_errors import encode_message

APPLICATION_ID = int.from_bytes(b"HRDS", "big")
FORMAT_VERSION = 1
DATABASE_NAME = "sweep.db"

_SCHEMA = f"""
BEGIN;
CREATE TABLE sweep (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE points (point TEXT PRIMARY KEY, position INTEGER NOT NULL, varied TEXT NOT NULL);
CREATE TABLE runs (
    point TEXT, seed INTEGER, digest TEXT, error TEXT, measures TEXT, cost REAL, tokens INTEGER,
    PRIMARY KEY (point, seed)
) WITHOUT ROWID;
CREATE TABLE unsettled (point TEXT, seed INTEGER, cost REAL, tokens INTEGER);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

# Optional, so that the format is unchanged: a reader treats an absent table as empty.
_DETAILS_SCHEMA = """
CREATE TABLE IF NOT EXISTS details (
    kind TEXT, point TEXT, seed INTEGER, value TEXT, PRIMARY KEY (kind, point, seed)
)
"""
ERROR_PARTS, SERIES, STALE = ("error", "series", "stale")
"""The kinds of detail. A stale run is finished, but lacks measures that are now requested."""


class RunKey(NamedTuple):
    point: str
    seed: int


class StoredRun(NamedTuple):
    digest: str
    measures: Measures
    tokens: int


@contextmanager
def open_database(directory: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Open the sweep database in `directory`, and translate SQLite and JSON errors."""
    path = directory / DATABASE_NAME
    # A reader needs write access too, to roll back the transaction of a killed sweep.
    uri = build_sqlite_uri(path.resolve(), "mode=rwc" if create else "mode=rw")
    try:
        with closing(sqlite3.connect(uri, uri=True)) as db:
            if create and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
                db.executescript(_SCHEMA)
            _check_format(db, path)
            yield db
    except sqlite3.ProgrammingError:
        raise
    except (sqlite3.Error, json.JSONDecodeError) as error:
        if cause := describe_machine_error(error):
            cause.context = (f"{path} could not be used",)
            raise cause from error
        hint = "obtain a new copy, or use another directory"
        raise InputError(f"{path} is damaged ({to_single_line(error, 120)})", hint=hint) from None


def _check_format(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError(f"{path} is not a sweep database", hint="choose another directory")
    if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
        raise InputError(f"{path.parent} was created by a later herdlab", hint="upgrade herdlab")
    if db.execute("SELECT 1 FROM sqlite_master WHERE type IN ('view', 'trigger')").fetchall():
        raise sqlite3.DatabaseError("it contains a view or a trigger")
    check_integrity(db, path)


def read_details(db: sqlite3.Connection, kind: str) -> dict[RunKey, str]:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'details'").fetchall():
        return {}
    rows = db.execute("SELECT point, seed, value FROM details WHERE kind = ?", [kind])
    return {RunKey(point, seed): value for point, seed, value in rows}


class SweepStore:
    """The exclusive writer of a sweep's directory."""

    def __init__(self, directory: Path) -> None:
        self.directory, path = directory, directory / DATABASE_NAME
        # Hidden files are ignored, since a sweep that was killed at startup leaves its lock file.
        if not path.exists() and any(directory.glob("[!.]*")):
            raise InputError(f"{directory} contains other files", hint="use a new directory")
        check_output(path, overwrite=True)
        with ExitStack() as stack:
            stack.enter_context(lock_output(path))
            self._db = stack.enter_context(open_database(directory, create=True))
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute(_DETAILS_SCHEMA)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._stack.__exit__(*exc_info)

    def read_metadata(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in self._db.execute("SELECT * FROM sweep")}

    def save_plan(self, name: str, grid: dict[str, Point], seeds: range) -> None:
        """Store the grid. A sweep's must include every stored result; an explanation's need not."""
        kind = "explanation" if any(point.fork for point in grid.values()) else "sweep"
        stored = self.read_metadata()
        keys = self._db.execute("SELECT point, seed FROM runs WHERE error IS NULL OR tokens")
        for point, seed in keys:
            is_planned = kind == "explanation" or (point in grid and seed in seeds)
            if not (is_planned and stored.get("kind", "sweep") == kind):
                raise InputError(
                    f"{self.directory} holds another sweep, with other settings, code or seeds",
                    hint=Message("choose another ", Option("out"), ", or remove it"),
                )
        metadata = {"name": name, "seeds": len(seeds), "kind": kind}
        rows = [(key, i, json.dumps(point.values)) for i, (key, point) in enumerate(grid.items())]
        with self._db as db:
            db.execute("DELETE FROM runs WHERE error IS NOT NULL AND NOT tokens")
            db.execute("DELETE FROM points")
            db.executemany("INSERT INTO points VALUES (?, ?, ?)", rows)
            self._write_metadata(metadata | {"id": stored.get("id") or uuid4().hex})

    def save_measuring(self, options: RunOptions, has_measure_changed: bool) -> None:
        """Store what is measured, drop the values that it invalidates, and mark runs as stale."""
        stored, measure_hash = self.read_metadata(), _hash_source(options.measure)
        had_analysis, had_measure = stored.get("measuring", (False, False))
        keeps_custom = had_measure and not has_measure_changed and options.measure is not None
        keeps_custom &= stored.get("measure_hash", measure_hash) == measure_hash
        keeps_herd = had_analysis and options.analyze
        keeps_herd &= stored.get("analysis_version") == ANALYSIS_VERSION
        is_stale = (
            (options.measure is not None and not keeps_custom)
            or (options.analyze and not keeps_herd)
            or (options.measures_market and not stored.get("measures_market", True))
        )

        def is_valid(name: str) -> bool:
            return bool(
                keeps_herd if name in HERD_MEASURES else is_builtin_measure(name) or keeps_custom
            )

        with self._db as db:
            if is_stale or (had_analysis and not keeps_herd) or (had_measure and not keeps_custom):
                for key in self.read_finished_keys():
                    measures = self.read_run(key).measures
                    text = json.dumps({k: v for k, v in measures.items() if is_valid(k)})
                    sql = "UPDATE runs SET measures = ? WHERE point = ? AND seed = ?"
                    db.execute(sql, (text, *key))
                    if is_stale:
                        db.execute("REPLACE INTO details VALUES (?, ?, ?, '')", (STALE, *key))
            self._write_metadata(
                {
                    "measuring": [options.analyze, options.measure is not None],
                    "measures_market": options.measures_market,
                    "measure_hash": measure_hash,
                    "analysis_version": ANALYSIS_VERSION,
                }
            )

    def read_finished_keys(self) -> set[RunKey]:
        rows = self._db.execute("SELECT point, seed FROM runs WHERE error IS NULL")
        return set(map(RunKey._make, rows))

    def read_stale_keys(self) -> set[RunKey]:
        return set(read_details(self._db, STALE))

    def read_run(self, key: RunKey) -> StoredRun:
        sql = "SELECT digest, measures, tokens FROM runs WHERE point = ? AND seed = ?"
        digest, measures, tokens = self._db.execute(sql, key).fetchone()
        return StoredRun(digest, json.loads(measures), tokens)

    def get_run_path(self, key: RunKey) -> Path:
        return self.directory / "runs" / f"{key.point}-{key.seed}.db"

    def save_result(self, key: RunKey, result: JobResult, release_reservation: bool = True) -> None:
        if result.file is not None:
            with replace_on_success(self.get_run_path(key)) as temp_path:
                temp_path.write_bytes(result.file)
        measures = json.dumps(result.measures)
        row = (
            *key,
            result.digest,
            result.error and str(result.error),
            measures,
            result.cost,
            result.tokens,
        )
        with self._db as db:
            db.execute("REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            self._write_detail(ERROR_PARTS, key, result.error and encode_message(result.error))
            self._write_detail(SERIES, key, json.dumps(result.series) if result.series else None)
            self._write_detail(STALE, key, None)
            if release_reservation:
                latest = "SELECT max(rowid) FROM unsettled WHERE point = ? AND seed = ?"
                db.execute(f"DELETE FROM unsettled WHERE rowid = ({latest})", key)

    def reserve_budget(self, key: RunKey, cost: float, tokens: int) -> None:
        """Count a remote run's entire budget as spent until its result arrives."""
        with self._db as db:
            db.execute("INSERT INTO unsettled VALUES (?, ?, ?, ?)", (*key, cost, tokens))

    def read_total_spending(self) -> tuple[float, int]:
        rows = "SELECT cost, tokens FROM runs UNION ALL SELECT cost, tokens FROM unsettled"
        sql = f"SELECT total(cost), total(tokens) FROM ({rows})"
        cost, tokens = self._db.execute(sql).fetchone()
        return cost, int(tokens)

    def _write_metadata(self, metadata: dict[str, Any]) -> None:
        rows = [(key, json.dumps(value)) for key, value in metadata.items()]
        self._db.executemany("REPLACE INTO sweep VALUES (?, ?)", rows)

    def _write_detail(self, kind: str, key: RunKey, value: str | None) -> None:
        if value is None:
            sql = "DELETE FROM details WHERE kind = ? AND point = ? AND seed = ?"
            self._db.execute(sql, (kind, *key))
        else:
            self._db.execute("REPLACE INTO details VALUES (?, ?, ?, ?)", (kind, *key, value))


def _hash_source(function: MeasureFunction | None) -> str | None:
    """Hash the source text of `function`, if it has any."""
    try:
        return sha256(getsource(function).encode()).hexdigest() if function else None
    except (OSError, TypeError):
        return None
