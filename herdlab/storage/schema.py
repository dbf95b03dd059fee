"""The run file's schema, as append-only migrations.

Format N's SQL is the file `format_N.sql`. It is never edited and never generated, because a
reader accepts only a schema that is byte-identical.
"""

import re
import sqlite3
from collections.abc import Iterator
from importlib.resources import files

from sqlite_utils import Database, Migrations

from herdlab.storage.codes import UNIT

APPLICATION_ID = int.from_bytes(b"HERD", "big")
FORMAT_VERSION = 2

migrations = Migrations("herdlab")


def migrate_database(db: sqlite3.Connection, version: int = FORMAT_VERSION) -> None:
    """Bring an empty database, or a run file with a checked schema, to format `version`.

    Each migration is one transaction.
    """
    if read_format_version(db) < version:
        migrations.apply(Database(db), stop_before=f"format_{version + 1}")


def read_format_version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


@migrations()
def format_1(db: Database) -> None:
    # A user may have dropped the table in which sqlite-utils lists the applied migrations.
    if read_format_version(db.conn) >= 1:
        return
    for statement in _iter_statements(1):
        db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute("PRAGMA user_version = 1")


@migrations()
def format_2(db: Database) -> None:
    for statement in _iter_statements(2):
        _execute_without_name_conflict(db, statement)
    for asset, cash, units in db.execute("SELECT id, pool_cash, pool_units FROM assets").fetchall():
        if isinstance(cash, int) and isinstance(units, int) and 0 < cash < units * 10**12:
            price = cash * UNIT // units
            db.execute("UPDATE assets SET opening_price = ? WHERE id = ?", [price, asset])
    # Format 1 had no interest and unlimited credit. A replay compares an event's exact text.
    db.execute(
        "UPDATE event_rows SET detail = substr(detail, 1, length(detail) - 1) || ? "
        "WHERE kind = 'rules'",
        [', "interest_rate": 0, "credit_limit": null}'],
    )
    db.execute(
        "UPDATE run SET value = json_insert(value, '$.market.mechanism', 'amm', "
        "'$.market.interest_rate', 0.0, '$.market.credit_limit', 'unlimited') "
        "WHERE key = 'scenario' AND json_valid(value)"
    )
    db.execute("UPDATE run SET value = '2' WHERE key = 'format_version'")
    # These steps have no records and no post reads, so a replay does not compare them.
    db.execute(
        "REPLACE INTO run SELECT 'format_1_step_count', step_count "
        "FROM (SELECT count(*) AS step_count FROM steps) WHERE step_count"
    )
    db.execute("PRAGMA user_version = 2")


def _iter_statements(version: int) -> Iterator[str]:
    sql = (files("herdlab.storage") / f"format_{version}.sql").read_text("utf-8")
    return filter(None, map(str.strip, sql.split(";")))


def _execute_without_name_conflict(db: Database, statement: str) -> None:
    """Execute `statement`. A user's table or view with the name that it creates gains a suffix."""
    if match := re.match(r"CREATE \w+ (\w+)", statement):
        name, query = match[1], "SELECT type, sql FROM sqlite_master WHERE lower(name) = ?"
        for kind, sql in db.execute(query, [name]).fetchall():
            if kind == "table":
                db.execute(f"ALTER TABLE {name} RENAME TO {name}_custom")
            else:
                db.execute(f"DROP {kind} {name}")
                db.execute(re.sub(name, f"{name}_custom", sql, count=1, flags=re.IGNORECASE))
    db.execute(statement)
