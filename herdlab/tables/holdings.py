"""Holdings by period, as in 13F filings: who held what at each date."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from herdlab.core.array_types import FloatArray, Int32Array
from herdlab.tables import names
from herdlab.tables.column_detection import (
    assign_role,
    build_missing_column_error,
    detect_role,
    detect_trader_role,
    find_candidates,
    list_identifier_columns,
)
from herdlab.tables.column_values import contains_numbers
from herdlab.tables.read_report import DropReason, ReadReport
from herdlab.tables.row_filters import Parties, drop_duplicate_rows, read_assets
from herdlab.tables.table import Table
from herdlab.tables.time_roles import require_time_role

_SIZE_KEYS = (*names.POSITION[:-1], "shares", "weight", "value", *names.SIZE)
_FILING_ROLES = {
    "filing": ("accessionnumber", "accessionno", "accession"),
    "filing date": ("filingdate", "datefiled", "filedat"),
    "amendment type": ("amendmenttype",),
}


@dataclass(frozen=True)
class Holdings:
    """Parallel arrays with an entry for each position, sorted by step, trader and asset."""

    step: Int32Array
    trader: Int32Array
    asset: Int32Array
    size: FloatArray
    """Never 0; negative for a short position; 1 if the file gives no amounts."""
    steps: "pd.Index[Any]"
    """Each period's date or number, oldest first."""
    traders: list[str]
    assets: list[str]
    read_report: ReadReport


def build_holdings(table: Table) -> Holdings:
    """Read a row for each period, holder and asset. The lines of one position are summed."""
    cause = ": holdings need a period, since herding shows in the changes from one to the next"
    require_time_role(table, names.PERIOD, cause=cause)
    detect_trader_role(table, names.HOLDER)
    if not detect_role(table, "asset", ("cusip", "isin", *names.ASSET)):
        raise build_missing_column_error(table, "asset", list_identifier_columns(table))
    size_column = detect_role(table, "size", _SIZE_KEYS, contains_numbers)
    if not size_column:
        table.report.add_note("no column gives a size, so each position counts as 1")
    for role, keys in _FILING_ROLES.items():
        assign_role(table, role, find_candidates(table, role, keys, exact=True)[:1])
    table.apply_row_filters()

    times, assets, holders = table.parse_times(), read_assets(table), Parties(table, ["trader"])
    table.report.counts |= {
        "trader_count": len(holders.labels.list_names(table.data_mask)),
        "asset_count": len(assets.list_names(table.selected_mask)),
    }
    holders.drop_excluded()
    sizes = table.parse_numbers(size_column) if size_column else np.ones(len(table.row_mask))
    table.drop_unreadable_rows(size_column or "", np.isnan(sizes), "size")
    positions = {"period": times.values, "holder": holders.labels.codes[0], "asset": assets.codes}
    _drop_restated_positions(table, pd.DataFrame(positions))
    table.drop_rows(sizes == 0, DropReason.MISSING_VALUE, "a position of zero")
    drop_duplicate_rows(table, [*positions.values(), sizes])
    holders.drop_inactive(default_min_trade_count=1)

    row_steps, periods = pd.factorize(times.values[table.row_mask], sort=True)
    table.report.counts["period_count"] = len(periods)
    traders, assets = holders.labels.select(table.row_mask[None]), assets.select(table.row_mask)
    totals = (
        pd.Series(sizes[table.row_mask]).groupby([row_steps, traders.codes, assets.codes]).sum()
    )
    totals = totals[totals != 0]
    step, trader, asset = (totals.index.get_level_values(n).to_numpy(np.int32) for n in range(3))
    return Holdings(
        step=step,
        trader=trader,
        asset=asset,
        size=np.asarray(totals, np.float64) if size_column else np.ones(len(totals)),
        steps=times.to_index(periods),
        traders=traders.names,
        assets=assets.names,
        read_report=table.report,
    )


def _drop_restated_positions(table: Table, rows: pd.DataFrame) -> None:
    """Apply amendments as Form 13F defines them.

    A restatement replaces every earlier filing of its holder and period, and an amendment of new
    holdings adds to them. A later filing of unknown type replaces the positions that it lists.
    """
    roles = table.roles
    if not (column := roles.get("filing", roles.get("filing date"))):
        return
    filings = rows.assign(filing=table.encode_labels(column).codes)[table.row_mask]
    if filings.groupby(["period", "holder"])["filing"].nunique().max() == 1:
        return
    if "filing date" in roles:
        rows["date"] = table.parse_times(roles["filing date"]).values
    if "filing" in roles:
        rows["filing"] = table.encode_labels(roles["filing"]).codes
    rows["order"] = rows.groupby([key for key in ("date", "filing") if key in rows]).ngroup()
    is_addition = is_restatement = np.zeros(len(rows), bool)
    if "amendment type" in roles:
        types = table.encode_labels(roles["amendment type"])
        is_addition, is_restatement = types.is_in(["new holdings"]), types.is_in(["restatement"])
    is_restated = np.zeros(len(rows), bool)
    for replaces, keys in (
        (is_restatement, ["period", "holder"]),
        (~is_addition, ["period", "holder", "asset"]),
    ):
        rows["replacement"] = rows["order"].where(replaces & table.row_mask, -1)
        is_restated |= (
            rows["order"] < rows.groupby(keys)["replacement"].transform("max")
        ).to_numpy()
    table.drop_rows(is_restated, DropReason.DUPLICATE, "restated by a later filing")
