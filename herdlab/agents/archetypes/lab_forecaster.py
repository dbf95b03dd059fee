from typing import Literal

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.core.errors import InputError


class LabForecaster(Trader):
    """Forecasts the next step's price by a fixed rule, for `experiment.forecast_pricing`."""

    rule: Literal["rational", "adaptive", "trend"] = Field(
        "trend",
        description="Dividend over interest rate; error correction; or trend extrapolation.",
    )
    weight: float = Field(
        1.3, ge=0, le=100, description="Share of its last error, or of the last change, to add."
    )
    first_forecast: float = Field(50.0, ge=0, description="Its forecast before any price exists.")
    noise: float = Field(0.0, ge=0, description="Standard deviation of noise in each forecast.")

    def setup(self) -> None:
        if (pricing := self._agent_context.design.forecast_pricing) is None:
            hint = "add that table"
            raise InputError(f"{self.archetype} needs experiment.forecast_pricing", hint=hint)
        self._pricing = pricing
        self._forecast = self.first_forecast

    def decide(self, view: View) -> None:
        # The opening price is omitted, because no forecast produced it.
        prices = view.market.history[max(1, view.step - 1) :]
        if self.rule == "rational":
            self._forecast = self._pricing.dividend / self._pricing.interest_rate
        elif prices and self.rule == "adaptive":
            self._forecast += self.weight * (prices[-1] - self._forecast)
        elif prices:
            self._forecast = prices[-1] + self.weight * (prices[-1] - prices[0])
        forecast = self._forecast + self.random.gauss(0, self.noise)
        self.record(forecast_1=min(max(forecast, 0.0), self._pricing.max_forecast))
