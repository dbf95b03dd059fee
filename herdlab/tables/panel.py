"""Panels of prices: a row for each time and a column for each asset."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from herdlab.core.array_types import FloatArray
from herdlab.core.errors import InputError
from herdlab.core.messages import Command, Message, Option
from herdlab.tables import limits, names
from herdlab.tables.bars import find_headerless_close
from herdlab.tables.column_detection import detect_role, find_candidates, list_identifier_columns
from herdlab.tables.column_values import has_repeats
from herdlab.tables.errors import AmbiguousTableError, LimitError
from herdlab.tables.prices import (
    check_not_returns,
    contains_prices,
    detect_price_time_role,
    drop_repeated_times,
    find_asset_columns,
    parse_price_times,
    read_prices,
)
from herdlab.tables.read_report import DropReason, ReadReport, format_count, format_list
from herdlab.tables.row_filters import check_requested_assets, read_assets
from herdlab.tables.table import Table
from herdlab.tables.time_roles import require_time_role

_FIELD_NAME = re.compile("id|no|number|code|qty|quantity|amount|volume|count|fee|fees|hash|balance")
_MAX_MEDIAN_LOG_MOVE = 0.3
"""Prices persist. Identifiers and trade sizes typically change by more than this between rows."""


@dataclass(frozen=True)
class Panel:
    closes: pd.DataFrame
    """Oldest first, with assets in order of name. NaN where an asset has no price."""
    read_report: ReadReport


def build_panel(table: Table) -> Panel:
    """Read a column for each asset, or a row for each time and asset."""
    detect_price_time_role(table)
    is_long = find_candidates(table, "price", names.CLOSE, contains_prices) and detect_role(
        table, "asset", names.ASSET, exact=True
    )
    closes = _read_long_panel(table) if is_long else _read_wide_panel(table)
    if closes.shape[1] < 2:
        raise InputError(
            "has the prices of one asset, not a panel",
            hint=Message("read those with ", Command("diagnose", table.report.source)),
        )
    if missing_count := int(np.count_nonzero(np.isnan(closes.to_numpy()))):
        table.report.add_note(f"{format_count(missing_count, 'price')} of {closes.size:,} missing")
    table.report.counts["asset_count"] = closes.shape[1]
    return Panel(closes.sort_index(), table.report)


def _read_wide_panel(table: Table) -> pd.DataFrame:
    if find_headerless_close(table) or not (columns := find_asset_columns(table)):
        return pd.DataFrame()
    if table.options.asset:
        check_requested_assets(table, list(columns))
        requested = {name.strip().casefold() for name in table.options.asset}
        columns = {name: c for name, c in columns.items() if name.casefold() in requested}
    table.check_short_rows(is_allowed=table.columns[-1] not in columns.values())
    table.apply_row_filters()
    _check_cell_count(len(table.row_mask), len(columns))
    times = parse_price_times(table)
    assets = sorted(columns)
    grid = _parse_grid(table, [columns[asset] for asset in assets])

    is_price = np.ones(len(assets), bool)
    invalid_count = 0
    for index in np.flatnonzero(~((grid.min(axis=0) > 0) & (grid.max(axis=0) < np.inf))):
        values, column = grid[:, index], columns[assets[index]]
        values[np.isinf(values)] = np.nan
        is_price[index] = not np.isnan(values[table.row_mask]).all()
        if is_price[index]:
            invalid_count += table.check_readable(column, np.isnan(values), "numbers")
            check_not_returns(column, values[table.row_mask])
            invalid_count += int((values[table.row_mask] <= 0).sum())
            values[values <= 0] = np.nan
    skipped = [assets[index] for index in np.flatnonzero(~is_price)]
    if skipped:
        assets, grid = (
            [a for a, keep in zip(assets, is_price, strict=True) if keep],
            grid[:, is_price],
        )
        table.report.add_note(f"skipped columns without numbers: {format_list(skipped, 5)}")
    rows = np.flatnonzero(table.row_mask)
    first_rows = rows[np.argsort(times.values[rows], kind="stable")[:40]]
    _check_price_evidence(table, assets, grid[first_rows], [columns[name] for name in skipped])
    if invalid_count:
        cells = format_count(invalid_count, "cell")
        table.report.add_note(f"took {cells} with no positive number as missing")
    if np.isnan(grid[:, :1]).any():
        table.drop_rows(np.isnan(grid).all(axis=1), DropReason.MISSING_VALUE, "no price")
    drop_repeated_times(table, times, times.values, grid)
    closes = pd.DataFrame(grid, times.to_index(times.values), assets, copy=False)
    return closes if table.row_mask.all() else closes[table.row_mask]


def _parse_grid(table: Table, columns: list[str]) -> FloatArray:
    """Shape (row_count, column_count), in column-major order."""
    cells = table.first_part.cells.select(columns)
    if len(cells) == len(table.row_mask) and set(cells.schema.types) <= {pa.float64(), pa.int64()}:
        grid = np.empty((len(cells), len(columns)), order="F")
        start = 0
        for batch in cells.to_batches():
            grid[start : start + len(batch)] = batch.to_tensor(null_to_nan=True, row_major=False)
            start += len(batch)
        return grid
    return np.array([table.parse_numbers(column, strict=False) for column in columns]).T


def _check_price_evidence(
    table: Table, assets: list[str], first_prices: FloatArray, text_columns: list[str]
) -> None:
    """Refuse a table of numbers that are not prices, unless an option says that they are."""
    if not assets:
        raise _build_not_a_panel_error(table, "no column holds prices")
    if table.options.kind:
        return
    moves = np.abs(np.diff(np.log(first_prices), axis=0))
    move_counts = np.maximum(np.isfinite(moves).sum(axis=0), 10)
    is_erratic = 2 * (moves > _MAX_MEDIAN_LOG_MOVE).sum(axis=0) > move_counts
    fields = [
        asset
        for asset in assets
        if asset not in table.ticker_columns
        and not (asset.isupper() and len(asset) <= 4)
        and any(map(_FIELD_NAME.fullmatch, names.split_words(asset)[-1:]))
    ]
    erratic = [assets[index] for index in np.flatnonzero(is_erratic)]
    categories = [column for column in text_columns[:20] if has_repeats(table, column)]
    for columns, finding in (
        (fields, "the names of {} are not those of assets"),
        (erratic, "the values of {} jump too much to be prices"),
        (categories, "there is text in {}"),
    ):
        finding = finding.format(format_list(columns, 4))
        if len(columns) >= max(1, len(assets) / 5):
            raise _build_not_a_panel_error(table, finding)
        if columns and columns is not categories:
            table.report.warnings.append(f"read as assets, although {finding}")


def _read_long_panel(table: Table) -> pd.DataFrame:
    if "time" not in table.roles:
        require_time_role(table)
    price = detect_role(table, "price", names.CLOSE, contains_prices) or ""
    sizes = names.match_columns(table.columns, names.SIZE[:4], exact=True)
    if sizes and names.to_key(price) == "price" and not table.options.kind:
        raise _build_not_a_panel_error(table, f"{format_list([price, *sizes])} describe trades")
    table.apply_row_filters()
    times, assets, prices = table.parse_times(), read_assets(table), read_prices(table)
    keys = pd.factorize(times.values)[0] * len(assets.names) + assets.codes
    drop_repeated_times(table, times, keys, prices)
    rows, distinct_times = pd.factorize(times.values[table.row_mask])
    assets = assets.select(table.row_mask)
    if len(assets.names) > 1 and len(rows) < 1.2 * len(distinct_times) and not table.options.kind:
        raise _build_not_a_panel_error(table, "its assets have prices at different times")
    _check_cell_count(len(distinct_times), len(assets.names))
    grid = np.full((len(distinct_times), len(assets.names)), np.nan)
    grid[rows, assets.codes] = prices[table.row_mask]
    return pd.DataFrame(grid, times.to_index(distinct_times), assets.names).sort_index(axis=1)


def _build_not_a_panel_error(table: Table, finding: str) -> AmbiguousTableError:
    traders = [column for column in list_identifier_columns(table) if has_repeats(table, column)]
    return AmbiguousTableError(
        f"is not a tape, since no column names a trader, nor a price panel, since {finding}",
        [*({"trader_column": column} for column in traders[:2]), {"kind": "panel"}],
    )


def _check_cell_count(time_count: int, asset_count: int) -> None:
    if time_count * asset_count > limits.MAX_PANEL_CELL_COUNT:
        raise LimitError(
            f"{time_count:,} times by {asset_count:,} assets is over the limit of "
            f"{limits.MAX_PANEL_CELL_COUNT:,} prices",
            hint=Message("keep fewer with ", Option("where"), " or ", Option("asset")),
        )
