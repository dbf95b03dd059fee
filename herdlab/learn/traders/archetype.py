"""The archetype that executes a policy file. Every run imports this module, so it stays light."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.market.orders import Order

if TYPE_CHECKING:
    from herdlab.learn.traders.policy_runner import PolicyRunner


class Learned(Trader):
    """Holds no, half or a full position, and changes it by half steps under a trained policy."""

    policy: str = Field(description="A trained policy's file, relative to the scenario.")
    size: float = Field(5.0, gt=0, description="Units in a full position.")

    _runner: "PolicyRunner"

    def configure(self) -> None:
        from herdlab.learn.traders.policy_runner import get_policy_runner

        self._runner = get_policy_runner(self._agent_context.inputs, self.policy)

    def decide(self, view: View) -> Iterator[Order]:
        next_levels = self._runner.get_next_levels(view)
        for market, next_level in zip(view.markets, next_levels, strict=True):
            # From the ledger, since an order may not have been filled.
            level = round(min(max(2 * self.inventory(market) / self.size, 0), 2))
            yield from self.move_to(market, self.size * next_level[level] / 2)
