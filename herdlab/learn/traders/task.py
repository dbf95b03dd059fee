"""An archetype's reward function, and the split into training and held-out bars."""

import numpy as np
import pandas as pd

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.core.errors import InputError
from herdlab.diagnostics.result import compute_diagnostics
from herdlab.learn.traders.observations import MOMENTUM
from herdlab.learn.traders.prices import Prices
from herdlab.learn.traders.recipe import Recipe

MIN_TRAINING_BARS = 100
DEFAULT_BONUS = 0.5
BONUS_TO_COST_RATIO = 4


class Task:
    """Decisions are numbered by the bar that they follow. The later ones are held out."""

    def __init__(self, prices: Prices, recipe: Recipe) -> None:
        decision_count = len(prices.closes) - 1
        split = round(decision_count * (1 - recipe.holdout))
        if split < MIN_TRAINING_BARS:
            message = f"training needs at least {MIN_TRAINING_BARS} bars besides the holdout"
            hint = "give more bars"
            raise InputError(message, value=max(split, 0), context=prices.source, hint=hint)
        self.prices = prices
        self.training, self.held_out = range(split), range(split, decision_count)
        self.asset_count = prices.closes.shape[1]
        self._volatility = prices.returns[:split].std(axis=0)
        if self._volatility.min() < 1e-9:
            message = "an asset's returns are constant in the training bars"
            raise InputError(message, context=prices.source, hint="check its price column")
        stress = recipe.stress
        if stress is None:
            stress = compute_diagnostics(pd.Series(prices.closes[: split + 1, 0])).stress.threshold
        bonus = recipe.bonus
        if bonus is None:
            # On quiet bars a fixed bonus would not cover the cost, and no archetype would trade.
            cost_bonus = BONUS_TO_COST_RATIO * recipe.cost / float(self._volatility.min())
            bonus = max(DEFAULT_BONUS, cost_bonus)
        self.stress, self.bonus = stress, bonus
        self.recipe = recipe.model_copy(update={"stress": stress, "bonus": bonus})

    def compute_stress_flags(
        self, bars: IntArray, assets: IntArray, levels: IntArray
    ) -> FloatArray:
        """1 where a trader at these levels loses more than the threshold in the next bar."""
        losses = -levels / 2 * self.prices.returns[bars, assets]
        return np.asarray(losses > self.stress, np.float64)

    def compute_rewards(
        self, bars: IntArray, assets: IntArray, before: IntArray, after: IntArray
    ) -> FloatArray:
        """Rewards for a change of level at the close of `bars`. The arguments broadcast.

        With e the new exposure and R the next log return, the rational trader gets
        (e R - cost |change in e|) / volatility - penalty * stressed * e. The herd follower also
        gets bonus * sign(momentum) * (e - 1/2), and the manipulator bonus * |change in e|.
        """
        recipe = self.recipe
        exposure, traded = after / 2, np.abs(after - before) / 2
        profit = exposure * self.prices.returns[bars, assets] - recipe.cost * traded
        rewards: FloatArray = profit / self._volatility[assets]
        rewards -= recipe.penalty * self.compute_stress_flags(bars, assets, after) * exposure
        if recipe.archetype == "herd-follower":
            trend = np.sign(self.prices.observations[bars, assets, MOMENTUM])
            rewards += self.bonus * trend * (exposure - 0.5)
        elif recipe.archetype == "manipulator":
            rewards += self.bonus * traded
        return rewards
