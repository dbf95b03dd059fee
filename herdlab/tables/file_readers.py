"""Reading one file of any supported container: text, JSON, Parquet or a workbook."""

import bz2
import csv
import gzip
import io
import json
import lzma
import mmap
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import chardet
import pandas as pd
import pyarrow as pa

from herdlab.core.errors import InputError, suggest_name
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Command, Message, Option
from herdlab.core.progress import Progress
from herdlab.tables import limits, names
from herdlab.tables.delimited_text import Content, parse_delimited_text
from herdlab.tables.errors import AmbiguousTableError
from herdlab.tables.layout import is_usual_header
from herdlab.tables.options import ReadOptions
from herdlab.tables.raw_table import ARROW_INPUT_ERRORS, RawTable, convert_frame, convert_types
from herdlab.tables.read_report import ReadReport, format_list

_PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[\[\]{])')
_MAX_BUFFERED_BYTES = 2**28
"""Larger streams are checked against the limits first, and only then held in memory."""
# zipfile raises RuntimeError for a password or an unsupported method.
_ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_REDOWNLOAD_HINT = "check it, or get a fresh copy"


def read_file(
    path: Path,
    options: ReadOptions,
    report: ReadReport,
    default_columns: Sequence[str],
    progress: Progress,
) -> RawTable:
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        return _parse_rows(_read_sheet(path, options.sheet, report), report, default_columns)
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        _reject_sheet(options)
        return _read_parquet(path)
    try:
        text = _convert_to_utf8(_read_content(path, progress), options.encoding, report)
        if text[:64].startswith(b'{"format": "herdlab analysis"'):
            raise InputError(
                "is a saved analysis", hint=Message("open it with ", Command("report", str(path)))
            )
        is_named_json = {".json", ".jsonl", ".ndjson"} & {*map(str.lower, path.suffixes)}
        if _JSON_START.match(text[:4096]) or (is_named_json and b"{" in text[:4096]):
            return _parse_json(text, options.sheet, report)
        if re.match(rb"\s*(<[!?]|<html)", text[:4096]):
            raise InputError("is a web page or XML, not a table", hint="save it as CSV")
        _reject_sheet(options)
        return parse_delimited_text(text, options, report, default_columns)
    except UnicodeError:
        raise InputError(
            "is not all in one text encoding",
            hint=Message("name the encoding, as in ", Option("encoding", "cp1252")),
        ) from None


def _reject_sheet(options: ReadOptions) -> None:
    if options.sheet:
        raise InputError("is for workbooks and JSON", parameter="sheet", hint="omit it")


def _open_plain(path: Path) -> Any:
    return path.open("rb")


def _open_zip_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
        if len(members) != 1:
            raise InputError(f"holds {len(members)} files", hint="unpack it and name those to read")
        limits.check_limits(text_bytes=members[0].file_size)
        return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip_member,
    ".zst": lambda path: pa.input_stream(pa.OSFile(bytes(path)), compression="zstd"),
}


def _read_content(path: Path, progress: Progress) -> Content:
    """The uncompressed bytes. Nothing is written to disk."""
    limits.check_limits(text_bytes=(file_size := path.stat().st_size))
    if path.is_file() and file_size and path.suffix.lower() not in _OPENERS:
        if file_size > 2 * limits.MAX_ROW_COUNT:  # A row takes at least two bytes.
            sum(1 for _ in _iter_checked_blocks(path, progress))
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    buffer, blocks = io.BytesIO(), _iter_checked_blocks(path, progress)
    for block in blocks:
        buffer.write(block)
        if buffer.tell() > _MAX_BUFFERED_BYTES and path.is_file():
            sum(1 for _ in blocks)
            buffer = io.BytesIO()
            buffer.writelines(_iter_checked_blocks(path, progress))
    return buffer.getvalue()


def _iter_checked_blocks(path: Path, progress: Progress) -> Iterator[bytes]:
    byte_count = line_count = 0
    is_json = False
    try:
        with _OPENERS.get(path.suffix.lower(), _open_plain)(path) as file:
            while block := file.read(limits.MAX_ROW_BYTES):
                is_json = is_json if byte_count else bool(_JSON_START.match(block))
                byte_count += len(block)
                if is_json:
                    limits.check_limits(document_bytes=byte_count)
                elif break_count := block.count(b"\n") or block.count(b"\r"):
                    line_count += break_count
                elif len(block) == limits.MAX_ROW_BYTES:
                    raise limits.build_long_row_error()
                limits.check_limits(text_bytes=byte_count, row_count=line_count - 1)
                if (megabytes := byte_count >> 20) > 32:
                    progress("Reading MB", megabytes, megabytes + 1)
                yield block
    except _ARCHIVE_ERRORS as error:
        cause = to_single_line(getattr(error, "strerror", None) or error, 100)
        raise InputError(f"cannot be unpacked ({cause})", hint=_REDOWNLOAD_HINT) from None


def _convert_to_utf8(content: Content, encoding: str | None, report: ReadReport) -> Content:
    encoding = encoding or chardet.detect(content[: 2**20], max_bytes=2**21)["encoding"]
    if encoding is None:
        raise InputError("is not text", hint="save the table as CSV or Parquet")
    if encoding.lower() in ("ascii", "utf-8", "utf-8-sig"):
        return content
    report.add_note(f"the text is in {encoding}")
    return str(content, encoding).encode()


def _read_parquet(path: Path) -> RawTable:
    import pyarrow.parquet

    try:
        with pa.OSFile(bytes(path)) as file:
            metadata = pyarrow.parquet.read_metadata(file)
            limits.check_limits(row_count=metadata.num_rows, column_count=metadata.num_columns)
            # Text that takes few bytes per row is stored as a dictionary, and stays one.
            group = metadata.row_group(0) if metadata.num_row_groups else None
            encoded = (
                [
                    chunk.path_in_schema
                    for chunk in map(group.column, range(group.num_columns))
                    if chunk.physical_type == "BYTE_ARRAY"
                    and chunk.total_uncompressed_size < 8 * group.num_rows
                ]
                if group
                else []
            )
            table = pyarrow.parquet.ParquetFile(file, read_dictionary=encoded).read()
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
    except (*ARROW_INPUT_ERRORS, OSError, UnicodeError, KeyError) as error:
        raise InputError(
            f"is damaged or not a Parquet file ({to_single_line(error, 100)})",
            hint=_REDOWNLOAD_HINT,
        ) from None
    return RawTable(convert_types(table.rename_columns(names.normalize_names(table.column_names))))


def _choose_sheet(row_counts: Mapping[str, int], requested: str | None, report: ReadReport) -> str:
    """The sheet with the `requested` name or number, or else the only one that has rows."""
    sheets = list(row_counts)
    if requested:
        aliases = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        aliases |= {sheet.casefold(): sheet for sheet in sheets}
        if requested.casefold() not in aliases:
            hint = to_single_line(suggest_name(requested, sheets))
            raise InputError("must name a sheet", parameter="sheet", value=requested, hint=hint)
        return aliases[requested.casefold()]
    filled = sorted(filter(row_counts.get, sheets), key=lambda sheet: -row_counts[sheet])
    if len(filled) > 1:
        raise AmbiguousTableError(
            f"has {len(filled)} tables: {format_list(filled)}",
            ({"sheet": sheet} for sheet in filled[:3]),
        )
    if not filled:
        raise InputError("has no rows", hint="check that the export finished")
    if len(sheets) > 1:
        report.add_note(f"read the table {to_single_line(filled[0], 60)}")
    return filled[0]


def _parse_rows(rows: list[Any], report: ReadReport, default_columns: Sequence[str]) -> RawTable:
    """Rows of cells have titles, units and totals as delimited text does, so they become text."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    content = text.getvalue().encode(errors="replace")
    table = parse_delimited_text(content, ReadOptions(separator=","), report, default_columns)
    return replace(table, decimal_mark=table.decimal_mark or ".")


def _read_sheet(path: Path, sheet: str | None, report: ReadReport) -> list[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        limits.check_limits(document_bytes=path.stat().st_size)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                limits.check_limits(document_bytes=sum(m.file_size for m in archive.infolist()))
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            load_sheet = cache(partial(workbook.get_sheet_by_name, load_merged_cells=False))
            sheets = workbook.sheet_names
            heights = {name: 0 if sheet else load_sheet(name).height for name in sheets}
            # A sheet of notes has no usual header.
            tables = [
                name
                for name in filter(heights.get, sheets)
                if any(
                    is_usual_header(list(map(str, row)))
                    for row in load_sheet(name).to_python(nrows=50)
                )
            ]
            if tables:
                heights = {name: heights[name] * (name in tables) for name in sheets}
            return load_sheet(_choose_sheet(heights, sheet, report)).to_python()
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"is damaged or not a workbook ({to_single_line(error, 100)})",
            hint="save the sheet as CSV, or get a fresh copy",
        ) from None


def _parse_json(content: Content, sheet: str | None, report: ReadReport) -> RawTable:
    """Read an array of records or of rows, at any depth of objects; JSON Lines; or columns."""
    limits.check_limits(document_bytes=len(content))
    # Numbers stay text, since token IDs have more digits than a float.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    text, documents, position = str(content, "utf-8-sig").strip(), [], 0
    try:
        while position < len(text):
            document, position = decoder.raw_decode(text, position)
            documents.append(document)
            while text[position : position + 1].isspace():
                position += 1
        document = documents if documents[1:] else documents[0]
        if not (arrays := dict(_iter_json_arrays(document))):
            return replace(convert_frame(pd.DataFrame(document)), decimal_mark=".")
        rows = arrays[_choose_sheet({k: len(v) for k, v in arrays.items()}, sheet, report)]
        if isinstance(rows[0], dict):
            return replace(convert_frame(pd.json_normalize(rows, sep="_")), decimal_mark=".")
        if isinstance(document, dict) and "columns" in document:  # pandas' "split" orientation.
            frame = pd.DataFrame(rows, document.get("index"), document["columns"])
            return replace(convert_frame(frame), decimal_mark=".")
        return _parse_rows(rows, report, ())
    except (ValueError, TypeError, AttributeError, RecursionError, csv.Error) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"is not a table in JSON ({to_single_line(error, 100)})",
            hint="give an array of records, or one record on each line",
        ) from None


def _iter_json_arrays(value: Any, path: str = "") -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_json_arrays(item, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list) and value and isinstance(value[0], dict | list):
        yield path, value
