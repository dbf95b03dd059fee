from collections.abc import Iterator

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


class NewsTrader(Trader):
    """Moves the pool's price by each step's news, regardless of the price level."""

    mechanisms = ("amm",)

    strength: float = Field(1.0, description="Fraction of the news by which it moves the price.")

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            # The log price moves by twice the flow as a fraction of the reserves.
            if quantity := round(self.strength * market.news / 2 * market.pool_units, 6):
                yield market.trade(quantity)
