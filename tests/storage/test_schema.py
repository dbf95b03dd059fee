"""The stability of the run file's schema."""

import re
import runpy
import sqlite3
from contextlib import closing
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from struct import pack

import pytest
from helpers.scenarios import build_full_scenario
from sqlite_utils import Database

import herdlab
from herdlab.storage import rows
from herdlab.storage.schema import FORMAT_VERSION, migrations

REFERENCE_GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_reference.py"))
RELEASED_SQL_HASHES = {1: "bebfc9168064a6e4", 2: "2d266a2fb5e2adb9"}


@pytest.fixture
def db():
    with closing(Database(memory=True)) as db:
        migrations.apply(db)
        yield db


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_released_format_sql_is_unchanged(version):
    sql = (files("herdlab.storage") / f"format_{version}.sql").read_text("utf-8")
    actual = sha256(sql.encode()).hexdigest()[:16]
    assert actual == RELEASED_SQL_HASHES[version], (
        "this would orphan every stored run; add a new format"
    )


@pytest.mark.parametrize("column", REFERENCE_GENERATOR["CODES"])
def test_views_decode_every_code(db, column):
    table, name = column.split(".")
    view = {"attempt_rows": "llm_attempts"}.get(table, table.replace("_rows", "s"))
    cases = re.search(rf"CASE {name} ((?:WHEN \d+ THEN '[^']*' )+)END", db[view].schema)[1]
    actual = {int(code): text for code, text in re.findall(r"(\d+) THEN '([^']*)'", cases)}
    expected = {
        code: text for code, text in enumerate(REFERENCE_GENERATOR["CODES"][column]) if text
    }
    assert actual == expected, "a new code needs a new format, whose view names it"


@pytest.mark.parametrize(
    ("row", "table"),
    [
        (rows.AssetRow, "assets"),
        (rows.TraderRow, "traders"),
        (rows.ActionRow, "action_rows"),
        (rows.OrderRow, "order_rows"),
        (rows.FillRow, "fill_rows"),
        (rows.PriceRow, "price_rows"),
        (rows.CashFlowRow, "cash_flow_rows"),
        (rows.PostReadRow, "post_read_rows"),
    ],
)
def test_row_fields_match_table_columns(db, row, table):
    assert list(row._fields) == list(db[table].columns_dict)


def test_schema_page_is_up_to_date():
    assert REFERENCE_GENERATOR["build_schema_page"]() == REFERENCE_GENERATOR[
        "SCHEMA_PAGE"
    ].read_text("utf-8")


def test_digest_matches_documented_formula(tmp_path):
    run, digest = herdlab.run(build_full_scenario(), tmp_path / "run.db", steps=5), b""
    with closing(sqlite3.connect(run)) as db:
        for step in range(5):
            tables = [
                db.execute(f"SELECT * FROM {table}_rows WHERE step = ?", [step]).fetchall()
                for table in ("action", "fill", "price")
            ]
            cells = [*map(len, tables), *(c for table in tables for row in table for c in row)]
            digest = sha256(digest + pack(f"<{len(cells)}q", *cells)).digest()[:16]
    assert digest.hex() == run.digest
