"""Tapes with planted groups of traders, and null models that have none."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from herdlab.core.array_types import BoolArray, FloatArray, Int8Array, IntArray

_STEPS_PER_DAY = 24
EventSides = Literal["same", "opposed", "random", "netted"]


class PlantedTape(NamedTuple):
    """Parallel arrays with one row per active (step, asset, trader), and the true groups."""

    step: IntArray
    asset: IntArray
    trader: IntArray
    side: Int8Array
    """1 buy, -1 sell, 0 trades that net to zero."""
    groups: list[list[int]]

    def to_frame(self) -> pd.DataFrame:
        """Return the tape as `analyze` reads it. A side of 0 becomes a buy and a sell."""
        frame = pd.DataFrame({"step": self.step, "trader": self.trader, "asset": self.asset})
        buys, sells = frame[self.side >= 0], frame[self.side <= 0]
        trades = pd.concat([buys.assign(action="buy"), sells.assign(action="sell")])
        return trades.sort_values("step", kind="stable").astype({"trader": str, "asset": str})


@dataclass
class _Market:
    """Traders who are independent given `rate` and `tilt`, shape (steps, assets, traders)."""

    rng: np.random.Generator
    rate: FloatArray
    """The Poisson rate of trades."""
    tilt: FloatArray
    """The log odds of a buy."""
    groups: list[list[int]] = field(default_factory=list)
    events: list[tuple[int, int, IntArray, IntArray]] = field(default_factory=list)
    """Step, asset, traders and sides of planted trades."""

    def select_group(self, size: int) -> IntArray:
        taken = [trader for group in self.groups for trader in group]
        candidates = np.setdiff1d(np.arange(self.rate.shape[2]), taken)
        members = np.sort(self.rng.choice(candidates, size, replace=False))
        self.groups.append(members.tolist())
        return members

    def draw_tape(self) -> PlantedTape:
        active = self.rng.standard_exponential(self.rate.shape) < self.rate
        tilt = np.broadcast_to(self.tilt, active.shape)[active]
        sides = np.zeros(active.shape, np.int8)
        sides[active] = np.where(self.rng.logistic(size=len(tilt)) < tilt, 1, -1)
        for step, asset, traders, event_sides in self.events:
            active[step, asset, traders], sides[step, asset, traders] = True, event_sides
        steps, assets, traders = np.nonzero(active)
        return PlantedTape(steps, assets, traders, sides[active], self.groups)


def _draw_factor(rng: np.random.Generator, shape: tuple[int, ...], memory: float) -> FloatArray:
    """Draw stationary AR(1) series of unit variance along axis 0."""
    values = rng.standard_normal(shape)
    for step in range(1, shape[0]):
        values[step] = memory * values[step - 1] + np.sqrt(1 - memory**2) * values[step]
    return values


def _draw_sessions(rng: np.random.Generator, step_count: int, trader_count: int) -> BoolArray:
    """Draw sessions of 10 steps on average, which cover a tenth of each trader's steps."""
    draws = rng.random((step_count, trader_count))
    in_session = draws < 0.1
    for step in range(1, step_count):
        in_session[step] = draws[step] < np.where(in_session[step - 1], 0.9, 1 / 90)
    return in_session


def _build_dense_market(rng: np.random.Generator, factor_scale: float = 0.0) -> _Market:
    """100 traders, one asset and 600 steps; a trader is active in 40% of them."""
    tilt = factor_scale * rng.standard_normal((600, 1, 1)) + np.zeros(100)
    return _Market(rng, np.full((600, 1, 100), 0.5), tilt)


def _build_uneven_market(rng: np.random.Generator) -> _Market:
    """300 traders of log-normal activity, 20 assets of Zipf popularity and 500 steps.

    It has asset preferences, a daily cycle, bursts of overall activity, and news per asset that
    moves both the activity and the side.
    """
    step_count, asset_count, trader_count = 500, 20, 300
    popularity = 1 / np.arange(1, asset_count + 1)
    preferences = rng.dirichlet(8 * popularity / popularity.sum(), trader_count).T
    activity = 0.04 * rng.lognormal(0, 1.4, trader_count)
    cycle = 1 + 0.6 * np.sin(2 * np.pi * np.arange(step_count) / _STEPS_PER_DAY)
    bursts = np.where(rng.random(step_count) < 0.03, 5, 1)
    news = rng.standard_normal((step_count, asset_count, 1))
    intensity = (cycle * bursts)[:, None, None] * np.exp(0.7 * np.abs(news) - 0.7)
    return _Market(rng, intensity * (preferences * activity), 0.8 * news)


def _plant_events(
    market: _Market, event_count: int, sides: EventSides = "same", assets: IntArray | None = None
) -> None:
    """Plant a group of ten, each of whom joins each event with probability 0.6."""
    rng, (step_count, asset_count, _) = market.rng, market.rate.shape
    members = market.select_group(10)
    if sides == "opposed":
        market.groups[-1:] = [members[:5].tolist(), members[5:].tolist()]
    for step in rng.choice(step_count, event_count, replace=False).tolist():
        signs = {
            "same": np.ones(10, int),
            "opposed": np.repeat([1, -1], 5),
            "random": rng.choice([1, -1], 10),
            "netted": np.zeros(10, int),
        }[sides] * rng.choice([1, -1])
        asset = int(rng.choice(np.arange(asset_count) if assets is None else assets))
        joins = rng.random(10) < 0.6
        market.events.append((step, asset, members[joins], signs[joins]))


def _generate_dense_groups(
    rng: np.random.Generator, sizes: tuple[int, ...], scale: float, factor_scale: float = 0.0
) -> _Market:
    market = _build_dense_market(rng, factor_scale)
    for size in sizes:
        market.tilt[:, :, market.select_group(size)] += scale * rng.standard_normal((600, 1, 1))
    return market


def _generate_camps(rng: np.random.Generator) -> _Market:
    market, signal = _build_dense_market(rng, 1.0), 1.5 * rng.standard_normal((600, 1, 1))
    market.tilt[:, :, market.select_group(35)] += signal
    market.tilt[:, :, market.select_group(25)] -= signal
    return market


def _generate_uneven_groups(
    rng: np.random.Generator, event_count: int = 25, sides: EventSides = "same", count: int = 1
) -> _Market:
    market = _build_uneven_market(rng)
    for _ in range(count):
        _plant_events(market, event_count, sides)
    return market


def _generate_thin_asset_group(rng: np.random.Generator) -> _Market:
    market = _build_uneven_market(rng)
    market.rate[:, -2:] *= 0.05
    _plant_events(market, 25, assets=np.array([18, 19]))
    return market


def _generate_new_wallets(rng: np.random.Generator) -> _Market:
    """40 wallets exist for eight steps, in each of which they buy with probability 0.5."""
    market = _build_uneven_market(rng)
    members, start = market.select_group(40), int(rng.integers(50, 450))
    market.rate[:, :, members] = 0
    for step in range(start, start + 8):
        buyers = members[rng.random(40) < 0.5]
        market.events.append((step, 0, buyers, np.ones_like(buyers)))
    return market


def _generate_factor(rng: np.random.Generator, memory: float, loading_spread: float) -> _Market:
    market = _build_dense_market(rng)
    loadings = 1.5 * rng.uniform(1 - loading_spread, 1 + loading_spread, 100)
    factor = _draw_factor(rng, (600, 1, 1), memory) * loadings
    market.tilt, market.rate = factor, market.rate * (0.5 + 0.5 * np.abs(factor))
    return market


def _generate_habits(rng: np.random.Generator) -> _Market:
    """Each trader has its own bias and its own slow sentiment."""
    market = _build_dense_market(rng)
    market.tilt = rng.standard_normal(100) + 2 * _draw_factor(rng, (600, 1, 100), 0.97)
    return market


def _generate_periodic_habits(rng: np.random.Generator) -> _Market:
    """Each trader repeats its own action of three steps earlier with probability 0.85."""
    actions = rng.integers(-1, 2, (600, 1, 100))
    for step in range(3, 600):
        actions[step] = np.where(rng.random(100) < 0.85, actions[step - 3], actions[step])
    return _Market(rng, np.where(actions != 0, np.inf, 0), 100 * actions.astype(np.float64))


def _generate_uneven_bursts(rng: np.random.Generator) -> _Market:
    """A burst multiplies each trader's rate by its own power of the burst's size."""
    market = _build_uneven_market(rng)
    market.rate *= rng.lognormal(0, 0.8, (500, 1, 1)) ** rng.uniform(0.3, 1.7, 300)
    return market


def _generate_time_zones(rng: np.random.Generator) -> _Market:
    """Each trader is active in one of three eight-hour shifts."""
    market = _build_uneven_market(rng)
    shift = np.arange(500)[:, None, None] % _STEPS_PER_DAY // 8
    market.rate *= np.where(shift == rng.integers(3, size=300), 2.8, 0.1)
    return market


def _generate_lifetimes(rng: np.random.Generator) -> _Market:
    """Each trader belongs to one of ten cohorts, which share their first and last step."""
    market, cohort = _build_uneven_market(rng), rng.integers(10, size=300)
    starts, lengths = rng.integers(400, size=10)[cohort], rng.integers(10, 250, 10)[cohort]
    age = np.arange(500)[:, None, None] - starts
    market.rate *= 4 * ((age >= 0) & (age < lengths))
    return market


def _generate_sectors(rng: np.random.Generator, outside_rate: float) -> _Market:
    """Each trader strongly prefers the four assets of one of five sectors."""
    market = _build_uneven_market(rng)
    in_sector = np.arange(20)[:, None] % 5 == rng.integers(5, size=300)
    market.rate *= np.where(in_sector, 4.5, outside_rate)
    return market


def _generate_sessions(rng: np.random.Generator) -> _Market:
    market = _build_uneven_market(rng)
    market.rate *= 10 * _draw_sessions(rng, 500, 300)[:, None]
    return market


_Generator = Callable[[np.random.Generator], _Market]

PLANTED_MODELS: dict[str, _Generator] = {
    "dense, three groups": partial(_generate_dense_groups, sizes=(20, 10, 5), scale=2.0),
    "dense, one weak group": partial(_generate_dense_groups, sizes=(30,), scale=0.8),
    "dense, group and factor": partial(
        _generate_dense_groups, sizes=(10,), scale=2.0, factor_scale=1.5
    ),
    "dense, opposed camps": _generate_camps,
    "uneven, group of ten": _generate_uneven_groups,
    "uneven, ten events": partial(_generate_uneven_groups, event_count=10),
    "uneven, three groups": partial(_generate_uneven_groups, count=3),
    "uneven, opposed camps": partial(_generate_uneven_groups, sides="opposed"),
    "uneven, random sides": partial(_generate_uneven_groups, sides="random"),
    "uneven, netted to zero": partial(_generate_uneven_groups, sides="netted"),
    "uneven, thin assets": _generate_thin_asset_group,
    "uneven, new wallets": _generate_new_wallets,
}
NULL_MODELS: dict[str, _Generator] = {
    "independent": _build_dense_market,
    "market-wide factor": partial(_generate_factor, memory=0.0, loading_spread=0.0),
    "slow factor, uneven loadings": partial(_generate_factor, memory=0.95, loading_spread=0.7),
    "fast factor, uneven loadings": partial(_generate_factor, memory=0.0, loading_spread=0.7),
    "own habits": _generate_habits,
    "periodic habits": _generate_periodic_habits,
    "uneven": _build_uneven_market,
    "uneven, unequal response to bursts": _generate_uneven_bursts,
    "uneven, time zones": _generate_time_zones,
    "uneven, shared lifetimes": _generate_lifetimes,
    "uneven, sectors": partial(_generate_sectors, outside_rate=0.1),
    "uneven, exclusive sectors": partial(_generate_sectors, outside_rate=0.0),
    "uneven, sessions": _generate_sessions,
}


def generate_tape(model: str, seed: int) -> PlantedTape:
    """Draw a tape from `model`, a key of `PLANTED_MODELS` or `NULL_MODELS`."""
    return (PLANTED_MODELS | NULL_MODELS)[model](np.random.default_rng(seed)).draw_tape()
