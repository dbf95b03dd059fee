from collections.abc import Iterator

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


class Maker(Trader):
    """Requotes both sides of the book each step, skewed to reduce its inventory."""

    passive = True

    spread: float = Field(
        0.002, gt=0, le=0.4, description="Each quote's distance from the price, as a fraction."
    )
    size: float = Field(5.0, gt=0, description="Units in each quote.")
    max_inventory: float = Field(200.0, gt=0, description="Inventory at which it stops adding.")
    skew: float = Field(
        0.004, ge=0, le=0.4, description="Shift of both quotes at full inventory, as a fraction."
    )

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            utilization = self.inventory(market) / self.max_inventory
            centre = market.price * (1 - self.skew * max(-1.0, min(1.0, utilization)))
            yield market.cancel()
            if utilization < 1:
                yield market.buy(self.size, limit=centre * (1 - self.spread))
            if utilization > -1:
                yield market.sell(self.size, limit=centre * (1 + self.spread))
