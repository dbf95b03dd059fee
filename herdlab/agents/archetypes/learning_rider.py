from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import exp, log, sqrt

from pydantic import Field

from herdlab.agents.paper_trade import PaperTrade
from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


@dataclass
class _Policy:
    preference: float
    """The log-odds of riding against holding no position."""
    side: int = 0
    step_count: int = 0
    mean_square_return: float = 0.0
    paper_trade: PaperTrade = field(default_factory=lambda: PaperTrade(ignore_news=True))

    @property
    def share(self) -> float:
        return 1 / (1 + exp(-self.preference))


class LearningRider(Trader):
    """A rider that learns how much of its capital to ride with, by softmax policy gradient.

    It represents a population of small learners: its position is their mean, and it follows
    their mean gradient.
    """

    size: float = Field(5.0, gt=0, description="Position size if all of its capital rides.")
    riding: float = Field(0.5, gt=0, lt=1, description="Initial fraction that rides.")
    learning_rate: float = Field(
        0.05, ge=0, le=10, description="Step per standard deviation of reward."
    )

    def setup(self) -> None:
        logit = log(self.riding / (1 - self.riding))
        self._policies: defaultdict[int, _Policy] = defaultdict(lambda: _Policy(logit))

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            policy = self._policies[market.asset]
            reward = policy.paper_trade.score_step(market, policy.side)
            reward -= policy.paper_trade.turnover * (market.taker_fee + market.pool_fee)
            reward -= abs(policy.side) * self.holding_cost / market.price
            policy.step_count += 1
            deviation = market.last_return**2 - policy.mean_square_return
            policy.mean_square_return += deviation / policy.step_count
            if policy.mean_square_return:
                gradient = policy.share * (1 - policy.share) * reward
                change = self.learning_rate * gradient / sqrt(policy.mean_square_return)
                policy.preference = max(-30.0, min(30.0, policy.preference + change))
            policy.side = market.direction
            yield from self.move_to(market, self.size * policy.share * policy.side)
