from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from herdlab.agents.design import format_forecast_name
from herdlab.agents.trader import Trader
from herdlab.agents.view import Market, View
from herdlab.market.orders import Order


class LabRational(Trader):
    """Bids or offers at the present value of the asset's cash flows, or at the reference price."""

    size: float = Field(1.0, gt=0, description="Order size, in units.")
    conviction: float = Field(
        0.7,
        ge=0.5,
        le=1,
        description="Probability of buying when its value is above the price, and the reverse.",
    )
    forecasts: tuple[Annotated[int, Field(ge=0, le=10**8)], ...] = Field(
        (), description="Horizons, in steps, at which it records a forecast of the first asset."
    )

    def decide(self, view: View) -> Iterator[Order]:
        for horizon in self.forecasts:
            self.record(
                **{format_forecast_name(horizon): self.forecast_price(view.market, horizon)}
            )
        for market in view.markets:
            value = max(round(self.estimate_value(market), 6), 1e-6)
            # Some traders take the other side, or a unanimous market would never trade.
            direction = (value > market.price) - (value < market.price)
            if self.random.random() < 0.5 + direction * (self.conviction - 0.5):
                # A trader with too little cash bids what it has.
                limit = min(value, self.can_buy(market) * market.price / self.size)
                if limit >= 1e-6:
                    yield market.buy(self.size, limit=limit, lifetime=1)
            elif self.can_sell(market) >= self.size:
                yield market.sell(self.size, limit=value, lifetime=1)

    def estimate_value(self, market: Market) -> float:
        """Return the price at which this trader is indifferent between buying and selling."""
        return self.forecast_price(market, 0)

    def forecast_price(self, market: Market, horizon: int) -> float:
        """Return the expected closing price `horizon` steps after this one."""
        if market.fundamental_value is None:
            return market.reference
        # The price grows at the interest rate, less the dividend.
        price = market.fundamental_value
        for _ in range(min(horizon, market.remaining_steps)):
            price = price * (1 + market.interest_rate) - market.dividend
        return price
