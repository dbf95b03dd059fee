from collections.abc import Iterator
from math import copysign, log

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


class Fundamentalist(Trader):
    """Trades towards its own noisy estimate of the reference price."""

    error: float = Field(0.01, ge=0, description="Relative standard deviation of each estimate.")
    threshold: float = Field(0.005, gt=0, description="Mispricing below which it holds.")
    size: float = Field(5.0, gt=0, description="Order size per 1% of mispricing, in units.")
    max_size: float = Field(25.0, gt=0, description="Maximum order size, in units.")

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            mispricing = log(market.reference / market.price) + self.random.gauss(0, self.error)
            if abs(mispricing) > self.threshold:
                quantity = self.size * 100 * mispricing
                if abs(quantity) > self.max_size:
                    quantity = copysign(self.max_size, quantity)
                yield market.trade(quantity)
