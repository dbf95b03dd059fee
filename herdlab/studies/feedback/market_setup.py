"""The market that the closed forms describe, built from ordinary archetypes on the simulator.

The pool is deep and the news small, so price impact is linear and the price level nearly constant.
Arguments and results are in standard deviations of the news.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from herdlab.core.array_types import BoolArray, FloatArray
from herdlab.core.confidence_intervals import Estimate, estimate_by_jackknife
from herdlab.runner.executor import simulate_in_memory
from herdlab.simulation.scenario import Scenario
from herdlab.storage.codes import ABSORB, MIDPOINT, UNIT
from herdlab.storage.rows import OrderRow

NEWS = 1e-6
"""The standard deviation of the news."""
PRICE = 10_000
POOL_UNITS = 10_000_000
LOT = POOL_UNITS * NEWS / 2
"""The order size that moves the price by one standard deviation of the news."""
HERD = 0.3
"""The herd's mass in the paper's model of riders and makers."""

Table = dict[str, Any]
"""A scenario or one of its tables, before validation."""


def build_group(archetype: str, size: float | None = None, **values: Any) -> Table:
    """Return an `[[agents]]` table for one trader whose budget never binds. `size` is in lots."""
    size_setting = {} if size is None else {"size": size * LOT}
    return {"archetype": archetype, "cash": 1e11, "holdings": 1e7, **size_setting, **values}


def build_fee_payer(archetype: str, size: float, fee: float, **values: Any) -> Table:
    """Return a trader who starts with no position and pays `fee` per step on its position."""
    account = {"holdings": 0, "short": True, "holding_cost": fee * NEWS * PRICE}
    return build_group(archetype, size, **values, **account)


def build_makers(spread: float, **values: Any) -> Table:
    return build_group("absorber", group="herder", spread=spread * NEWS, ignore_news=True, **values)


def build_market(
    seed: int, steps: int, feedback: float, *groups: Table, news_share: float = 1, **tables: Any
) -> Table:
    """Return a scenario with a news trader, a herd of signed strength `feedback`, and `groups`."""
    momentum = 100 if feedback > 0 else -100
    herd = build_group("herder", abs(feedback), coupling=0, momentum=momentum)
    return {
        "seed": seed,
        "steps": steps,
        "assets": [{"price": PRICE, "pool_units": POOL_UNITS, "volatility": NEWS}],
        "agents": [build_group("news-trader", strength=news_share), herd, *groups],
        **tables,
        "market": {"pool_fee": 0, **tables.get("market", {})},
    }


@dataclass(frozen=True)
class MarketSeries:
    """The time series of one run, each of shape (step_count,).

    Attributes:
        position: By group name, in lots.
        profit: By group name: the change in equity, from the ledger.
        has_makers: Whether makers offered to absorb the herd's flow.
        maker_income: Spread and rebate received for absorbing, from the fills.
    """

    returns: FloatArray
    news: FloatArray
    volume: FloatArray
    position: dict[str, FloatArray]
    profit: dict[str, FloatArray]
    has_makers: BoolArray
    maker_income: FloatArray

    @property
    def midpoint_earnings(self) -> FloatArray:
        """The earnings of a unit rider at batch midpoints, with the news term subtracted."""
        side = np.sign(np.r_[0, 0, self.returns])
        mean_position: FloatArray = (side[1:-1] + side[:-2]) / 2
        return mean_position * (self.returns - self.news)


def simulate_market(scenario: Table) -> MarketSeries:
    cells = array("d")
    with simulate_in_memory(Scenario.model_validate(scenario)) as model:
        engine, group_names = model.exchange.engines[0], model.context.group_names[2:]
        # The first two accounts are those of the news trader and the herd.
        initial = [(a, a.cash, a.units[0]) for a in model.exchange.ledger.accounts[2:]]
        pool, open_price = engine.pool, engine.pool.price
        for rows in model.iter_steps():
            income, close_price = 0.0, pool.price
            for _, _, mechanism, side, size, cash, *_, rebate in rows.fills:
                if mechanism == MIDPOINT:
                    income += side * (cash - size * (open_price + close_price) / 2 / UNIT) + rebate
            absorbs = any(OrderRow._make(row).kind == ABSORB for row in rows.orders)
            open_price = close_price
            cells.extend((pool.cash / pool.units, model.world.news[0], engine.volume))
            cells.extend((absorbs, income))
            for account, cash, units in initial:
                cells.extend((account.cash - cash, account.units[0] - units))
    prices, news, volume, makers, incomes, *columns = np.reshape(cells, (scenario["steps"], -1)).T
    lot_units, lot_value = LOT * UNIT, LOT * UNIT * PRICE * NEWS
    balances = list(zip(group_names, columns[::2], columns[1::2], strict=True))
    return MarketSeries(
        returns=np.diff(np.log(np.r_[PRICE, prices])) / NEWS,
        news=news / NEWS,
        volume=volume / lot_units,
        position={name: units / lot_units for name, _, units in balances},
        profit={
            name: np.diff(cash + units * prices, prepend=0) / lot_value
            for name, cash, units in balances
        },
        has_makers=makers > 0,
        maker_income=incomes / lot_value,
    )


def mark_episode_starts(is_stressed: BoolArray) -> BoolArray:
    return np.diff(is_stressed.astype(np.int8), prepend=0) > 0


def estimate_mean_episode(is_stressed: BoolArray) -> Estimate | None:
    return estimate_by_jackknife(np.divide, is_stressed, mark_episode_starts(is_stressed))


def estimate_down_run(run: MarketSeries) -> Estimate | None:
    return estimate_mean_episode(run.returns < 0)


def estimate_break_even(
    capitals: Sequence[float], margins: Sequence[FloatArray]
) -> Estimate | None:
    """Estimate the root of the parabola through the mean `margins` at three `capitals`."""

    def find_root(*means: float) -> float:
        roots = np.roots(np.polyfit(capitals, means, 2))
        return min(roots[roots.imag == 0].real, key=lambda x: abs(x - capitals[1]), default=np.nan)

    return estimate_by_jackknife(find_root, *margins)
