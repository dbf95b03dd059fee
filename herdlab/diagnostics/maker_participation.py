"""Makers' participation and trend-following capital in a run, both inferred from actions.

A herd of mass m trades m D_{t-1} in each step. Riders with capital x hold x D_{t-1}, so they
trade 2 x D_{t-1} when the sign has just flipped and nothing otherwise. Followers' flow along
the last move is therefore m after a repeat and m + 2 x after a flip, which gives both.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdlab.core.array_types import BoolArray, FloatArray, IntArray
from herdlab.storage.codes import UNIT
from herdlab.storage.participation import read_flows_and_quotes
from herdlab.storage.reader import RunReader

HORIZONS = (1, 5, 20)
FOLLOWING_Z = 4.0
_MAX_WINDOW_COUNT, _MIN_WINDOW_LENGTH = 50, 25


@dataclass(frozen=True)
class Participation:
    """Capital and flows are in units of the asset, so that a rising price does not inflate them."""

    makers: list[str]
    followers: list[str]
    makers_in: float | None
    """The share of makers who quote or absorb in a step, averaged over the run."""
    trend_capital: float | None
    correlation: float | None
    """Of `makers_in` and `trend_capital`, across windows."""
    left_at: float | None
    """Mean trend-following capital in the windows where `makers_in` fell below 0.5."""
    returned_at: float | None
    table: pd.DataFrame


def compute_participation(reader: RunReader, asset: int, closes: FloatArray) -> Participation:
    """`closes` has the asset's price at each step. The table has a row for each window."""
    step_count = len(closes)
    (step, trader, flow), (quote_step, quoter) = read_flows_and_quotes(reader, asset, step_count)
    traders = [row.name for row in reader.traders]
    makers = np.unique(quoter)
    is_follower = _find_followers(closes, step, trader, np.sign(flow), len(traders))
    is_follower[makers] = False

    direction = _compute_trend(closes, 1)
    aligned_flow = direction * np.bincount(step, flow * is_follower[trader], step_count) / UNIT
    persistence = direction * np.append(0, direction[:-1])
    quoting_steps = np.unique(quote_step * len(traders) + quoter) // len(traders)
    maker_counts = np.bincount(quoting_steps, None, step_count)
    window_count = max(1, min(_MAX_WINDOW_COUNT, step_count // _MIN_WINDOW_LENGTH))
    window = np.arange(step_count) * window_count // step_count

    def compute_means(values: FloatArray, mask: BoolArray | None = None) -> FloatArray:
        weights = np.ones(step_count) if mask is None else mask
        counts = np.bincount(window, weights)
        return np.bincount(window, values * weights) / np.where(counts, counts, np.nan)

    herd = compute_means(aligned_flow, persistence > 0)
    riders = (compute_means(aligned_flow, persistence < 0) - herd) / 2
    columns = {
        "makers_in": compute_means(maker_counts / (len(makers) or np.nan)),
        # A window with no sign change identifies only the herd flow.
        "trend_capital": np.where(np.isnan(riders), herd, herd + riders),
        "herd_flow": herd,
        "rider_capital": riders,
    }
    table = pd.DataFrame(columns, pd.Index(np.cumsum(np.bincount(window)) - 1, name="step"))
    complete = table[["makers_in", "trend_capital"]].dropna()
    has_variance = len(complete) > 3 and (complete.std() > 1e-9 * (1 + complete.abs().max())).all()
    change = (complete["makers_in"] >= 0.5).astype(int).diff()
    return Participation(
        makers=[traders[index] for index in makers],
        followers=[traders[index] for index in np.flatnonzero(is_follower)],
        makers_in=_compute_mean(table["makers_in"]),
        trend_capital=_compute_mean(table["trend_capital"]),
        correlation=complete["makers_in"].corr(complete["trend_capital"]) if has_variance else None,
        left_at=_compute_mean(complete["trend_capital"][change < 0]),
        returned_at=_compute_mean(complete["trend_capital"][change > 0]),
        table=table,
    )


def _compute_mean(values: "pd.Series[float]") -> float | None:
    return float(values.mean()) if values.notna().any() else None


def _compute_trend(closes: FloatArray, horizon: int) -> FloatArray:
    """The sign of the move over the `horizon` steps that had ended when each step began."""
    trend = np.zeros(len(closes))
    trend[horizon + 1 :] = np.sign(closes[horizon:] - closes[:-horizon])[:-1]
    return trend


def _find_followers(
    closes: FloatArray, step: IntArray, trader: IntArray, side: FloatArray, trader_count: int
) -> BoolArray:
    """A mask of the traders who follow the trend at some horizon, with z above `FOLLOWING_Z`."""
    is_follower = np.zeros(trader_count, bool)
    for horizon in HORIZONS:
        agrees = side * _compute_trend(closes, horizon)[step]
        net, count = (np.bincount(trader, agrees**power, trader_count) for power in (1, 2))
        is_follower |= net > FOLLOWING_Z * np.sqrt(count)
    return is_follower
