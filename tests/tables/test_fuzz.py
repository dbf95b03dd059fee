"""For any input, each reader returns a result or raises a single-line InputError."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from herdlab import InputError, diagnose
from herdlab.tables.kinds import read_any
from herdlab.tables.reader import read_table

FUZZ_SETTINGS = settings(
    max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
HEADERS = [
    "time,close",
    "date,time,close",
    "date,symbol,close",
    "date,A,B",
    "step,trader,action",
    "step,trader,action,size",
    "time,wallet,amount,asset",
    "block,from,token_in,token_out,amount_in,amount_out",
    "timestamp,type,origin,amount0,amount1,token0,token1",
    "quarter,fund,ticker,shares",
    "time,buyer,seller,size,price",
    "time,from,to,amount,token_address,symbol",
    "time,user,side,outcome,market,price,size",
    "time,maker,taker,taker_side",
]
MALFORMED_CELLS = [
    *("", " ", "nan", "inf", "-", "0", "-1", "1,5", "1.234", "(3)", "5%", "1e308", "1e-320"),
    *("1e999", "9" * 30, "-9" + "0" * 18, "8" + "0" * 18, "45000.5", "20240131", "1700000000"),
    *("2024-01-31", "0001-01-01", "9999-12-31", "2261-12-31 24:00-99:99", "1678-01-01", "1/2/3"),
    *("13/01/24", "01/13/2024", "12:30", "2024Q1", "2024-01-01T00:00+01", "\u0663", "\u00b2"),
    *('"', "\0", "\n", "\ufeff", "buy", "swap", "total", "close", "# x", "```"),
]
CELLS = st.sampled_from(MALFORMED_CELLS) | st.text(max_size=4)
OPTIONS = st.sampled_from(
    [
        *[{}] * 8,
        *({"bucket": "1w"}, {"bucket": 7}, {"timezone": "Europe/Paris"}, {"date_order": "ymd"}),
        *({"decimal": ","}, {"separator": " "}, {"encoding": "utf-16"}, {"where": "1>0"}),
        *({"where": "1<2024-01-05"}, {"time_unit": "days"}, {"time_unit": "ns"}, {"asset": "a"}),
        *({"time_column": "2"}, {"price_column": "1"}, {"asset_column": "1"}, {"max_traders": 2}),
        *({"trader_column": "1"}, {"size_column": "1"}, {"kind": "holdings"}, {"kind": "panel"}),
    ]
)


def build_valid_cell(name, row):
    if name in ("time", "date", "timestamp", "quarter"):
        return f"2024-01-{row + 1:02}"
    if name == "outcome":
        return ("Yes", "No", "Draw")[row % 3]
    if name in ("action", "type", "side", "taker_side"):
        return ("buy", "sell", "hold")[row % 3]
    if name in ("trader", "wallet", "from", "origin", "fund", "symbol", "asset") or "token" in name:
        return "ab"[row * len(name) % 2]
    sign = -1 if name in ("amount", "amount0") and row % 2 else 1
    return str(sign * (row * 7 % 11 + 1))


@st.composite
def generate_corrupt_tables(draw):
    names = draw(st.sampled_from(HEADERS)).split(",")
    rows = [
        names,
        *([build_valid_cell(n, row) for n in names] for row in range(draw(st.integers(0, 12)))),
    ]
    for _ in range(draw(st.integers(0, 5))):
        column, cell = draw(st.integers(0, len(names) - 1)), draw(CELLS)
        for row in draw(st.sampled_from([rows[1:], rows[1::2], *([row] for row in rows)])):
            row[column] = cell
    return rows


def assert_result_or_input_error(source, options):
    for read in (read_table, read_any, diagnose):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                result = read(source, **options)
            except InputError as error:
                assert "\n" not in str(error)
                continue
        if read is diagnose:
            json.dumps(result.to_dict(), allow_nan=False)
            assert str(result).endswith(result.sentence)
        elif read is read_any:
            assert 0 < result.read_report.used <= result.read_report.rows


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@FUZZ_SETTINGS
@given(generate_corrupt_tables(), st.sampled_from(",,;\t"), OPTIONS)
def test_corrupt_files(directory, rows, separator, options):
    path = directory / "fuzz.csv"
    path.write_bytes("\n".join(map(separator.join, rows)).encode())
    assert_result_or_input_error(path, options)


@FUZZ_SETTINGS
@given(
    st.binary(max_size=200)
    | st.lists(CELLS | st.sampled_from(",;\n\r")).map(lambda c: "".join(c).encode()),
    st.sampled_from(["csv"] * 6 + ["gz", "bz2", "xz", "zip", "zst", "parquet", "json", "xlsx"]),
)
def test_any_bytes(directory, content, suffix):
    path = directory / f"fuzz.{suffix}"
    path.write_bytes(content)
    assert_result_or_input_error(path, {})


@FUZZ_SETTINGS
@given(
    generate_corrupt_tables(),
    st.integers(0, 6),
    st.sampled_from(
        [
            *(None, np.nan, np.inf, True, 10**30, 2**63, 1.5, b"\xff", [1], {"a": 1}, 1j, "\ud800"),
            *(pd.NaT, pd.NA, pd.Timedelta(1), pd.Timestamp("3000-01-01"), pd.Period("2024Q1")),
        ]
    ),
    st.booleans(),
    OPTIONS,
)
def test_frames_with_unusual_types(rows, column, value, whole_column, options):
    cells = [
        [
            value if index == column and (whole_column or row % 2) else c
            for index, c in enumerate(line)
        ]
        for row, line in enumerate(rows[1:])
    ]
    frame = pd.DataFrame(cells, columns=rows[0], dtype=object)
    assert_result_or_input_error(
        frame if value is not None and isinstance(value, str) else frame.infer_objects(), options
    )
