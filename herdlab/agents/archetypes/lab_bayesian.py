from collections.abc import Iterator
from functools import reduce

from pydantic import Field

from herdlab.agents.prompting.cues import DIRECTIONS
from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.core.errors import InputError
from herdlab.market.orders import Order

CASCADE_THRESHOLD = 2
"""The balance of inferred signals that one private signal cannot overturn or tie."""


def update_balance(balance: int, direction: int) -> int:
    """Return the inferred count of high minus low signals after a decision of `direction`.

    Outside a cascade a decision reveals its signal. Inside one, only a deviation does.
    """
    return balance + direction if balance * direction < CASCADE_THRESHOLD else balance


def choose_direction(balance: int, signal: int) -> int:
    """Return the likelier state, 1 or -1, given the inferred `balance` and a private `signal`."""
    return 1 if (balance + signal or signal) > 0 else -1


class LabBayesian(Trader):
    """Buys or sells on the likelier hidden state, given its signal and the earlier decisions.

    It assumes that every signal is as accurate as its own, and follows its own on a tie.
    """

    independence: float = Field(
        0.0, ge=0, le=1, description="Probability that it ignores the earlier decisions."
    )
    size: float = Field(1.0, gt=0, description="Order size, in units.")

    def setup(self) -> None:
        if self._agent_context.design.signal_accuracies[self._account.group] is None:
            hint = "set experiment.signal_accuracy"
            raise InputError(f"{self.archetype} needs a private signal", hint=hint)

    def decide(self, view: View) -> Iterator[Order]:
        signal = self.private_signal
        assert signal is not None
        is_independent = self.random.random() < self.independence
        for market in view.markets:
            turns = [] if is_independent else self.earlier_decisions(market)
            balance = reduce(update_balance, (DIRECTIONS[turn.action] for turn in turns), 0)
            yield market.trade(self.size * choose_direction(balance, signal.direction))
