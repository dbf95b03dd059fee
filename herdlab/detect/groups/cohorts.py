"""Cohorts: short-lived traders who appear together and trade one asset on one side.

Each has too few trades for a test of its own, so the test is on their number.
"""

import numpy as np
from scipy.special import bdtrc, pdtrc

from herdlab.core.array_types import BoolArray, FloatArray, IntArray
from herdlab.detect.groups.trade_table import TradeTable

_MIN_COHORT_SIZE = 5
_MAX_WINDOW_SHARE = 0.1
_ARRIVAL_TOLERANCE = 3
"""The null hypothesis allows short-lived traders to arrive at this multiple of their usual rate."""


def find_cohorts(table: TradeTable, significance: float) -> list[IntArray]:
    """Scan half-overlapping windows of 2, 4, 8, ... steps of each asset, on each side."""
    traders = np.flatnonzero(table.row_counts)
    stops = table.row_counts[traders].cumsum()
    first_cells = table.cell[table.trader_order[stops - table.row_counts[traders]]]
    last_cells = table.cell[table.trader_order[stops - 1]]
    max_width = _MAX_WINDOW_SHARE * table.step_count
    is_short_lived = table.cell_asset[first_cells] == table.cell_asset[last_cells]
    is_short_lived &= table.cell_step[last_cells] - table.cell_step[first_cells] < max_width
    if is_short_lived.sum() < _MIN_COHORT_SIZE or max_width < 2:
        return []
    traders, first_cells = traders[is_short_lived], first_cells[is_short_lived]
    assets, first_steps = table.cell_asset[first_cells], table.cell_step[first_cells]
    last_steps = table.cell_step[last_cells[is_short_lived]]
    # 1 or -1 if all of a trader's rows have that side, and otherwise 0.
    sides = np.trunc(table.sum_by_trader(table.side)[traders] / table.row_counts[traders])
    controls = _Controls(table, traders)
    widths = 2 ** np.arange(1, int(np.log2(max_width)) + 1)
    # A trader lies in at most two windows of each width.
    max_p_value = significance / (2 * len(widths) * len(traders))

    candidates: list[tuple[float, IntArray]] = []
    for width, offset in [(each, shift) for each in widths for shift in (0, each // 2)]:
        windows = (first_steps + offset) // width
        inside = np.flatnonzero(windows == (last_steps + offset) // width)
        keys = assets[inside] * table.step_count + windows[inside]
        unique_keys, labels, totals = np.unique(keys, return_inverse=True, return_counts=True)
        window_assets, starts = np.divmod(unique_keys, table.step_count)
        starts = starts * width - offset
        volume_shares, buy_shares = controls.measure(window_assets, starts, starts + width)
        for side, side_shares in ((1, buy_shares), (-1, 1 - buy_shares)):
            is_on_side = sides[inside] == side
            counts = np.bincount(labels[is_on_side], minlength=len(totals))
            asset_totals = np.bincount(assets[sides == side], minlength=assets.max() + 1)
            elsewhere = asset_totals[window_assets] - counts + 1
            expected = _ARRIVAL_TOLERANCE * elsewhere * volume_shares / (1 - volume_shares)
            p_values = np.maximum(
                pdtrc(np.maximum(counts - 1, 0), expected),
                bdtrc(counts - 1, totals, np.maximum(side_shares, 0.5)),
            )
            for label in np.flatnonzero((p_values < max_p_value) & (counts >= _MIN_COHORT_SIZE)):
                members = traders[inside[is_on_side & (labels == label)]]
                candidates.append((p_values[label], members))

    cohorts, is_assigned = [], np.zeros(table.trader_count, bool)
    for _, members in sorted(candidates, key=lambda each: (each[0], -len(each[1]))):
        if not is_assigned[members].any():
            is_assigned[members] = True
            cohorts.append(members)
    return cohorts


class _Controls:
    """Cumulative activity, by cell, of the traders who are not short-lived."""

    def __init__(self, table: TradeTable, short_lived: IntArray) -> None:
        is_control: BoolArray = ~np.isin(table.trader, short_lived)
        self._step_count = table.step_count
        self._keys = table.cell_asset * table.step_count + table.cell_step
        self._rows = np.append(0, table.sum_by_cell(is_control).cumsum())
        self._flows = np.append(0, table.sum_by_cell(is_control * table.side).cumsum())

    def measure(self, assets: IntArray, starts: IntArray, stops: IntArray) -> FloatArray:
        """Return each window's share of its asset's rows, and its share of buys."""
        bounds = np.array([starts, stops, 0 * starts, 0 * starts + self._step_count])
        indices = self._keys.searchsorted(
            assets * self._step_count + bounds.clip(0, self._step_count)
        )
        rows, flows = self._rows[indices], self._flows[indices]
        count = rows[1] - rows[0]
        time_shares = (stops - starts) / self._step_count
        volume_shares = np.maximum((count + 1) / (rows[3] - rows[2] + 2), time_shares)
        return np.array([volume_shares, 0.5 + (flows[1] - flows[0]) / (2 * count + 4)])
