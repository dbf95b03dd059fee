"""The `[experiment]` table of a scenario. Attribute docstrings are shown to users."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from herdlab.agents.design import ForecastPricing
from herdlab.core.validation import Settings

Accuracy = Annotated[float, Field(ge=0.5, le=1)]


class ExperimentSettings(Settings):
    turns: Literal["simultaneous", "sequential"] = "simultaneous"
    """With `sequential`, traders decide one at a time and see the step's earlier decisions."""
    turn_order: Literal["random", "listed"] = "random"
    """The order of sequential turns: drawn again in each step, or that of the scenario."""
    signal_accuracy: Accuracy | dict[str, Accuracy] | None = None
    """Probability that a private signal equals the step's hidden state; or a table by group."""
    state_shock: float = Field(0.0, ge=0, le=1)
    """Log change of each reference price, in the direction of the last step's hidden state."""
    forecast_pricing: ForecastPricing | None = None
    """Sets the price from the traders' forecasts: `interest_rate`, `dividend`, `max_forecast`."""

    @model_validator(mode="after")
    def _check_dependent_keys(self) -> Self:
        if self.state_shock and self.signal_accuracy is None:
            raise ValueError("state_shock requires signal_accuracy; set both")
        if self.turn_order != "random" and self.turns != "sequential":
            raise ValueError('turn_order requires turns = "sequential"; set both')
        return self
