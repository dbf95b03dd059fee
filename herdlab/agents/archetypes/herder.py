from collections.abc import Iterator
from math import copysign, exp

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order

# With three equally likely actions the mean response to a small logit is 2/3 of it. Scaling by the
# inverse puts the critical point of a population of herders at a coupling of 1.
LOGIT_SCALE = 1.5
MAX_LOGIT = 30.0


class Herder(Trader):
    """Samples buy, hold or sell from a logit model of the crowd, the last return and news."""

    coupling: float = Field(0.5, description="Weight of the crowd's lean; a herd forms above 1.")
    momentum: float = Field(0.0, description="Weight of the last return's sign; can be negative.")
    news: float = Field(0.0, description="Weight of a 1% change in the reference price.")
    bias: float = Field(0.0, description="Constant term; positive favours buying.")
    size: float = Field(5.0, gt=0, description="Order size, in units.")

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            logit = self.bias + self.news * 100.0 * market.news
            if self.coupling:
                logit += self.coupling * self.crowd(market).lean
            if self.momentum:
                logit += self.momentum * market.direction
            if not -MAX_LOGIT < logit < MAX_LOGIT:
                logit = copysign(MAX_LOGIT, logit)
            buy_weight = exp(LOGIT_SCALE * logit)
            draw = self.random.random() * (buy_weight + 1.0 + 1.0 / buy_weight)
            if draw < buy_weight:
                yield market.trade(self.size)
            elif draw >= buy_weight + 1.0:
                yield market.trade(-self.size)
