"""Midpoint crossing: makers absorb a group's market orders at the midpoint price of the batch.

The midpoint is the mean of the prices before and after the batch, so quantities are matched and
reserved before the batch and settled after it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from herdlab.market.ledger import Account, Ledger
from herdlab.market.matching import MatchingEngine
from herdlab.market.orders import MAX_AMOUNT, Order, Rules
from herdlab.storage.codes import ABSORB, BUY, MARKET, MIDPOINT, RATE, UNIT

SubmittedOrder = tuple[int, Account, Order]
"""(order id, owner, order)."""


class Match(NamedTuple):
    asset: int
    side: int
    size: int
    spread: int
    reserved_price: int
    taker: Account
    taker_order: int
    maker: Account
    maker_order: int


def is_valid_offer(order: Order) -> bool:
    return 0 < order.quantity <= UNIT and 0 <= order.price < RATE


class MidpointCrossing:
    def __init__(self, ledger: Ledger, engines: Sequence[MatchingEngine], rules: Rules) -> None:
        self._ledger = ledger
        self._engines = engines
        self._rules = rules
        self._matches: list[Match] = []
        self.filled: Counter[int] = Counter()
        """The quantity matched, by order id."""

    def match_orders(self, step: int, entries: Sequence[SubmittedOrder]) -> None:
        offers: defaultdict[tuple[int, int], list[SubmittedOrder]] = defaultdict(list)
        for entry in entries:
            _, _, order = entry
            is_offer = order.kind == ABSORB and is_valid_offer(order)
            if is_offer and self._engines[order.asset].halted_until < step:
                offers[order.asset, order.detail].append(entry)
        for entry in entries:
            _, taker, order = entry
            # An order with a price limit cannot accept a price that is not known yet.
            if order.kind == MARKET and not order.price and order.quantity <= MAX_AMOUNT:
                for offer in offers.get((order.asset, taker.group), ()):
                    self._match_pair(entry, offer)

    def settle_matches(self) -> None:
        for match in self._matches:
            asset, side, size, spread, _, taker, taker_order, maker, maker_order = match
            engine = self._engines[asset]
            self._update_reservations(match, size, 0)
            midpoint = (self._ledger.mark_prices[asset] + engine.pool.price) // 2
            price = min(midpoint, self._get_max_midpoint(asset))
            cash = size * price * (RATE + side * spread) // (UNIT * RATE)
            engine.settle_fill(MIDPOINT, side, size, cash, taker, taker_order, maker, maker_order)

    def _get_max_midpoint(self, asset: int) -> int:
        """Return the cap on the midpoint, which is the price at which buyers reserve cash."""
        return 2 * self._ledger.mark_prices[asset]

    def _match_pair(self, entry: SubmittedOrder, offer_entry: SubmittedOrder) -> None:
        order_id, taker, order = entry
        offer_id, maker, offer = offer_entry
        asset, side = order.asset, order.side
        buyer, seller = (taker, maker) if side == BUY else (maker, taker)
        markup = (RATE + offer.price) * (RATE + self._rules.taker_fee)
        price = self._get_max_midpoint(asset) * markup // RATE**2 + 1
        size = min(
            order.quantity * offer.quantity // UNIT,
            order.quantity - self.filled[order_id],
            self._ledger.compute_max_buy(buyer, asset, price),
            self._ledger.compute_max_sell(seller, asset),
        )
        if size > 0 and maker is not taker:
            match = Match(asset, side, size, offer.price, price, taker, order_id, maker, offer_id)
            self._update_reservations(match, 0, size)
            self._matches.append(match)
            self.filled[order_id] += size
            self.filled[offer_id] += size

    @staticmethod
    def _update_reservations(match: Match, before: int, after: int) -> None:
        for account, side in ((match.taker, match.side), (match.maker, -match.side)):
            account.update_reservation(match.asset, side, match.reserved_price, before, after)
