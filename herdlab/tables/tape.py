"""Trade tapes in normal form: one net action for each step, trader and asset."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from herdlab.core.array_types import BoolArray, FloatArray, Int8Array, Int32Array, IntArray
from herdlab.core.errors import InputError
from herdlab.core.messages import Message, Option
from herdlab.core.progress import Progress, ignore_progress
from herdlab.tables.column_detection import detect_source_format
from herdlab.tables.labels import Labels
from herdlab.tables.opening import Source, open_table
from herdlab.tables.read_report import DropReason, ReadReport
from herdlab.tables.row_filters import DEFAULT_MIN_TRADE_COUNT, Parties, drop_duplicate_rows
from herdlab.tables.table import Table
from herdlab.tables.time_buckets import compute_buckets, is_in_steps
from herdlab.tables.trade_log import TradeLog
from herdlab.tables.trade_prices import TradePrices, extract_busiest_prices
from herdlab.tables.trade_roles import SideEncoding, assign_trade_roles
from herdlab.tables.trade_sides import Legs, read_legs

_PARTY_ROLES = ("trader", "buyer", "seller", "counterparty")
_UNEXECUTED_STATUSES = (
    *("passive", "not asked", "failed", "reverted", "rejected", "cancelled", "canceled"),
    *("fail", "false"),
)


@dataclass(frozen=True)
class Tape:
    """Parallel arrays, sorted by step, trader and asset. A trader with no entry was idle."""

    step: Int32Array
    """Index into `steps`."""
    trader: Int32Array
    """Index into `traders`."""
    asset: Int32Array
    """Index into `assets`."""
    side: Int8Array
    """1 buy, -1 sell, 0 a stated hold or trades that cancel."""
    size: FloatArray
    """The absolute net amount, or the absolute net number of trades if there are no sizes."""
    traders: list[str]
    assets: list[str]
    steps: "pd.Index[Any]"
    """Each step's number in the file, or the UTC time at which its bucket starts."""
    bucket: str
    """A description of the length of a step."""
    read_report: ReadReport
    prices: TradePrices | None = None
    """Of the busiest asset or pair. None if the file has no prices."""
    inactive: "Tape | None" = None
    """The actions that `min_trades` and `max_traders` dropped, if any, on the same `steps`. A
    trade in a skipped bucket belongs to the step before it."""
    conflicts: "Tape | None" = None
    """The net of the rows dropped for stating different actions in one step, in the same form."""
    trades: TradeLog | None = None
    """The rows that the actions were netted from."""


def read_tape(source: Source, *, progress: Progress = ignore_progress, **options: Any) -> Tape:
    """Read trades from files or a DataFrame. `options` are the fields of `ReadOptions`."""
    with open_table(source, options, progress) as table:
        detect_source_format(table)
        return build_tape(table)


def build_tape(table: Table) -> Tape:
    encoding = assign_trade_roles(table)
    table.apply_row_filters()
    times = table.parse_times()
    if "status" in table.roles:
        is_unexecuted = table.encode_labels(table.roles["status"]).is_in(_UNEXECUTED_STATUSES)
        description = "a status such as failed, cancelled or passive"
        table.drop_rows(is_unexecuted, DropReason.NOT_A_TRADE, description)
    legs = read_legs(table, encoding, times)
    parties = Parties(table, [role for role in _PARTY_ROLES if role in table.roles])
    parties.drop_intermediaries(is_transfer=encoding is SideEncoding.TRANSFER)
    _count_input(table, parties, legs)

    arrays = [times.values, *parties.labels.codes, *legs.asset.codes, *legs.side]
    arrays += [
        *(() if legs.size is None else legs.size),
        *([] if legs.price is None else [legs.price]),
    ]
    drop_duplicate_rows(table, arrays)
    # Before any trader is dropped, since everyone's trades show the price.
    prices = extract_busiest_prices(table, times, legs)
    parties.drop_excluded()
    is_stepped = is_in_steps(table, times)
    conflict_mask = parties.mask & table.row_mask
    if is_stepped and legs.size is None and len(legs.side) == len(parties.mask) == 1:
        _drop_contradictions(table, times.values, parties.labels, legs)
    conflict_mask &= ~table.row_mask
    parties.warn_of_router()
    unfiltered_mask = parties.mask & table.row_mask
    parties.drop_inactive(1 if is_stepped else DEFAULT_MIN_TRADE_COUNT)
    active_mask = parties.mask & table.row_mask

    trader_count = int(np.count_nonzero(parties.count_trades()))
    starts, bucket = compute_buckets(table, times, trader_count)
    row_steps = np.maximum(np.searchsorted(starts, times.values, side="right") - 1, 0)

    def aggregate(party_mask: BoolArray) -> Tape:
        mask = party_mask[:, None] & legs.mask  # (party_count, leg_count, row_count)
        traders = Labels(parties.labels.codes[:, None], parties.labels.names).select(mask)
        assets = legs.asset.select(mask)
        trader_count, asset_count = len(traders.names), len(assets.names)
        if len(starts) * trader_count * asset_count >= 2**63:
            raise InputError(
                "has too many traders and assets",
                hint=Message("keep fewer with ", Option("min_trades"), " or ", Option("asset")),
            )
        cells = np.broadcast_to(row_steps, mask.shape)[mask] * trader_count + traders.codes
        sides = np.stack([legs.side, -legs.side][: len(mask)])[mask]
        sizes = None if legs.size is None else np.broadcast_to(legs.size, mask.shape)[mask]
        cells, net_sides, net_sizes = _compute_net_actions(
            cells * asset_count + assets.codes, sides, sizes
        )
        cells, asset = np.divmod(cells, asset_count)
        step, trader = np.divmod(cells, trader_count)
        return Tape(
            step=step.astype(np.int32),
            trader=trader.astype(np.int32),
            asset=asset.astype(np.int32),
            side=net_sides,
            size=net_sizes,
            traders=traders.names,
            assets=assets.names,
            steps=times.to_index(starts),
            bucket=bucket,
            read_report=table.report,
        )

    inactive_mask = unfiltered_mask & ~active_mask
    inactive = aggregate(inactive_mask) if inactive_mask.any() else None
    conflicts = aggregate(conflict_mask) if conflict_mask.any() else None
    trades = TradeLog.from_table(table, times, parties.labels, active_mask, legs)
    tape = aggregate(active_mask)
    return replace(tape, prices=prices, inactive=inactive, conflicts=conflicts, trades=trades)


def _count_input(table: Table, parties: Parties, legs: Legs) -> None:
    """Rows with a missing or unreadable value are counted; filtered rows and non-trades are not."""
    leg_mask = legs.mask & table.selected_mask
    side_counts = [int(np.count_nonzero((legs.side == side) & leg_mask)) for side in (1, -1)]
    has_party = [int(mask.any()) for mask in parties.mask]
    table.report.counts |= {
        "trader_count": int(
            np.count_nonzero(parties.labels.count_codes(parties.mask & table.data_mask))
        ),
        "asset_count": int(np.count_nonzero(legs.asset.count_codes(leg_mask))),
        # The counterparty buys where the first party sells.
        "buy_count": int(np.dot(has_party, side_counts[: len(has_party)])),
        "sell_count": int(np.dot(has_party, side_counts[::-1][: len(has_party)])),
    }


def _drop_contradictions(table: Table, steps: IntArray, traders: Labels, legs: Legs) -> None:
    """A row without a size states a step's action, so two that differ cannot both be right."""
    if table.options.keep_repeats:
        return
    rows = np.flatnonzero(table.row_mask)
    pairs = traders.codes[0, rows] * np.int64(len(legs.asset.names)) + legs.asset.codes[0, rows]
    pair_codes = pd.factorize(pairs)[0]
    cells = pd.factorize(steps[rows])[0] * (int(pair_codes.max()) + 1) + pair_codes
    stated = np.sort(cells * 4 + legs.side[0, rows] + 1)  # The low two bits hold the side.
    conflicts = stated[1:][(stated[1:] >> 2 == stated[:-1] >> 2) & (stated[1:] != stated[:-1])]
    if len(conflicts):
        is_conflict = np.zeros(len(steps), bool)
        is_conflict[rows] = np.isin(cells, conflicts >> 2)
        description = Message(
            "different actions for one step, trader and asset, first at step "
            f"{steps[is_conflict].min()} (",
            Option("keep_repeats"),
            " nets them)",
        )
        table.drop_rows(is_conflict, DropReason.CONFLICT, description)


def _compute_net_actions(
    cells: IntArray, sides: Int8Array, sizes: FloatArray | None
) -> tuple[IntArray, Int8Array, FloatArray]:
    """The distinct cells in order, and the side and size of the signed sum in each."""
    order = np.argsort(cells)
    cells, sides = cells[order], sides[order]
    signed = sides.astype(np.float64) if sizes is None else sizes[order] * sides
    starts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
    with np.errstate(over="ignore", invalid="ignore"):
        net = np.nan_to_num(np.add.reduceat(signed, starts))
        gross = np.add.reduceat(np.abs(signed, out=signed), starts)
    net[np.abs(net) <= 1e-12 * gross] = 0  # 0.1 + 0.2 - 0.3 is not a buy.
    # A stated side stands even if its size is 0, as when a trader had nothing to sell.
    direction = np.where(gross > 0, net, np.add.reduceat(sides, starts, dtype=np.int32))
    return cells[starts], np.sign(direction).astype(np.int8), np.abs(net)
