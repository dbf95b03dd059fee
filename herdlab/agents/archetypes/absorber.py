from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import Field

from herdlab.agents.paper_trade import PaperTrade
from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order


@dataclass
class _ProfitTracker:
    paper_trade: PaperTrade
    profit: float
    """Moving average of the profit per unit absorbed, as a fraction of the price."""


class Absorber(Trader):
    """A maker that absorbs a group's flow at the batch midpoint and unwinds it in the next step.

    It stops while its average profit is negative, and resumes when it would have been positive.
    """

    passive = True
    mechanisms = ("amm",)

    group: str = Field(description="The group whose market orders it absorbs.")
    share: float = Field(1.0, gt=0, le=1, description="Fraction of each order that it absorbs.")
    spread: float = Field(
        0.001, ge=0, lt=1, description="Fee that the group pays, as a fraction of the price."
    )
    memory: int = Field(200, ge=1, description="Steps over which it averages its profit.")
    leaves: bool = Field(True, description="If false, it absorbs regardless of profit.")
    ignore_news: bool = Field(
        False, description="Exclude news from its profit; valid only if the group ignores news."
    )

    def configure(self) -> None:
        self._group = self.group_id(self.group)

    def setup(self) -> None:
        # A small positive prior, so that one initial loss does not make it stop.
        self._trackers: defaultdict[int, _ProfitTracker] = defaultdict(
            lambda: _ProfitTracker(PaperTrade(ignore_news=self.ignore_news), self.spread / 4)
        )

    def decide(self, view: View) -> Iterator[Order]:
        for market in view.markets:
            tracker = self._trackers[market.asset]
            flow = self.group_flow(self._group, market)
            profit = tracker.paper_trade.score_step(market, (flow < 0) - (flow > 0))
            if flow:
                profit += self.spread + market.maker_rebate - market.taker_fee - market.pool_fee
                profit -= self.holding_cost / market.price
            tracker.profit += (profit - tracker.profit) / self.memory
            yield from self.move_to(market, 0)
            if tracker.profit >= 0 or not self.leaves:
                yield market.absorb(self._group, self.share, self.spread)
