"""The orders that entered each call auction, reconstructed from a run file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from pydantic import BaseModel

from herdlab.core.array_types import IntArray
from herdlab.storage import codes
from herdlab.storage.reader import RunReader
from herdlab.storage.rows import StepRows

_TRADE_KINDS = (codes.MARKET, codes.LIMIT, codes.TRIGGERED, codes.FORCED)
_SHORTFALL_REASONS = (
    *(codes.INSUFFICIENT_CASH, codes.INSUFFICIENT_UNITS),
    *(codes.INSUFFICIENT_MARGIN, codes.CREDIT_LIMIT),
)
_ENTRY_REASONS = (codes.NO_REASON, codes.PRICE_LIMIT, codes.NO_COUNTERPARTY)

Level = tuple[int, int, int]
"""Asset, side and limit price. A price of 0 means no limit."""


class _ClosedOrder(BaseModel):
    order: int
    reason: str


@dataclass
class _Order:
    trader: int
    level: Level
    remaining: int
    """0 if the order was cut to what its owner could fund: the file does not store that size."""
    stays_open: bool


def iter_auctions(reader: RunReader, step_count: int) -> Iterator[Counter[Level]]:
    """Yield the quantity at each level in each step's auction, in the ledger's integer units.

    An order that was cut for lack of funds counts with the quantity that it traded in the step.
    """
    orders: dict[int, _Order] = {}
    for rows in islice(reader.iter_steps(), step_count):
        _enter_orders(orders, rows)
        expired_ids = set()
        for _, kind, _, _, detail in rows.events:
            if kind == "order closed":
                closed = reader.decode_json(detail, _ClosedOrder)
                if closed.reason == codes.REASONS[codes.EXPIRED]:
                    expired_ids.add(closed.order)
                else:
                    orders.pop(closed.order, None)
        traded: defaultdict[int, int] = defaultdict(int)
        for _, _, _, _, quantity, _, _, bid_id, _, ask_id, _, _ in rows.fills:
            traded[bid_id] += quantity
            traded[ask_id] += quantity
        levels = Counter[Level]()
        for order_id, order in list(orders.items()):
            levels[order.level] += order.remaining or traded[order_id]
            is_filled = 0 < order.remaining <= traded[order_id]
            order.remaining = max(order.remaining - traded[order_id], 0)
            if is_filled or not order.stays_open or order_id in expired_ids:
                del orders[order_id]
        yield +levels


def read_auction_results(reader: RunReader, step_count: int) -> IntArray:
    """Return the price and the volume, shape (step_count * asset_count, 2)."""
    sql = "SELECT price, volume FROM price_rows WHERE step < ? ORDER BY step, asset"
    return reader.query_integers(sql, [step_count])


def _enter_orders(orders: dict[int, _Order], rows: StepRows) -> None:
    for order_id, _, trader, filled, outcome, reason, *fields in sorted(rows.orders):
        kind, asset, side, quantity, price, _, target, _ = fields
        if kind == codes.CANCEL and not reason:
            for key in list(orders) if target == codes.NO_ID else orders.keys() & {target}:
                if (orders[key].trader, orders[key].level[0]) == (trader, asset):
                    del orders[key]
        elif kind in _TRADE_KINDS and (filled or reason in _ENTRY_REASONS + _SHORTFALL_REASONS):
            size = 0 if reason in _SHORTFALL_REASONS else quantity
            orders[order_id] = _Order(trader, (asset, side, price), size, outcome == codes.OPEN)
