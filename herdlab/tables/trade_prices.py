"""The prices at which a tape's busiest asset or pair traded."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from herdlab.core.array_types import FloatArray
from herdlab.tables.table import Table
from herdlab.tables.times import Times
from herdlab.tables.trade_sides import Legs

_MIN_RAW_AMOUNT = 1e9
"""Integer amounts that reach this are taken to be in a token's smallest unit."""


class TradePrices(NamedTuple):
    name: str
    trades: pd.DataFrame
    """`price` and `size` of every trader's trades, indexed by time or step and sorted."""
    unit: str
    """What the price is measured in, such as `WETH per USDC`."""
    is_raw: bool
    """Whether the price is a ratio of amounts that were not scaled by the tokens' decimals."""

    def compute_step_medians(self, steps: "pd.Index[Any]") -> FloatArray:
        """The median price in each of a tape's `steps`; NaN where there was no trade."""
        step = steps.searchsorted(self.trades.index, side="right") - 1
        medians = self.trades["price"].groupby(step).median()
        return medians.reindex(range(len(steps))).to_numpy()


def extract_busiest_prices(table: Table, times: Times, legs: Legs) -> TradePrices | None:
    """From the two amounts of a swap or from a price column, in the file's units."""
    row_mask, codes, price = table.row_mask, legs.asset.codes, legs.price
    size = np.ones(len(row_mask)) if legs.size is None else legs.size[0]
    is_pair = len(codes) == 2 and legs.size is not None
    if is_pair and legs.size is not None:
        # In both directions, a pair's price is its second token by code per unit of its first.
        size, paid = np.where(codes[0] < codes[1], legs.size, legs.size[::-1])
        with np.errstate(all="ignore"):
            price = paid / size
    if (
        price is None
        or not (is_usable := row_mask & (size > 0) & (price > 0) & (price < np.inf)).any()
    ):
        return None
    if (is_requested := is_usable & legs.mask.all(axis=0)).any():
        is_usable = is_requested
    names = legs.asset.names
    pairs = codes.min(axis=0).astype(np.int64) * len(names) + codes.max(axis=0)
    busiest = int(pd.Series(pairs[is_usable]).mode().iloc[0])
    tokens = [names[code] for code in dict.fromkeys(divmod(busiest, len(names)))]
    rows = is_usable & (pairs == busiest)
    trades = pd.DataFrame(
        {"price": price[rows], "size": size[rows]}, times.to_index(times.values[rows])
    )
    is_stated = "price" in table.roles and not is_pair
    if is_stated:
        unit = f"the units of the column {table.roles['price']}"
    else:
        unit = f"{tokens[-1]} per {tokens[0]}" if is_pair else "token 1 per token 0"
    is_raw = not is_stated and _are_raw_amounts(size[rows], size[rows] * price[rows])
    return TradePrices("/".join(tokens), trades.sort_index(kind="stable"), unit, is_raw)


def _are_raw_amounts(sizes: FloatArray, values: FloatArray) -> bool:
    """`values` are `sizes` times a price, so they are integers only to within rounding."""
    amounts = np.concatenate([sizes, values])
    is_integer = np.isclose(amounts, np.rint(amounts), rtol=1e-14, atol=0)
    return bool(is_integer.all() and amounts.max() >= _MIN_RAW_AMOUNT)
