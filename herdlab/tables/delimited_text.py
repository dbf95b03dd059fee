"""Parsing of UTF-8 delimited text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from mmap import mmap

import pyarrow as pa
import pyarrow.csv

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Message, Option
from herdlab.tables import limits
from herdlab.tables.errors import AmbiguousTableError
from herdlab.tables.layout import detect_layout, is_comment
from herdlab.tables.numbers import infer_decimal_mark
from herdlab.tables.options import ReadOptions
from herdlab.tables.raw_table import RawTable
from herdlab.tables.read_report import ReadReport, format_count

Content = bytes | mmap

_HEAD_ROW_COUNT = 120
_SNIFFED_CHARACTER_COUNT = 4_000
_MIN_PANEL_WIDTH = 200
_SEPARATOR_NAMES = {";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_NO_SEPARATOR = "\x1f"
_END_OF_FILE = "\uffff"


def parse_delimited_text(
    content: Content, options: ReadOptions, report: ReadReport, default_columns: Sequence[str]
) -> RawTable:
    """Raises UnicodeError if `content` is not UTF-8."""
    try:
        lines = _read_first_lines(content)
        separator = options.separator or _detect_separator(lines, options, default_columns)
        reader = _iter_rows(lines, separator)
        rows, line_counts = [], [0]
        for row in islice(reader, _HEAD_ROW_COUNT):
            limits.check_limits(column_count=len(row))
            rows.append(list(map(str.strip, row)))
            line_counts.append(reader.line_num)  # type: ignore[attr-defined]
        layout = detect_layout(rows, default_columns)
        data_rows, skipped = rows[layout.first_data_index :], line_counts[layout.first_data_index]
        mark = infer_decimal_mark(cell for row in data_rows for cell in row[:50])
        table = RawTable(pa.table({}), layout.has_header, separator, mark, layout.subheaders)

        # Arrow is several times faster, but it neither skips padding nor accepts ragged rows.
        body, cells = "".join(lines[skipped:]), None
        is_padded = ' "' in body and re.search(f'(?m)(^|{re.escape(separator)}) +"', body)
        if data_rows and not is_padded and separator != " ":
            cells = _parse_regular_rows(content, table, layout.columns, skipped)
        if cells is None:
            data_lines = islice(_open_text(content), skipped, None)
            cells = _parse_irregular_rows(data_lines, table, layout.columns)
        table.cells = cells
    except csv.Error:
        raise limits.build_long_row_error() from None

    if separator in _SEPARATOR_NAMES:
        report.add_note(f"fields are separated by {_SEPARATOR_NAMES[separator]}")
    if (options.decimal or mark) == ",":
        report.add_note("numbers have decimal commas")
    if layout.preamble_row_count:
        report.add_note(
            f"skipped {format_count(layout.preamble_row_count, 'line')} above the table"
        )
    for line in layout.subheaders:
        report.add_note(f"skipped a line under the header: {to_single_line(line, 50)}")
    return table


def build_ragged_row_error(line: str, field_count: int, expected_count: int) -> InputError:
    return InputError(
        f"a row has {format_count(field_count, 'field')} where the others have {expected_count}: "
        f"{to_single_line(line, 80)}",
        hint=Message("correct or delete it, or set ", Option("separator")),
    )


def _open_text(content: Content) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.BufferReader(content), encoding="utf-8-sig", newline="")


def _iter_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    lines = map(str.rstrip, lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _read_first_lines(content: Content) -> list[str]:
    text, lines, size = _open_text(content), list[str](), 0
    # A few long lines locate the header as well as many short ones.
    while len(lines) < (2 * _HEAD_ROW_COUNT if size < 2**17 else 10):
        if not (line := text.readline(limits.MAX_ROW_BYTES + 1)):
            break
        if len(line) > limits.MAX_ROW_BYTES:
            raise limits.build_long_row_error()
        lines.append(line)
        size += len(line)
    return lines


def _detect_separator(lines: list[str], options: ReadOptions, columns: Sequence[str]) -> str:
    lines = [line.strip("\r\n").replace("\0", "") for line in lines if line.strip()]
    # `price` above `101,5` is one column, although commas split the rows evenly.
    are_numbers = all(re.fullmatch(r"\s*-?[\d.]+(,\d+)?\s*", line) for line in lines[1:])
    if (
        len(columns) < 2
        and are_numbers
        and (options.decimal == "," or "," not in "".join(lines[:1]))
    ):
        return _NO_SEPARATOR
    sample = ""
    while lines and len(sample) < _SNIFFED_CHARACTER_COUNT:  # The last lines are surely data.
        sample = f"{lines.pop()[:_SNIFFED_CHARACTER_COUNT]}\n{sample}"
    candidates = [character for character in ",;\t|" if character in sample]
    if len(candidates) < 2:
        # Dates and names contain spaces, so spaces separate only where several columns are due.
        return next(iter(candidates), " " if len(columns) > 1 else _NO_SEPARATOR)

    from clevercsv import Detector  # Slow to import, and few files need it.

    if (dialect := Detector().detect(sample, delimiters=candidates)) is None:
        choices = ({"separator": "tab" if c == "\t" else c} for c in candidates)
        raise AmbiguousTableError("the separator is ambiguous", choices)
    return dialect.delimiter or _NO_SEPARATOR


def _parse_regular_rows(
    content: Content, table: RawTable, columns: list[str], skipped_line_count: int
) -> pa.Table | None:
    """None if a row is ragged or a quote may be unclosed."""
    # Only a panel is this wide, and parsing its prices directly halves the time.
    is_panel = (
        len(columns) >= _MIN_PANEL_WIDTH and table.separator == "," and table.decimal_mark == "."
    )
    has_quotes = content.find(b'"', content.find(b"\n")) >= 0
    for value_type in (pa.float64(), pa.string()) if is_panel else (pa.string(),):
        with suppress(pa.ArrowInvalid):
            cells = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    skip_rows=skipped_line_count,
                    column_names=columns,
                    block_size=max(limits.MAX_ROW_BYTES, 2048 * len(columns)),
                ),
                pyarrow.csv.ParseOptions(delimiter=table.separator, newlines_in_values=has_quotes),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(columns, value_type) | {columns[0]: pa.string()},
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            # Arrow lets an open quote in the last column swallow the rest of the file.
            last_cell = str(cells[-1][-1].as_py()) if len(cells) else ""
            return None if re.search(r"[\r\n]\s*\S", last_cell) else cells
    return None


def _parse_irregular_rows(lines: Iterable[str], table: RawTable, columns: list[str]) -> pa.Table:
    """Skip comments and footers, pad rows that omit their last field, and reject other rows."""
    separator, width = table.separator or ",", len(columns)

    def iter_data_rows() -> Iterator[list[str]]:
        row_count, row = 0, [""]
        for row in _iter_rows(chain(lines, ["\n", _END_OF_FILE]), separator):
            if row == [_END_OF_FILE]:
                return
            if row and row[-1].endswith(_END_OF_FILE):
                break
            if len(row) != width and not (len(row) > width and not any(row[width:])):
                first, *others = (cell.strip() for cell in row or [""])
                if is_comment([first, *others]) or not (any(others) or first[:1].isdigit()):
                    table.text_line_count += bool(first)
                    continue
                if len(row) != width - 1:
                    raise build_ragged_row_error(separator.join(row), len(row), width)
                table.short_rows[row_count] = separator.join(row)
            row_count += 1
            yield [*row, ""][:width]
        raise InputError(
            f"the quote before {to_single_line(row[-1], 40)} is never closed", hint="close it"
        )

    rows, schema = iter_data_rows(), pa.schema(dict.fromkeys(columns, pa.string()))
    batches = []
    while batch := list(islice(rows, 1 + 2**18 // width)):
        arrays = [[cell or None for cell in cells] for cells in zip(*batch, strict=True)]
        batches.append(pa.record_batch(arrays, schema=schema))
    return pa.Table.from_batches(batches, schema)
