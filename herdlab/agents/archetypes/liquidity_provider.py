from collections import defaultdict
from collections.abc import Iterator
from math import sqrt

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.core.errors import InputError
from herdlab.market.orders import Order


class LiquidityProvider(Trader):
    """Deposits its holdings in the pool while volatility is low, and withdraws when it rises."""

    passive = True
    mechanisms = ("amm",)

    share: float = Field(1.0, gt=0, le=1, description="Fraction of holdings that it deposits.")
    leave_above: float = Field(0.003, gt=0, description="Per-step volatility at which it exits.")
    return_below: float = Field(0.7, gt=0, le=1, description="Fraction of that to re-enter at.")
    memory: int = Field(20, ge=1, description="Steps over which it averages squared returns.")

    def setup(self) -> None:
        if self._account.on_margin:
            hint = "remove leverage and short"
            raise InputError("a margin account cannot provide liquidity", hint=hint)
        self._variance: defaultdict[int, float] = defaultdict(float)

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            variance = self._variance[market.asset]
            variance += (market.last_return**2 - variance) / self.memory
            self._variance[market.asset] = variance
            relative_volatility = sqrt(variance) / self.leave_above
            if self.stake(market):
                if relative_volatility > 1:
                    yield market.withdraw_liquidity()
            elif relative_volatility < self.return_below:
                affordable = min(self.can_sell(market), self.can_buy(market) / len(view.markets))
                yield market.add_liquidity(self.share * affordable)
