from collections.abc import Iterator

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


class Noise(Trader):
    """Buys or sells at random, independently of the market."""

    activity: float = Field(0.67, ge=0, le=1, description="Probability of an order per step.")
    size: float = Field(5.0, gt=0, description="Mean order size, in units.")
    limit_share: float = Field(0.0, ge=0, le=1, description="Fraction of limit orders.")
    distance: float = Field(
        0.01, ge=0, lt=1, description="Maximum distance of a limit from the price, as a fraction."
    )
    lifetime: int = Field(20, ge=1, le=10**9, description="Steps that a limit order lasts.")

    def decide(self, view: View) -> Iterator[Order]:
        draw = self.random.random
        for market in view.markets:
            uniform_draw = draw()
            if uniform_draw >= self.activity:
                continue
            side = 1 if uniform_draw < self.activity / 2 else -1
            quantity = self.size * (0.5 + draw())
            if self.limit_share and draw() < self.limit_share:
                create_order = market.buy if side > 0 else market.sell
                limit = market.price * (1 - side * self.distance * draw())
                yield create_order(quantity, limit=limit, lifetime=self.lifetime)
            else:
                yield market.trade(side * quantity)
