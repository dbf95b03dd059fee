"""The orders, fills, events, cash flows and rejections of one step."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from herdlab.market.order_book import OpenOrder
from herdlab.storage.codes import NO_ID, REASONS
from herdlab.storage.rows import EventRow, RecordRow, Row, StepRows


class Rejection(NamedTuple):
    """The reason code for an order, or the unfilled part of one, that did not trade."""

    order: int
    kind: int
    asset: int
    side: int
    reason: int


class Journal:
    __slots__ = ("cash_flows", "events", "fills", "orders", "rejections", "step")

    def __init__(self, step: int) -> None:
        self.step = step
        self.orders: list[Row] = []
        self.fills: list[Row] = []
        self.events: list[EventRow] = []
        self.cash_flows: list[Row] = []
        self.rejections: defaultdict[int, list[Rejection]] = defaultdict(list)

    def record_event(
        self, kind: str, trader: int = NO_ID, asset: int = NO_ID, /, **detail: object
    ) -> None:
        self.events.append((self.step, kind, trader, asset, json.dumps(detail)))

    def record_closed_order(self, order: OpenOrder, reason: int) -> None:
        """Record that the exchange closed an open order."""
        # In some scenarios most orders are closed here, and `json.dumps` would double their cost.
        detail = f'{{"order": {order.id}, "reason": "{REASONS[reason]}"}}'
        self.events.append((self.step, "order closed", order.trader, order.asset, detail))
        rejection = Rejection(order.id, order.kind, order.asset, order.side, reason)
        self.rejections[order.trader].append(rejection)

    def build_step_rows(
        self,
        actions: list[Row],
        prices: list[Row],
        records: Sequence[RecordRow],
        post_reads: Sequence[Row],
    ) -> StepRows:
        return StepRows(
            self.step, actions, self.orders, self.fills, prices, self.events,
            self.cash_flows, records, post_reads,
        )  # fmt: skip
