from collections.abc import Iterator

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


class TrendFollower(Trader):
    """Builds a position with the trend, as far as its group's `leverage` and `short` allow."""

    horizon: int = Field(20, ge=1, description="Steps over which it measures the trend.")
    threshold: float = Field(0.005, ge=0, description="Trailing return below which it holds.")
    commitment: float = Field(0.9, gt=0, le=1, description="Target fraction of its limit.")
    pace: float = Field(
        0.05, gt=0, le=1, description="Fraction of the gap to the target that it trades per step."
    )

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            trend = market.trailing_return(self.horizon)
            if abs(trend) <= self.threshold:
                continue
            position = self.position(market)
            capacity = self.can_buy(market) if trend > 0 else -self.can_sell(market)
            quantity = round(self.pace * (self.commitment * (position + capacity) - position), 6)
            if quantity * trend > 0:
                yield market.trade(quantity)
