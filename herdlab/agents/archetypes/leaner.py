from collections.abc import Iterator

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


class Leaner(Trader):
    """Holds a position against the last return: the opposite of a rider."""

    size: float = Field(5.0, ge=0, description="Position size, in units.")

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            yield from self.move_to(market, -self.size * market.direction)
