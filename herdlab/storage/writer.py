"""Appending to a run file. Each step is written atomically."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from herdlab.core.errors import InputError, MachineError, translate_machine_errors
from herdlab.core.messages import Command, Message
from herdlab.core.output_files import is_run_file, lock_output, replace_on_success
from herdlab.storage.connection import get_sidecar_path
from herdlab.storage.rows import AssetRow, StepRows, TraderRow, flatten_rows
from herdlab.storage.schema import migrate_database

# Steps can be re-executed, so they are committed in batches; model replies are not.
COMMIT_SECONDS = 0.05
# The maximum lag of the file behind its write-ahead log, which users forget to copy with it.
CHECKPOINT_SECONDS = 2.0

ROWS_PER_STATEMENT = 64
_COLUMN_COUNTS = {
    "steps": 2,
    "action_rows": 8,
    "fill_rows": 12,
    "price_rows": 11,
    "order_rows": 14,
    "event_rows": 5,
    "cash_flow_rows": 5,
    "record_rows": 4,
    "post_read_rows": 4,
}
"""A pending step holds the cells of these tables, in this order."""


class RunWriter:
    """The only writer of one run file. Thread-safe."""

    def __init__(self, path: Path) -> None:
        """Acquire the file's lock. Call `create` or `reopen` next."""
        self.path = path
        if path.exists() and not is_run_file(path):
            message = f"{path} is not a run file, so no run replaces it"
            raise InputError(message, hint="use another name")
        self._file_lock = ExitStack()
        self._file_lock.enter_context(lock_output(path))
        self._thread_lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._pending_steps: list[tuple[Sequence[Any], ...]] = []
        self._last_commit = self._last_checkpoint = time.monotonic()

    def create(
        self,
        metadata: Mapping[str, Any],
        inputs: Mapping[str, str],
        assets: Sequence[AssetRow],
        traders: Sequence[TraderRow],
    ) -> None:
        """Create the file. It replaces an existing one only after its header is complete."""
        with replace_on_success(self.path) as temp_path:
            with closing(sqlite3.connect(temp_path)) as db:
                db.execute("PRAGMA synchronous = OFF")
                db.execute("PRAGMA journal_mode = MEMORY")
                db.execute("PRAGMA page_size = 8192")
                migrate_database(db)
                with db:
                    _replace_metadata(db, metadata)
                    _insert_rows(db, "inputs", list(inputs.items()))
                    _insert_rows(db, "assets", assets)
                    _insert_rows(db, "traders", traders)
            # SQLite would apply a killed run's journal to the new file.
            for suffix in ("-wal", "-shm", "-journal"):
                get_sidecar_path(self.path, suffix).unlink(missing_ok=True)
        self.reopen()

    def reopen(self) -> None:
        """Resume writing to a file that `RunReader` has accepted, after migrating it."""
        with self._translate_errors():
            self._db = sqlite3.connect(self.path, check_same_thread=False)
            # With a write-ahead log, readers can follow the run and a kill loses no commit.
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            migrate_database(self._db)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit what the block writes, atomically."""
        assert self._db is not None
        with self._thread_lock, self._translate_errors():
            with self._db:
                yield self._db
            if time.monotonic() - self._last_checkpoint > CHECKPOINT_SECONDS:
                # If the checkpoint fails, the rows remain in the write-ahead log.
                with suppress(sqlite3.OperationalError):
                    self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
                self._last_checkpoint = time.monotonic()

    def append_step(self, step: StepRows) -> None:
        """Buffer a step whose digest is computed. Flat lists reduce garbage collection work."""
        tables = step.orders, step.events, step.cash_flows, step.records, step.post_reads
        cells = [rows and flatten_rows(rows) for rows in tables]
        self._pending_steps.append(((step.step, step.digest), *step.cells, *cells))
        if time.monotonic() - self._last_commit > COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        steps = self._pending_steps
        if not steps:
            return
        with self.transaction() as db:
            # An interrupt may have occurred between the last commit and the clearing of the buffer.
            (last_step,) = db.execute("SELECT coalesce(max(step), -1) FROM steps").fetchone()
            steps = [step for step in steps if step[0][0] > last_step]
            for index, (table, column_count) in enumerate(_COLUMN_COUNTS.items()):
                if cells := flatten_rows(step[index] for step in steps):
                    _insert_cells(db, table, column_count, cells)
        self._pending_steps = []
        self._last_commit = time.monotonic()

    def sync(self) -> None:
        """Make every commit so far survive a power failure. Other threads can write meanwhile."""
        # SQLite locks nothing in this file, so closing it releases no lock. Without a write-ahead
        # log, SQLite syncs each commit itself.
        with (
            self._translate_errors(),
            suppress(FileNotFoundError),
            get_sidecar_path(self.path, "-wal").open("r+b", buffering=0) as file,
        ):
            os.fsync(file)

    def write_metadata(self, **metadata: Any) -> None:
        with self.transaction() as db:
            _replace_metadata(db, metadata)

    def close(self) -> None:
        """Commit pending steps and checkpoint the write-ahead log, which leaves a single file."""
        with self._file_lock:
            if self._db is None:
                return
            try:
                self.commit()
                with self._translate_errors():
                    self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                # A reader that is following the run prevents this, and cleans up when it closes.
                with suppress(sqlite3.OperationalError):
                    self._db.execute("PRAGMA busy_timeout = 200")
                    self._db.execute("PRAGMA journal_mode = DELETE")
            finally:
                self._db.close()
                self._db = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_machine_errors(f"{self.path} could not be written"):
                yield
        except MachineError as error:
            error.add_note(Message("then continue with ", Command("resume", str(self.path))))
            raise


def _insert_rows(db: sqlite3.Connection, table: str, rows: Sequence[Sequence[object]]) -> None:
    if rows:
        _insert_cells(db, table, len(rows[0]), flatten_rows(rows))


def _insert_cells(db: sqlite3.Connection, table: str, column_count: int, cells: list[Any]) -> None:
    placeholders, start = f"({','.join('?' * column_count)})", 0
    for row_count in (ROWS_PER_STATEMENT, 1):
        cell_count = row_count * column_count
        end = len(cells) // cell_count * cell_count
        # OR FAIL avoids a statement journal; the transaction is rolled back anyway.
        db.executemany(
            f"INSERT OR FAIL INTO {table} VALUES {','.join([placeholders] * row_count)}",
            (cells[offset : offset + cell_count] for offset in range(start, end, cell_count)),
        )
        start = end


def _replace_metadata(db: sqlite3.Connection, metadata: Mapping[str, Any]) -> None:
    rows = [(key, json.dumps(value)) for key, value in metadata.items()]
    db.executemany("INSERT OR REPLACE INTO run VALUES (?, ?)", rows)
