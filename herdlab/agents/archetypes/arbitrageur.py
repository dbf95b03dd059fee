from collections.abc import Iterator
from math import sqrt

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


class Arbitrageur(Trader):
    """Trades with the pool or the book whenever that beats the reference price, after fees.

    It keeps the position, so its capital limits how far it can correct the price.
    """

    edge: float = Field(0.0005, ge=0, lt=1, description="Minimum profit, as a fraction of price.")
    strength: float = Field(1.0, gt=0, le=1, description="Fraction of mispricing it corrects.")
    size: float = Field(5.0, gt=0, description="Order size when only the book is mispriced.")

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            after_fee = 1 - market.pool_fee
            buy_limit = market.reference * (1 - self.edge) / (1 + market.taker_fee)
            sell_limit = market.reference * (1 + self.edge) / (1 - market.taker_fee)
            # The fraction of the pool's units that moves its marginal price to each limit.
            buy_fraction = 1 - sqrt(market.price / after_fee / buy_limit)
            sell_fraction = (sqrt(market.price * after_fee / sell_limit) - 1) / after_fee
            pool_quantity = self.strength * market.pool_units * max(buy_fraction, sell_fraction)
            quantity = pool_quantity if pool_quantity > 0 else self.size
            if buy_fraction > 0 or (market.ask and market.ask < buy_limit):
                yield market.buy(quantity, limit=buy_limit, immediate=True)
            elif sell_fraction > 0 or (market.bid and market.bid > sell_limit):
                yield market.sell(quantity, limit=sell_limit, immediate=True)
