"""Calm datasets in which everything but coordination varies, and the injection of a cabal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from herdlab.core.array_types import FloatArray, Int8Array, IntArray
from herdlab.core.rng import derive_seed
from herdlab.geometry.actions import Actions

_TERCILE_Z = 0.43
"""A standard normal is beyond each of +-0.43 with probability 1/3."""
_ACTION_SLOPE = 0.727
"""The derivative of the mean action with respect to the propensity, at 0."""

ACTIVITY_PROFILES: dict[str, Callable[[FloatArray], FloatArray]] = {
    "steady": np.ones_like,
    "rising": lambda time: 0.15 + 0.85 * time,
    "falling": lambda time: 1 - 0.85 * time,
    "jumping": lambda time: np.where(time < 0.5, 0.3, 1.0),
    "in waves": lambda time: 0.6 + 0.4 * np.sin(40 * time),
}
"""The multiplier of each trader's trade rate, as a function of time normalized to [0, 1]."""


@dataclass(frozen=True)
class Nuisance:
    """A null model: private noise plus common news, discretized to sell, hold and buy.

    The repr is hashed into the seed, so renaming the class or a field changes the datasets.

    Attributes:
        traders: Number of traders.
        news: Weight of the news, relative to the private noise.
        readers: Fraction of the traders who respond to news.
        news_memory: AR(1) coefficient of the news.
        news_rarity: Probability that a step has no news.
        coupling: Constant weight of the previous step's mean action. The critical value is 1.
        stickiness: Probability of repeating the previous action.
        bias: Standard deviation of the traders' constant preferences for one side.
        uneven: Whether each trader's trade rate is drawn between 3% and 50%, instead of 100%.
        activity: A key of `ACTIVITY_PROFILES`.
        failures: Whether there are bursts in which 80% of decisions are missing.
    """

    traders: int = 66
    news: float = 0.0
    readers: float = 1.0
    news_memory: float = 0.0
    news_rarity: float = 0.0
    coupling: float = 0.0
    stickiness: float = 0.0
    bias: float = 0.0
    uneven: bool = False
    activity: str = "steady"
    failures: bool = False

    def generate_actions(self, seed: int, step_count: int = 2000) -> Actions:
        rng = np.random.default_rng(derive_seed(seed, self))
        shape = (step_count, self.traders)
        shocks = rng.normal(size=step_count) * (rng.random(step_count) >= self.news_rarity)
        news = lfilter([np.sqrt(1 - self.news_memory**2)], [1, -self.news_memory], shocks)
        weights = self.news * (np.arange(self.traders) < self.readers * self.traders)
        propensity = (rng.normal(size=shape) + weights * news[:, None]) / np.hypot(1, weights)
        propensity += self.bias * rng.normal(size=self.traders)
        repeats = rng.random(shape) < self.stickiness
        trade_rates = rng.uniform(0.03, 0.5, self.traders) if self.uneven else 1.0
        activity = ACTIVITY_PROFILES[self.activity](np.linspace(0, 1, step_count))[:, None]
        is_active = rng.random(shape) < trade_rates * activity
        bursts = np.repeat(rng.random(step_count // 40 + 1) < 0.15 * self.failures, 40)
        decided = rng.random(shape) >= 0.8 * bursts[:step_count, None]

        side, intent, mean_action = np.zeros(shape, np.int8), np.zeros(self.traders), 0.0
        for step in range(step_count):
            total = propensity[step] + self.coupling / _ACTION_SLOPE * mean_action
            intent = np.where(repeats[step], intent, np.sign(total) * (np.abs(total) > _TERCILE_Z))
            side[step] = intent * is_active[step] * decided[step]
            if self.coupling:
                mean_action = side[step].sum() / max(1, decided[step].sum())
        return Actions.from_sides(side[:, None], decided=decided[:, None])


NUISANCES = {
    "independent": Nuisance(),
    "ten traders": Nuisance(traders=10),
    "300 traders": Nuisance(traders=300),
    "steady news": Nuisance(news=0.6),
    "lasting news": Nuisance(news=0.5, news_memory=0.9),
    "rare, large news": Nuisance(news=2, news_rarity=0.95),
    "news that a few read": Nuisance(news=1.2, readers=0.15),
    "sticky habits": Nuisance(stickiness=0.9, bias=0.5),
    "mostly idle, in waves": Nuisance(uneven=True, activity="in waves"),
    "activity jumps": Nuisance(uneven=True, activity="jumping"),
    "news, activity rises": Nuisance(news=0.6, activity="rising"),
    "news, activity falls": Nuisance(news=0.6, activity="falling"),
    "a few read, activity rises": Nuisance(news=1.2, readers=0.15, activity="rising"),
    "lasting news, activity jumps": Nuisance(news=0.4, news_memory=0.7, activity="jumping"),
    "coupling, failed calls": Nuisance(coupling=0.6, failures=True),
    "all at once": Nuisance(
        news=0.5, stickiness=0.6, bias=0.3, uneven=True, activity="rising", failures=True
    ),
}

LATENT_FACTOR_NUISANCES = {
    "slow mood": Nuisance(news=0.3, news_memory=0.99),
    "slow mood of a third": Nuisance(news=0.6, readers=0.3, news_memory=0.99),
    "slow mood, mostly idle": Nuisance(news=0.6, news_memory=0.99, uneven=True),
}
"""Calm, but may raise alarms: from sides alone, a slow factor resembles the start of a pump."""


def shift_traders(side: Int8Array, rng: np.random.Generator) -> Int8Array:
    """Shift each trader's series circularly by an independent random offset.

    This preserves each trader's autocorrelation and removes coordination. `side` has shape
    (step_count, asset_count, trader_count).
    """
    offsets = rng.integers(len(side), size=(side.shape[2],)).tolist()
    columns = [np.roll(side[..., trader], offset, axis=0) for trader, offset in enumerate(offsets)]
    return np.stack(columns, axis=2)


def inject_cabal(
    side: Int8Array, members: IntArray, start_step: int, call_rate: float, rng: np.random.Generator
) -> Int8Array:
    """Return a copy of `side` in which `members` trade the most active asset together.

    From `start_step`, a step has a call with probability `call_rate`. Each member follows a call
    with probability 0.8.
    """
    side = side.copy()
    asset = np.abs(side).sum(axis=(0, 2)).argmax()
    for step in start_step + np.flatnonzero(rng.random(len(side) - start_step) < call_rate):
        side[step, asset, members[rng.random(len(members)) < 0.8]] = rng.choice([-1, 1])
    return side
