"""Price bars: one close for each time, oldest first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.core.errors import InputError
from herdlab.core.progress import Progress, ignore_progress
from herdlab.tables import names
from herdlab.tables.column_detection import build_missing_column_error, detect_role
from herdlab.tables.column_values import contains_numbers, contains_row_numbers
from herdlab.tables.errors import AmbiguousTableError
from herdlab.tables.opening import Source, open_table
from herdlab.tables.prices import (
    contains_prices,
    detect_price_time_role,
    drop_repeated_times,
    find_asset_columns,
    parse_price_times,
    read_prices,
)
from herdlab.tables.read_report import ReadReport, format_count, format_list
from herdlab.tables.row_filters import check_requested_assets, read_assets
from herdlab.tables.source_formats import BAR_COLUMN_ORDERS
from herdlab.tables.table import Table
from herdlab.tables.time_buckets import format_duration
from herdlab.tables.times import DAY

_BINANCE_COLUMN_COUNT = 12


@dataclass(frozen=True)
class Bars:
    closes: "pd.Series[float]"
    """Oldest first. The index is UTC times, the file's steps, or positions if it has neither."""
    read_report: ReadReport
    is_heikin_ashi: bool = False
    """The bars are averages: each open is the mean of the previous open and close."""


def read_bars(
    source: "Source | pd.Series[float] | FloatArray",
    *,
    progress: Progress = ignore_progress,
    **options: Any,
) -> Bars:
    """Read one asset's prices from files, a DataFrame, a Series or an array.

    A bare column of prices is taken as oldest first. `options` are the fields of `ReadOptions`.
    """
    with open_table(_to_table_source(source), options, progress) as table:
        detect_price_time_role(table)
        detect_role(table, "asset", names.ASSET, exact=True)
        table.roles["price"] = _choose_price_column(table)
        table.apply_row_filters()
        return _build_bars(table)


def find_headerless_close(table: Table) -> str | None:
    """The close in the exchange's column order under which each high and low bounds its bar."""
    columns = table.list_free_columns()
    if table.has_header or "time" not in table.roles or len(columns) < 4:
        return None
    values = {column: table.parse_numbers(column, strict=False)[:1000] for column in columns[:5]}
    exchanges: dict[str, str] = {}
    for exchange, order in BAR_COLUMN_ORDERS.items():
        fields = dict(zip(order.split(), columns, strict=False))
        if len(fields) == len(order.split()):
            bar = np.array([values[fields[field]] for field in ("low", "open", "close", "high")])
            is_bar = (bar[0] == bar.min(axis=0)) & (bar[3] == bar.max(axis=0)) & (bar[0] > 0)
            if is_bar.sum() > 0.98 * np.isfinite(bar).all(axis=0).sum():
                exchanges.setdefault(fields["close"], exchange)
    if len(table.columns) == _BINANCE_COLUMN_COUNT and columns[3] not in exchanges:
        exchanges = exchanges or {columns[3]: "Binance"}
    if len({values[column].tobytes() for column in exchanges}) > 1:
        raise AmbiguousTableError(
            f"has no header, and fits the column orders of {' and of '.join(exchanges.values())}",
            ({"price_column": column} for column in exchanges),
        )
    for column, exchange in exchanges.items():
        table.report.add_note(f"no header: the columns are in the order of {exchange}")
        return column
    return None


def _to_table_source(source: Any) -> Source:
    is_list = isinstance(source, list | tuple) and source and isinstance(source[0], int | float)
    if isinstance(source, pd.Series):
        return source.to_frame("close")
    if isinstance(source, np.ndarray) or is_list:
        if np.ndim(source) != 1:
            raise InputError(
                "an array of prices must have one dimension", hint="pass one asset's closes"
            )
        return pd.DataFrame({"close": source})
    return source  # type: ignore[no-any-return]


def _choose_price_column(table: Table) -> str:
    if column := table.get_stated_column("price") or find_headerless_close(table):
        return column
    asset_columns = find_asset_columns(table)
    if "asset" not in table.roles:
        requested = {name.casefold() for name in table.options.asset}
        matches = [c for name, c in asset_columns.items() if name.casefold() in requested]
        if len(matches) == 1:
            return matches[0]
        if len(asset_columns) > 1 and table.has_header:
            raise AmbiguousTableError(
                f"has no close, but columns {format_list(list(asset_columns), 8)}",
                ({"asset": name} for name in list(asset_columns)[:2]),
            )
        check_requested_assets(table, list(asset_columns))
    if column := detect_role(table, "price", names.CLOSE, contains_prices):
        return column
    columns = list(asset_columns.values())
    if len(columns) == 1 and names.to_key(columns[0]) not in names.BAR_FIELD:
        return columns[0]
    candidates = [
        column
        for column in table.list_free_columns()[:20]
        if contains_numbers(table, column) and not contains_row_numbers(table, column)
    ]
    raise build_missing_column_error(table, "price", candidates)


def _build_bars(table: Table) -> Bars:
    times, report = parse_price_times(table), table.report
    assets = read_assets(table).select(table.row_mask).names
    if len(assets) > 1:
        raise AmbiguousTableError(
            f"has prices of {format_list(assets, 5)}", ({"asset": name} for name in assets[:2])
        )
    closes = read_prices(table)
    _check_short_rows(table, closes)
    drop_repeated_times(table, times, times.values, closes)

    rows = np.flatnonzero(table.row_mask)
    index = times.values[rows] if "time" in table.roles else np.arange(len(rows))
    if (is_decreasing := np.diff(index) < 0).any():
        report.add_note(
            "the newest row came first" if is_decreasing.all() else "sorted rows by time"
        )
        order = np.argsort(index, kind="stable")
        rows, index = rows[order], index[order]
    if times.is_dated and len(index) > 2:
        _report_spacing(report, np.diff(index))
    series = pd.Series(closes[rows], times.to_index(index), name="close")
    _warn_of_split(report, series)
    opens = _read_bar_field(table, "open")
    is_heikin_ashi = opens is not None and _is_heikin_ashi(opens[rows], closes[rows])
    if is_heikin_ashi:
        report.warnings.append(
            "these are Heikin-Ashi bars: each open is the mean of the previous open and close, "
            "and each close is an average and not a traded price. Use ordinary bars"
        )
    return Bars(series, report, is_heikin_ashi)


def _read_bar_field(table: Table, field: str) -> FloatArray | None:
    """The column that is named like the close, with `field` in place of `close`."""
    key = names.to_key(table.roles["price"]).removeprefix("adj").replace("close", field)
    columns = names.match_columns(table.list_shared_columns(), [key], exact=True)
    if not columns or columns[0] == table.roles["price"]:
        return None
    try:
        return table.parse_numbers(columns[0], strict=False)
    except AmbiguousTableError:  # The column is only for checks, so it must not stop the read.
        return None


def _check_short_rows(table: Table, closes: FloatArray) -> None:
    """If a row omits a field before its close, the close is outside the bar."""
    if not (is_short := table.find_short_rows() & table.row_mask).any():
        return
    lows, highs = _read_bar_field(table, "low"), _read_bar_field(table, "high")
    if lows is not None and highs is not None:
        is_outside = (closes < lows) | (closes > highs) | (lows > highs)
        is_usual = is_outside[table.row_mask & ~is_short].any()  # As for an adjusted close.
        table.check_short_rows(is_allowed=bool(is_usual or not is_outside[is_short].any()))


def _is_heikin_ashi(opens: FloatArray, closes: FloatArray) -> bool:
    bodies = np.abs(closes - opens)[:-1]
    errors = np.abs(opens[1:] - (opens[:-1] / 2 + closes[:-1] / 2))[bodies > 0]
    # An ordinary bar opens near the previous close, half a body from the mean. Rounding allows
    # some exceptions.
    return len(errors) >= 20 and bool(np.mean(errors < 0.1 * bodies[bodies > 0]) > 0.7)


def _warn_of_split(report: ReadReport, closes: "pd.Series[float]") -> None:
    moves = np.abs(np.diff(np.log(closes.to_numpy())))
    if len(moves) > 20 and moves.max() > max(np.log(1.4), 10 * np.quantile(moves, 0.95)):
        bar = int(moves.argmax()) + 1
        report.warnings.append(
            f"the price goes from {closes.iloc[bar - 1]:g} to {closes.iloc[bar]:g} at "
            f"{closes.index[bar]}. If that is a split or a typing error, use adjusted prices"
        )


def _report_spacing(report: ReadReport, spacings: IntArray) -> None:
    widths, counts = np.unique(spacings, return_counts=True)
    width = int(widths[np.argmax(counts)])
    if counts.max() < len(spacings) / 4:
        report.add_note("the bars are unevenly spaced")
        return
    # Weekends and long weekends are not gaps in daily bars.
    gaps = spacings[spacings > (4.5 * DAY if width == DAY else 1.5 * width)]
    text = f"bars of {format_duration(width)}"
    if len(gaps):
        longest = format_duration(int(gaps.max()))
        text += (
            f" with {format_count(len(gaps), 'gap')} (longest {longest}); returns across gaps count"
        )
    report.add_note(text)
