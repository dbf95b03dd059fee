from collections.abc import Iterator

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.core.rng import create_rng
from herdlab.market.orders import Order


class Conspirator(Trader):
    """Trades at random, and follows private buy or sell calls that its whole cabal receives."""

    activity: float = Field(0.1, ge=0, le=1, description="Probability of a random trade per step.")
    calls: float = Field(0.1, ge=0, le=1, description="Probability of a call per step.")
    loyalty: float = Field(0.8, ge=0, le=1, description="Probability that it follows a call.")
    cabal: str = Field("cabal", description="Traders in the same cabal receive the same calls.")
    size: float = Field(5.0, gt=0, description="Mean order size, in units.")

    def setup(self) -> None:
        # Each member has a copy of one stream, and draws from it in lockstep with the others.
        self._draw_call = create_rng(self._agent_context.seed, "calls", self.cabal).random

    def decide(self, view: View) -> Iterator[Order]:
        draw = self.random.random
        for market in view.markets:
            call_draw, own_draw, follows = self._draw_call(), draw(), draw() < self.loyalty
            quantity = self.size * (0.5 + draw())
            if call_draw < self.calls and follows:
                yield market.trade(quantity if call_draw < self.calls / 2 else -quantity)
            elif own_draw < self.activity:
                yield market.trade(quantity if own_draw < self.activity / 2 else -quantity)
