"""What bars and panels share: their times, their price columns, and rows that repeat a time."""

import re

import numpy as np
import pandas as pd

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Message, Option
from herdlab.tables import names
from herdlab.tables.column_values import contains_row_numbers
from herdlab.tables.read_report import DropReason, format_list
from herdlab.tables.table import Table
from herdlab.tables.time_roles import detect_time_role
from herdlab.tables.times import Times

_ASSET_CLOSE_PATTERNS = [
    re.compile(rf"(?i){field}[ _.](.+)|(.+?)[ _.]{field}")
    for field in ("adj(?:usted)?[ _.]?close", "adjusted", "close")
]


def detect_price_time_role(table: Table) -> None:
    """Prices need no times, so a column of them that goes unnoticed could reverse time."""
    first = table.columns[0]
    if not table.columns[1:] and not table.options.time_column:
        return
    if not detect_time_role(table) and first in (names.format_unnamed_column(1), "0"):
        table.roles["time"] = first


def contains_prices(table: Table, column: str) -> bool:
    """yfinance writes `Price`, the name of a column level, above the row numbers."""
    is_index = bool(table.columns[1:]) and contains_row_numbers(table, column)
    return not is_index or "clos" in names.to_key(column)


def parse_price_times(table: Table) -> Times:
    if "time" not in table.roles:
        table.report.add_note("there are no times, so the first row is taken as the oldest")
        return Times(np.arange(len(table.row_mask)), is_dated=False)
    times = table.parse_times()
    if not (table.has_header or times.is_dated or table.options.time_column):
        strides = np.unique(np.diff(times.values[table.row_mask]))
        if len(strides) > 1 or not strides.all():
            raise InputError(
                "has no header, and its first column neither counts nor dates the rows",
                hint=Message(
                    "add a header or, for prices with decimal commas, pass ", Option("decimal", ",")
                ),
            )
    return times


def find_asset_columns(table: Table) -> dict[str, str]:
    """The price column of each asset in a wide table. Empty for the bars of one asset."""
    taken = set(table.roles.values())
    named = [c for c in table.columns if c not in taken and c not in table.ticker_columns]
    if index_columns := [column for column in named[:20] if not contains_prices(table, column)]:
        table.report.add_note(f"skipped row numbers: {format_list(index_columns)}")
    taken.update(index_columns)
    if table.has_header:
        taken.update(column for column in named if re.fullmatch(r"column \d+", column))
    named = [column for column in named if column not in taken]
    if names.match_columns(named, names.CLOSE, exact=True):
        return {}
    for pattern in _ASSET_CLOSE_PATTERNS:
        if columns := {m[1] or m[2]: c for c in named if (m := pattern.fullmatch(c))}:
            return columns
    # LOW and OPEN are also tickers, so it takes several such names to make a bar.
    bar_field_count = sum(names.to_key(column) in names.BAR_FIELD for column in named)
    if bar_field_count > 2 or len(names.match_columns(named, names.CLOSE)) == 1:
        return {}
    return {column: column for column in table.columns if column not in taken}


def read_prices(table: Table) -> FloatArray:
    prices = table.parse_numbers(column := table.roles["price"])
    table.drop_unreadable_rows(column, np.isnan(prices), "price")
    check_not_returns(column, prices[table.row_mask])
    table.drop_rows(prices <= 0, DropReason.INVALID_PRICE, "a price of zero or less")
    return prices


def check_not_returns(column: str, prices: FloatArray) -> None:
    if (negative_count := np.count_nonzero(prices < 0)) > max(1, len(prices) / 20):
        raise InputError(
            f"{negative_count:,} values are negative, as returns would be",
            hint=Message("give prices, or name their column with ", Option("price_column")),
            context=f"column {to_single_line(column, 60)}",
        )


def drop_repeated_times(table: Table, times: Times, keys: IntArray, values: FloatArray) -> None:
    """Of rows with one key, keep one if their `values` agree, and none if they differ."""
    rows = np.flatnonzero(table.row_mask)
    differences = np.diff(keys[rows])
    if (differences > 0).all() or (differences < 0).all():
        return
    if not len(rows := rows[pd.Index(keys[rows]).duplicated(keep=False)]):
        return
    groups = pd.DataFrame(values[rows]).groupby(keys[rows])
    low, high = groups.transform("min").to_numpy(), groups.transform("max").to_numpy()
    is_conflict, is_repeat = np.zeros((2, len(keys)), bool)
    is_conflict[rows] = (high - low > 1e-12 * np.abs(high)).any(axis=1)
    is_repeat[rows] = pd.Index(keys[rows]).duplicated()
    if is_conflict.any():
        first = times.to_index(times.values[is_conflict].min(keepdims=True))[0]
        if np.count_nonzero(is_conflict) > max(4, np.count_nonzero(table.row_mask) / 2):
            raise InputError(
                f"most times, such as {first}, have several rows that differ",
                hint=Message(
                    *("keep one series with ", Option("where"), " or ", Option("asset_column")),
                    *(", or name a finer time with ", Option("time_column")),
                ),
            )
        description = f"different values for one time, first at {first}"
        table.drop_rows(is_conflict, DropReason.CONFLICT, description)
    values[rows] = low.reshape(values[rows].shape)  # A repeat may fill a gap in the first row.
    table.drop_rows(is_repeat, DropReason.DUPLICATE, "the time and price of another row")
