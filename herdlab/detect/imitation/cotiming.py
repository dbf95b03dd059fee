"""A test for traders who always take one side, and do so in the same steps.

Their sides are predictable, so only their timing is evidence. Under the null hypothesis, given how
often each member trades an asset within a block, the members pick their steps independently. The
number of coincidences over its expectation is then a payoff with expectation 1.
"""

import numpy as np

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.detect.imitation.evidence import select_significant
from herdlab.detect.imitation.partners import find_partners
from herdlab.detect.imitation.trades import Trades
from herdlab.detect.imitation.trials import Trial, TrialTest

_BLOCK_STEPS = 10
_SEARCH_INTERVAL_STEPS = 60
_SEARCH_WINDOW_STEPS = 300
_MIN_SEARCH_SCORE = 4.0
_MIN_ONE_SIDEDNESS = 0.7
_MIN_PARTNER_COUNT = 3
_STAKES = np.array([[0.3], [0.8]])
_MIN_TOLERANCE = 1.3
"""The ratio of coincidences to their expectation that activity which drifts in a block allows."""


class CotimingTest(TrialTest[Trial]):
    def __init__(self, signal: str, rate: float) -> None:
        super().__init__(signal, rate, _SEARCH_INTERVAL_STEPS)

    def _search(self, history: Trades) -> list[Trial]:
        window = history.slice_steps(history.stop - _SEARCH_WINDOW_STEPS)
        means = window.sum_by_trader(window.columns.side) / np.maximum(window.sum_by_trader(), 1)
        found = []
        for side in (1, -1):
            is_one_sided = side * means >= _MIN_ONE_SIDEDNESS
            if is_one_sided.sum() > _MIN_PARTNER_COUNT:
                trades = window.select(is_one_sided[window.columns.trader])
                found += _find_cotimed(trades, window)
        found.sort(key=lambda each: -each[0])
        return [Trial(group, start, history.stop) for _, group, start in found]

    def _compute_log_e_value(self, trial: Trial, history: Trades) -> float:
        window = history.slice_steps(trial.start)
        observed, expected, enrichment = _count_coincidences(window, trial.traders)
        tolerance = _MIN_TOLERANCE * max(enrichment, 1.0) ** 3
        if observed.sum() > tolerance * expected.sum():
            stop = min(trial.search_start, trial.start // (2 * _BLOCK_STEPS) * _BLOCK_STEPS)
            baseline = history.slice_steps(0, stop)
            standing, standing_expected, _ = _count_coincidences(baseline, trial.traders)
            tolerance = max(tolerance, 1.5 * standing.sum() / (standing_expected.sum() + 3))
        logs = np.log1p(_STAKES * (observed / (tolerance * expected) - 1)).sum(axis=1)
        return float(np.logaddexp.reduce(logs) - np.log(len(logs)))

    def _find_members(self, trial: Trial, history: Trades) -> IntArray:
        window = history.slice_steps(trial.search_start)
        is_member = window.build_trader_mask(trial.traders)[window.columns.trader]
        side = np.sign(window.columns.side[is_member].sum())
        counts = window.sum_by_cell(is_member)
        others = window.gather(counts) - is_member
        blocks = _split_blocks(counts)
        means, variances = (
            window.gather(np.repeat(each, _BLOCK_STEPS, axis=0))
            for each in (blocks.mean(axis=1), blocks.var(axis=1))
        )
        is_on_side = window.columns.side == side
        sums = window.sum_by_trader(is_on_side * (others - means))
        variances = window.sum_by_trader(is_on_side * variances)
        scales = np.sqrt(variances + len(trial.traders) * np.abs(sums) / 6 + 1e-9)
        return select_significant(sums / scales, variances)


def _find_cotimed(trades: Trades, window: Trades) -> list[tuple[float, IntArray, int]]:
    partners = find_partners(
        trades, np.ones(len(trades.cell_index)), np.array([[0, 0]]), (12, 40),
        turn=trades.stop // _SEARCH_INTERVAL_STEPS, activity=window.sum_by_cell(),
    )  # fmt: skip
    return [
        (each.score, np.append(each.traders, each.source), each.start - each.start % _BLOCK_STEPS)
        for each in partners
        if each.score > _MIN_SEARCH_SCORE and len(each.traders) >= _MIN_PARTNER_COUNT
    ]


def _split_blocks(table: FloatArray) -> FloatArray:
    return table.reshape(-1, _BLOCK_STEPS, table.shape[1])


def _count_coincidences(window: Trades, group: IntArray) -> tuple[FloatArray, FloatArray, float]:
    """Count the pairs of members who trade in the same cell.

    Returns:
        The observed and expected counts for each block and asset with a positive expectation, and
        how much more active the other traders are in the members' cells than in their blocks.
    """
    members = window.select_traders(group)
    counts = _split_blocks(members.sum_by_cell())
    step, asset = np.divmod(members.cell_index, window.asset_count)
    block_cell = step // _BLOCK_STEPS * window.asset_count + asset
    keys, own_counts = np.unique(
        block_cell * window.trader_count + members.columns.trader, return_counts=True
    )
    totals = counts.sum(axis=1).ravel()
    own_squares = np.bincount(keys // window.trader_count, own_counts**2, len(totals))
    expected = (totals**2 - own_squares) / _BLOCK_STEPS
    observed = (counts * (counts - 1)).sum(axis=1).ravel()
    outsiders = _split_blocks(window.sum_by_cell()) - counts
    block_means = outsiders.mean(axis=1, keepdims=True)
    enrichment = ((counts * outsiders).sum() + 5) / ((counts * block_means).sum() + 5)
    return observed[expected > 0], expected[expected > 0], float(enrichment)
