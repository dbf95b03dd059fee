"""Each dialect, encoding and compression of a table gives the same DataFrame."""

import bz2
import gzip
import lzma
import subprocess
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from herdlab import InputError
from herdlab.tables import limits
from herdlab.tables.reader import read_table

CLEAN = "name,size,cash\nZoë,5,1200.5\nRené,12,-31000.25\nAnn,7,14\n"
TABLE = {"name": ["Zoë", "René", "Ann"], "size": [5, 12, 7], "cash": [1200.5, -31000.25, 14]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

TEXT_VARIANTS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("31000", "31.000"),
    "thousands spaces": EUROPEAN.replace("1200", "1\xa0200").replace("31000", "31\u202f000"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("-31000.25", '"-31,000.25"'),
    "accounts": CLEAN.replace("1200.5", "$1.2005K").replace("-31000.25", "(31000.25)"),
    "trailing minus": CLEAN.replace("-31000.25", "31000.25-"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("1200.5", '"1,200.5"'),
    "title": "Traders, by size\n\n" + CLEAN,
    "padded title": "Traders,,\n,,\n" + CLEAN,
    "export details": "Exported:,2024-01-31\nRows:,3\n\n" + CLEAN,
    "excel's hint": "sep=;\n" + EUROPEAN,
    "comments": "# made on Monday, by us, twice\n" + CLEAN,
    "fenced": f"```csv\n{CLEAN}```\n",
    "empty rows": CLEAN.replace("\nAnn", "\n\n   \n,,\nAnn") + ",,\n\n",
    "separator index the end": CLEAN.replace("\n", ",\n"),
    "separator after rows only": CLEAN.replace("\n", ",\n").replace("cash,", "cash"),
    "total": CLEAN + "Total,24,-29785.75\n",
    "footer": CLEAN + "Source: our books\n",
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_give_the_same_table(write_file, variant):
    frame = read_table(write_file(TEXT_VARIANTS[variant]))
    pd.testing.assert_frame_equal(frame, pd.DataFrame(TABLE), rtol=1e-14)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encodings(write_file, encoding):
    assert read_table(write_file(CLEAN, encoding=encoding)).to_dict("list") == TABLE


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ending", ["René,2\n", "René,2\nMade by Zoë\n"])
def test_a_late_non_utf8_byte_names_the_encoding_option(write_file, ending):
    path = write_file("name,size\n" + "Ann,1\n" * 200_000 + ending, encoding="cp1252")
    with pytest.raises(InputError, match="encoding="):
        read_table(path)
    assert read_table(path, encoding="cp1252")["name"].iloc[-1] == "René"


def test_utf8_may_begin_with_megabytes_of_ascii(write_file):
    path = write_file("name,size\n" + "Ann,1\n" * 200_000 + "René,2\n")
    assert read_table(path)["name"].iloc[-1] == "René"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("variant", ["title", "spaces before quotes", "footer"])
def test_an_encoding_combines_with_any_layout(write_file, encoding, variant):
    content = gzip.compress(TEXT_VARIANTS[variant].replace("\n", "\r\n").encode(encoding))
    assert read_table(write_file(content, "t.csv.gz")).to_dict("list") == TABLE


def test_compressed_and_parquet(write_file, tmp_path):
    for suffix, module in {"gz": gzip, "bz2": bz2, "XZ": lzma}.items():
        path = write_file(module.compress(CLEAN.encode()), f"t.csv.{suffix}")
        assert read_table(path).to_dict("list") == TABLE
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    pd.DataFrame(TABLE).to_parquet(tmp_path / "t.parquet")
    write_file(pa.compress(CLEAN.encode(), "zstd", asbytes=True), "t.zst")
    for name in ("t.zip", "t.parquet", "t.zst"):
        assert read_table(tmp_path / name).to_dict("list") == TABLE


@pytest.mark.parametrize("text", ["x\n1.5\n2\n", "x\n1,5\n2\n", "x\n1,5\n2,0\n", 'x\n"1,5"\n2\n'])
def test_a_single_column(write_file, text):
    assert read_table(write_file(text)).to_dict("list") == {"x": [1.5, 2]}


@pytest.mark.parametrize(
    ("text", "source", "target"),
    [
        ("a,b\nb,c\n", ["a", "b"], ["b", "c"]),
        ("Source;TARGET\na;b\n", ["a"], ["b"]),
        ("target,source\nb,a\n", ["a"], ["b"]),
        ("0,1\n1,2\n", [0, 1], [1, 2]),
        ("0  1 \n10 2\n", [0, 10], [1, 2]),
        ("source,target\n0,1\n", [0], [1]),
    ],
)
def test_edge_lists(write_file, text, source, target):
    frame = read_table(write_file(text), names=("source", "target"))
    assert [*frame.to_dict("list").items()] == [("source", source), ("target", target)]


@pytest.mark.parametrize(
    ("text", "comma", "point"),
    [
        ('a,b\nx,"1,234"\n', 1.234, 1234),
        ("a;b\nx;1.234\n", 1234, 1.234),
        ("a\tb\nx\t1.234\ny\t998\n", 1234, 1.234),
    ],
)
def test_an_ambiguous_decimal_mark_is_refused(write_file, text, comma, point):
    with pytest.raises(InputError, match=r"column b.*1.234.*decimal="):
        read_table(write_file(text))
    assert read_table(write_file(text), decimal=",")["b"][0] == comma
    assert read_table(write_file(text), decimal=".")["b"][0] == point


def test_another_column_determines_the_decimal_mark(write_file):
    assert read_table(write_file("a;b\n0,5;1.234\n2,25;5.678\n"))["b"].tolist() == [1234, 5678]


@pytest.mark.parametrize(
    ("content", "name", "pattern"),
    [
        ("", "t.csv", "no rows"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,b\n1,2\n3,4\n5,6\n7,8,9\n", "t.csv", "3 fields.*7,8,9"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "t.csv", "2 fields"),
        ("a,b\nx,high\ny,2\nz,3\n", "t.csv", "under the header.*high"),
        ("a;b\nx;1.5\ny;2,5\n", "t.csv", "1.5 and 2,5"),
        ("date,close\n2024-01-02,1,5\n2024-01-03,2,5\n", "t.csv", "header has 2 fields"),
        ('[{"a": 1}', "t.json", "JSON"),
        (b"PK\3\4", "t.xlsx", "save the sheet as CSV"),
        (b"not parquet", "t.parquet", "not a Parquet file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "t.csv.gz", "fresh copy"),
        ("a" * (2**20 + 5), "t.csv", "limit of 1 MiB"),
        ("a," * 30_000 + "\n", "t.csv", "limit of 20,000 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_files_raise_a_single_line_error(write_file, content, name, pattern):
    with pytest.raises(InputError, match=pattern) as exception_info:
        read_table(write_file(content, name))
    assert name in str(exception_info.value)
    assert "\n" not in str(exception_info.value)


@pytest.mark.parametrize("note", ["plain", ' "padded"'])
def test_a_quote_that_is_never_closed_does_not_swallow_rows(write_file, note):
    rows = "".join(f"{n},plain\n" for n in range(500))
    with pytest.raises(InputError, match="quote"):
        read_table(write_file(f'a,b\n0,{note}\n{rows}500,"oops\n{rows}'))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_command_ends_after_a_bad_row_early_in_a_long_file(write_file, encoding):
    rows = "1,2\n" * 400_000
    path = write_file(f"step,close\n{rows}1,2,3\n{rows * 10}", encoding=encoding)
    command = [sys.executable, "-m", "herdlab", "diagnose", path]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)


def test_limits(write_file, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 1000)
    text = "a,b\n" + "1,2\n" * 1000
    for path in (write_file(text), write_file(gzip.compress(text.encode()), "t.gz")):
        with pytest.raises(InputError, match="GiB of text"):
            read_table(path)
    monkeypatch.setattr(limits, "MAX_ROW_COUNT", 2)
    pd.DataFrame(TABLE).to_parquet(tmp_path / "t.parquet")
    for source in (write_file(CLEAN), tmp_path / "t.parquet", pd.DataFrame(TABLE)):
        with pytest.raises(InputError, match="limit of 2 rows"):
            read_table(source)


def test_invalid_paths_and_options(tmp_path, write_file):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a directory"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="did you mean 'separator'"):
        read_table(write_file(CLEAN), seperator=";")
