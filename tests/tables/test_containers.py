"""JSON, workbooks and Parquet give the same tables as CSV, within the documented limits."""

import gzip
import json
import tempfile

import pandas as pd
import pytest
from helpers.trade_exports import EXPORTS, list_daily_actions

from herdlab import InputError
from herdlab.tables import file_readers, limits
from herdlab.tables.bars import read_bars
from herdlab.tables.errors import AmbiguousTableError, LimitError
from herdlab.tables.kinds import read_any
from herdlab.tables.reader import read_table

EXPORT = EXPORTS["Senate disclosures"]
FRAME = EXPORT.build_frame()
RECORDS = FRAME.to_dict("records")
DAILY = {"bucket": "1d", "min_trades": 1}
JSON_VARIANTS = {
    "array": json.dumps(RECORDS),
    "indented": "\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "lines": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "envelope": json.dumps({"status": "1", "errors": [], "data": {"trades": RECORDS}}),
    "nested": json.dumps([{"trade": record, "tags": [1]} for record in RECORDS]),
    "columns": FRAME.to_json(),
    "split": FRAME.to_json(orient="split"),
    "rows": json.dumps([list(FRAME), *FRAME.to_numpy().tolist()]),
}


def assert_expected_trades(path, **options):
    assert list_daily_actions(read_any(path, **options, **DAILY)) == EXPORT.list_expected_actions()


@pytest.mark.parametrize("variant", JSON_VARIANTS)
def test_json_variants(write_file, variant):
    assert_expected_trades(write_file(JSON_VARIANTS[variant], "trades.json"))


def test_json_in_utf16(write_file):
    assert_expected_trades(write_file(JSON_VARIANTS["lines"], "trades.jsonl", "utf-16"))


def test_compressed_json_may_exceed_the_row_limit_on_one_line(write_file):
    text = json.dumps(RECORDS * 80)
    assert len(text) > 2 * limits.MAX_ROW_BYTES
    report = read_any(write_file(gzip.compress(text.encode()), "trades.json.gz")).read_report
    assert report.counts["row_count"] == 9_600


def test_json_integers_keep_every_digit(write_file):
    records = [{"step": 0, "trader": 10**40 + n, "side": "buy"} for n in range(2)]
    assert len(read_any(write_file(json.dumps(records), "trades.json")).traders) == 2


def test_json_with_several_arrays_needs_a_sheet(write_file):
    path = write_file(json.dumps({"people": RECORDS[:2], "trades": RECORDS}), "trades.json")
    with pytest.raises(AmbiguousTableError) as exception_info:
        read_any(path)
    assert_expected_trades(path, **exception_info.value.choices[0])


def test_workbook_with_notes_a_title_and_typed_cells(tmp_path):
    frame = FRAME.assign(transaction_date=pd.to_datetime(FRAME["transaction_date"]))
    with pd.ExcelWriter(path := tmp_path / "trades.xlsx") as writer:
        pd.DataFrame().to_excel(writer, sheet_name="Empty")
        pd.DataFrame({"About": ["An export"]}).to_excel(writer, sheet_name="Notes")
        pd.DataFrame([["Trades, 2024"]]).to_excel(
            writer, sheet_name="All", header=False, index=False
        )
        frame.to_excel(writer, sheet_name="All", index=False, startrow=2)
    assert_expected_trades(path)


@pytest.mark.filterwarnings("error")
def test_workbook_with_several_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "trades.xlsx") as writer:
        FRAME[:3].to_excel(writer, sheet_name="Sample", index=False)
        FRAME.to_excel(writer, sheet_name="All trades", index=False)
    with pytest.raises(AmbiguousTableError) as exception_info:
        read_any(path)
    assert exception_info.value.choices == [{"sheet": "All trades"}, {"sheet": "Sample"}]
    for sheet in ("all TRADES", 2):
        assert_expected_trades(path, sheet=sheet)
    with pytest.raises(InputError) as exception_info:
        read_any(path, sheet="Absent")
    assert (exception_info.value.parameter, exception_info.value.value) == ("sheet", "Absent")


def test_exchange_bars_as_json_arrays(write_file):
    rows = [[1_700_000_000 + 60 * n, 1, 9, 4, 2 + n, 0.5] for n in range(5)]
    bars = read_bars(write_file(json.dumps(rows[::-1]), "candles.json"))
    assert bars.closes.tolist() == [2, 3, 4, 5, 6]


def test_parquet_with_dictionary_pages_in_several_row_groups(tmp_path):
    pd.concat([FRAME] * 40).to_parquet(tmp_path / "trades.parquet", row_group_size=2_000)
    assert_expected_trades(tmp_path / "trades.parquet")


@pytest.mark.parametrize(
    ("limit", "line", "pattern"),
    [("MAX_ROW_COUNT", "1,2\n", "rows"), ("MAX_DOCUMENT_BYTES", '{"a": 1}\n', "JSON")],
)
def test_a_compressed_file_is_refused_while_it_streams(
    write_file, monkeypatch, limit, line, pattern
):
    """The archive is truncated, so a reader that reached its end would report that instead."""
    content = gzip.compress(line.encode() * 2_000_000, 1)
    monkeypatch.setattr(limits, limit, 1_000)
    monkeypatch.setattr(tempfile, "tempdir", "/nonexistent")
    with pytest.raises(LimitError, match=pattern):
        read_table(write_file(content[:-100], "bomb.gz"))


def test_a_stream_larger_than_the_buffer_is_read_in_a_second_pass(write_file, monkeypatch):
    monkeypatch.setattr(file_readers, "_MAX_BUFFERED_BYTES", 1_000)
    text = "a,b\n" + "".join(f"{n},1\n" for n in range(300_000))
    frame = read_table(write_file(gzip.compress(text.encode(), 1), "table.csv.gz"))
    assert frame["a"].tolist() == list(range(300_000))
