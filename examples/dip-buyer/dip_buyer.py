from pydantic import Field

from herdlab import Trader, View


class DipBuyer(Trader):
    """Leaves a bid below the price, and offers whatever it catches above it."""

    dip: float = Field(0.004, gt=0, lt=1, description="How far away it waits, as a share.")
    size: float = Field(10.0, gt=0, description="Units in a bid.")

    def decide(self, view: View):
        for market in view.markets:
            if caught := self.inventory(market):
                yield market.sell(caught, limit=market.price * (1 + self.dip), lifetime=1)
            elif market.last_return < 0:
                yield market.cancel()
                yield market.buy(self.size, limit=market.price * (1 - self.dip), lifetime=5)
