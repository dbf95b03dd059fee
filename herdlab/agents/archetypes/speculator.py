from collections import defaultdict
from collections.abc import Iterator
from math import exp, expm1

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import Market, View
from herdlab.market.orders import Order

MAX_IMPACT = 0.5


class Speculator(Trader):
    """Trades more when the price has been more volatile than usual, over its own horizon."""

    mechanisms = ("amm",)

    activity: float = Field(0.5, ge=0, le=1, description="Probability of an order per step.")
    impact: float = Field(
        0.002, gt=0, le=0.1, description="Typical log price change that one order causes."
    )
    dispersion: float = Field(0.85, ge=0, le=2, description="Standard deviation of log order size.")
    horizon: int = Field(1, ge=1, description="Steps in each return that it observes.")
    memory: float = Field(25.0, ge=1, description="Steps over which it averages recent volatility.")
    feedback: float = Field(
        0.92, ge=0, le=1, description="Elasticity of order size to recent over long-run volatility."
    )
    fear: float = Field(
        0.4, gt=-1, lt=1, description="Extra weight of falls over rises in recent volatility."
    )
    panic: float = Field(
        0.15, ge=-0.4, le=0.4, description="How much rarer and larger its sales are than its buys."
    )
    news: float = Field(0.25, ge=-0.3, le=0.3, description="Tilt towards the sign of the news.")
    momentum: float = Field(
        0.0, ge=-0.3, le=0.3, description="Tilt towards the last return's sign."
    )

    def setup(self) -> None:
        self._variances: defaultdict[int, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
        self._observation_count = 0

    def decide(self, view: View) -> Iterator[Order]:
        self._observation_count += view.step > 0
        rng = self.random
        for market in view.markets:
            variance_ratio = self._update_variances(market)
            # All three are drawn in every step, so that a change of parameters shifts no draw.
            activity_draw, side_draw, size_draw = rng.random(), rng.random(), rng.gauss(0, 1)
            if activity_draw >= self.activity:
                continue
            news_sign = (market.news > 0) - (market.news < 0)
            tilt = self.panic + self.news * news_sign + self.momentum * market.direction
            side = 1 if 2 * side_draw < 1 + tilt else -1
            # The size factor has a mean square of 1, and `panic` leaves the mean order at 0.
            size = exp(self.dispersion * (size_draw - self.dispersion)) / (1 + side * self.panic)
            impact = min(self.impact * size * variance_ratio ** (self.feedback / 2), MAX_IMPACT)
            yield market.trade(-market.pool_units * expm1(-side * impact / 2))

    def _update_variances(self, market: Market) -> float:
        """Return the exponential mean of squared returns over their mean since the start."""
        if not (count := self._observation_count):
            return 1.0
        change = market.trailing_return(self.horizon)
        square = change * change * (1 + self.fear if change < 0 else 1 - self.fear)
        recent, long_run = self._variances[market.asset]
        recent += (square - recent) / min(count, self.memory)
        long_run += (square - long_run) / count
        self._variances[market.asset] = recent, long_run
        return recent / long_run if long_run else 1.0
