"""What traders are told about the design of a scenario, beyond the state of its markets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import Field

from herdlab.core.validation import Settings
from herdlab.llm.settings import Mode


class ForecastPricing(Settings):
    """Each step's price is (mean of the traders' `forecast_1` + dividend) / (1 + interest_rate)."""

    interest_rate: float = Field(gt=0, le=1)
    """The risk-free return per step. It enters the price only; the ledger pays no interest."""
    dividend: float = Field(ge=0, le=1e6)
    """The mean dividend per unit per step. It enters the price only."""
    max_forecast: float = Field(1_000, gt=0, le=1e6)
    """Forecasts are clipped to the range from 0 to this value."""


class Design(NamedTuple):
    """The facts that are fixed before the first step. Sequences are indexed by group."""

    step_count: int
    mechanism: str
    has_cash_flows: bool
    """Whether interest, a dividend or a redemption is paid at any step."""
    is_sequential: bool
    signal_accuracies: Sequence[float | None]
    forecast_pricing: ForecastPricing | None
    asset_counts: Sequence[int]
    get_mode: Callable[[str | None], Mode]
    """Returns the decision mode for a model name, or for the scenario's model if it is None."""


class PrivateSignal(NamedTuple):
    """One trader's noisy observation of the step's hidden state."""

    direction: int
    """1 for the high state and -1 for the low state."""
    accuracy: float
    """The probability that `direction` equals the hidden state."""


class Turn(NamedTuple):
    """A decision that another trader made earlier in the same step."""

    trader: str
    action: str
    """`buy`, `sell` or `hold`."""


def format_forecast_name(horizon: int) -> str:
    """Return the record name of a forecast of the closing price `horizon` steps ahead."""
    return f"forecast_{horizon}"
