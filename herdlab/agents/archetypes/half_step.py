from collections import defaultdict
from collections.abc import Iterator

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


class HalfStep(Trader):
    """Holds 0, half or all of `size`, and moves by half in the direction of the last return."""

    size: float = Field(5.0, gt=0, description="Maximum position, in units.")

    def setup(self) -> None:
        self._exposure: defaultdict[int, float] = defaultdict(float)

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            exposure = max(0.0, min(1.0, self._exposure[market.asset] + market.direction / 2))
            self._exposure[market.asset] = exposure
            yield from self.move_to(market, self.size * exposure)
