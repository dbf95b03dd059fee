"""Replay from orders: executes the stored orders on a new exchange.

It needs neither the scenario nor the traders' code, and works in every later release.
"""

import json
import struct
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from pydantic import BaseModel

from herdlab.market.exchange import Exchange
from herdlab.market.ledger import Account
from herdlab.market.orders import Order, Rules, Terms, to_millionths
from herdlab.runner.divergence import check_step
from herdlab.storage.codes import NO_ID, TRANSFER, TRIGGERED
from herdlab.storage.reader import RunReader
from herdlab.storage.rows import OrderRow, PriceRow, Row, StepRows

# The exchange generates these kinds of event again. The other kinds are its input, or are copied.
_GENERATED_EVENT_KINDS = ("order closed", "liquidity", "margin call", "bad debt", "halt")
# The columns from `kind` on are the fields of `Order`.
_TRADER_COLUMN, _KIND_COLUMN = map(OrderRow._fields.index, ("trader", "kind"))


class _Payout(BaseModel):
    amount: float


def replay_orders(reader: RunReader) -> Iterator[StepRows]:
    """Yield each replayed step, after checking it against the run file."""
    accounts = [Account(t.id, t.group_id, t.cash, json.loads(t.holdings)) for t in reader.traders]
    digest = b""
    try:
        exchange = Exchange(reader.assets, accounts)
        for stored in reader.iter_steps():
            replayed = _replay_step(exchange, stored, reader)
            digest = replayed.compute_digest(digest)
            check_step(stored, replayed, reader)
            yield replayed
    except (ArithmeticError, struct.error) as error:
        # The exchange assumes validated settings, so a stored value is out of range.
        raise reader.build_damage_error(error) from error


def _replay_step(exchange: Exchange, stored: StepRows, reader: RunReader) -> StepRows:
    accounts = exchange.ledger.accounts
    for event in stored.events:
        _, kind, trader, asset, detail = event
        if kind == "rules":
            exchange.set_rules(reader.decode_json(detail, Rules))
        elif kind == "terms" and trader != NO_ID:
            exchange.set_terms(accounts[trader], reader.decode_json(detail, Terms))
        elif kind in ("dividend", "redemption") and asset in range(len(reader.assets)):
            declare = (
                exchange.declare_dividend if kind == "dividend" else exchange.declare_redemption
            )
            declare(asset, to_millionths(reader.decode_json(detail, _Payout).amount))
        elif kind not in _GENERATED_EVENT_KINDS:
            exchange.journal.events.append(event)
    for _, trader, _, cash_flow_kind, amount in stored.cash_flows:
        if cash_flow_kind == TRANSFER:
            exchange.transfer_cash(accounts[trader], amount)
    submitted = (row for row in stored.orders if row[_KIND_COLUMN] < TRIGGERED)
    bundles = [
        (accounts[trader], [Order._make(row[_KIND_COLUMN:]) for row in rows])
        for trader, rows in groupby(submitted, itemgetter(_TRADER_COLUMN))
    ]
    journal = exchange.execute_step(bundles)
    actions: list[Row] = [
        (step, index, asset, status, side, size, accounts[index].units[asset], accounts[index].cash)
        for step, index, asset, status, side, size, _, _ in stored.actions
    ]
    references = [PriceRow._make(row).reference for row in stored.prices]
    if len(references) != len(reader.assets):
        raise reader.build_damage_error(f"the prices of step {stored.step} are incomplete")
    prices = exchange.build_price_rows(journal.step, references)
    return journal.build_step_rows(actions, prices, stored.records, stored.post_reads)
