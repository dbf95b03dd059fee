"""Locating a table in the first rows of a file: its preamble, its header and its first data row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

from herdlab.core.errors import InputError
from herdlab.tables import names
from herdlab.tables.numbers import MISSING_NUMBERS

Row = Sequence[str]

_MAX_PREAMBLE_ROW_COUNT = 50
_INSPECTED_COLUMN_COUNT = 30
"""In a wide table, the first columns suffice to tell a header from data."""
_NUMBER_OR_DATE = re.compile(
    r"[-+\u2212($€£¥. ]*\d[-+\d.,:/ \xa0\u202f'eTZ)%$€£KMB]*(?:[AP]M|UTC|GMT)?"
    r"|(?:\w{3,9},? )?(?:\d\d?[-/. ]*[a-z]{3,9}|[a-z]{3,9}\.? \d\d?)[-/., ]+\d{2,4}\b.*"
    r"|\d{4}-\d\d-\d\d.*|\d{4}[- ]?Q[1-4]|Q[1-4][- ]?\d{4}|[-+]?inf(?:inity)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """`subheaders` are the rows between the header and the data, such as units."""

    columns: list[str]
    has_header: bool
    preamble_row_count: int
    subheaders: list[str]
    first_data_index: int


def detect_layout(first_rows: Sequence[Row], default_columns: Sequence[str] = ()) -> Layout:
    """`default_columns` name the columns of a table that has no header."""
    rows = {i: row for i, row in enumerate(first_rows) if any(row) and not is_comment(row)}
    if not rows:
        raise InputError("has no rows", hint="check that the export finished")
    # Weighted by non-empty cells, so that a long preamble does not outvote a short table.
    votes: Counter[int] = Counter()
    for row in rows.values():
        votes[len(row)] += len(row) - row.count("")
    width = max(votes, key=lambda length: (votes[length], length))
    full_width = [index for index, row in rows.items() if len(row) == width]
    lower_half = full_width[len(full_width) // 2 :]
    inspected = min(width, _INSPECTED_COLUMN_COUNT)
    types = {
        index: [_classify_cell(cell) for cell in [*row[:inspected], *[""] * inspected][:inspected]]
        for index, row in rows.items()
    }
    value_columns = [
        column
        for column, cell_types in enumerate(zip(*(types[i] for i in lower_half), strict=True))
        if cell_types.count("value") > cell_types.count("word")
    ]
    # A separator may end the header and not the data, or the reverse.
    min_width = width - all(_classify_cell(rows[i][-1]) == "empty" for i in lower_half)
    candidates = [
        index
        for index, row in list(rows.items())[:_MAX_PREAMBLE_ROW_COUNT]
        if len(row) >= min_width and not any(row[width:])
    ] or full_width[:1]

    def has_only_labels(index: int) -> bool:
        cell_types = {types[index][column] for column in value_columns}
        # In yfinance's row of tickers, some may be numbers.
        return "word" in cell_types and ("value" not in cell_types or rows[index][0] == "Ticker")

    def count_rows_above(index: int) -> int:
        return sum(other < index for other in rows)

    def get_cells(index: int) -> list[str]:
        return [*rows[index], ""][:width]

    block = _find_header_block(set(filter(has_only_labels, candidates)), candidates, rows)
    if not block:
        first = next((i for i in candidates if 2 * sum(map(bool, rows[i])) > width), candidates[0])
        if value_columns:  # Names may be numbers, as tickers in Tokyo are, beside a word like Date.
            words = [column for column in value_columns if types[first][column] == "word"]
            is_named = _count_known_names(rows[first]) or (words == [0] and not default_columns)
            has_header = bool(words and is_named)
        else:
            known_count = sum(_count_known_names(rows[i]) for i in (candidates[0], first))
            has_header = not default_columns or known_count > 0
        if not has_header:
            if 1 < len(above := rows.get(first - 1, ())) < width and is_usual_header(above):
                raise InputError(
                    f"the header has {len(above)} fields and the rows have {width}",
                    hint="name every column, and quote the values that contain the separator",
                )
            columns = names.normalize_names([*default_columns, *[""] * width][:width])
            return Layout(columns, False, count_rows_above(first), [], first)
        block = [first]

    levels, last = [i for i in block[:-1] if all(get_cells(i)[1:])], block[-1]
    if len(levels) > 1 and width > 1 and not any(get_cells(last)[1:]):
        # pandas writes a row for each column level, then a row that names the index.
        joined = [rows[last][0], *names.join_levels([get_cells(i)[1:] for i in levels])]
        return Layout(
            names.normalize_names(joined), True, count_rows_above(levels[0]), [], last + 1
        )
    if block[1:] and _has_repeats(get_cells(block[0])[1:]):
        # Two levels with no row for the index, whose name is then a level's name or blank.
        joined = ["", *names.join_levels([get_cells(index)[1:] for index in block])]
        return Layout(names.normalize_names(joined), True, count_rows_above(block[0]), [], last + 1)
    header = max(block, key=lambda index: _score_header(rows[index])) if block[1:] else last
    subheaders = [" ".join(rows[index]) for index in block if index > header]
    columns = names.normalize_names(get_cells(header))
    return Layout(columns, True, count_rows_above(header), subheaders, last + 1)


def is_comment(row: Row) -> bool:
    """A comment or a Markdown fence. A column may be named `#`, and a cell may be #N/A."""
    return bool(re.match(r"```|# \S|#+$" if len(row) == 1 else r"```|# \S", row[0]))


def _classify_cell(cell: str) -> str:
    if cell.lower() in MISSING_NUMBERS:
        return "empty"
    is_value = len(cell) < 100 and _NUMBER_OR_DATE.fullmatch(normalize("NFKC", cell))
    return "value" if is_value else "word"


def _has_repeats(row: Row) -> bool:
    return len(set(row) - {""}) < len(row) - row.count("")


def _count_known_names(row: Row) -> int:
    return len(set(map(names.to_key, row)) & names.KNOWN_KEYS)


def is_usual_header(row: Row) -> bool:
    """One known name may be chance, since `high` is also a value, unless it is a leading time."""
    return names.to_key(row[0]) in names.CLOCK or _count_known_names(row) >= min(2, len(row))


def _score_header(row: Row) -> tuple[int, int, int]:
    known_count = _count_known_names(row) if is_usual_header(row) else 0
    return known_count, len(set(row) - {""}), -sum(cell.startswith(("(", "[")) for cell in row)


def _find_header_block(labels: set[int], candidates: list[int], rows: dict[int, Row]) -> list[int]:
    """The adjacent rows of labels above the data. Later ones are totals or repeated headers.

    A usual header overrules apparent data above it, such as `Exported,2024-01-31`.
    """
    block: list[int] = []
    follows_data = False
    for index in candidates:
        row = rows[index]
        if index not in labels:
            follows_data |= 2 * (len(row) - row.count("")) > len(row)
        elif not follows_data:
            block.append(index)
        elif any(row == rows[earlier] for earlier in block):
            break
        elif is_usual_header(row) and any(i > index for i in set(candidates) - labels):
            block, follows_data = [index], False
    return block
