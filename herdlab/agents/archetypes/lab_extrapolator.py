from math import exp

from pydantic import Field

from herdlab.agents.archetypes.lab_rational import LabRational
from herdlab.agents.view import Market


class LabExtrapolator(LabRational):
    """Values the asset as its dividends plus a resale at a price extrapolated from the trend."""

    extrapolation: float = Field(1.0, ge=0, le=100, description="Expected share of the trend.")
    lookback: int = Field(5, ge=1, description="Steps over which the trend is the mean change.")
    holding_period: int = Field(3, ge=1, le=10_000, description="Steps until the planned resale.")
    noise: float = Field(0.03, ge=0, le=1, description="Log standard deviation of its value.")

    def estimate_value(self, market: Market) -> float:
        step_count = self.holding_period
        if market.redemption_value is not None and step_count >= market.remaining_steps:
            step_count, value = market.remaining_steps, market.redemption_value
        else:
            value = self.forecast_price(market, step_count)
        for _ in range(step_count):
            value = (value + market.dividend) / (1 + market.interest_rate)
        return value * exp(self.random.gauss(0, self.noise))

    def forecast_price(self, market: Market, horizon: int) -> float:
        prices = market.history[-1 - self.lookback :]
        trend = (prices[-1] - prices[0]) / self.lookback
        return max(market.price + self.extrapolation * trend * (horizon + 1), 0.0)
