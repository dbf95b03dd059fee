"""Does a trader take a group's side more often than a market-wide factor explains?"""

from typing import NamedTuple

import numpy as np

from herdlab.core.array_types import AnyArray, FloatArray
from herdlab.detect.groups.footprint import Footprint
from herdlab.detect.groups.persistence import compute_persistence, compute_trader_persistence
from herdlab.detect.groups.trade_table import TradeTable, sum_by_index, sum_over_cells

_MAX_LOADING_RATIO = 4.0
"""A factor is market-wide if the outsiders' loading is at least 1/4 of the members'."""
_SATURATION_MARGIN = 1.5
"""Sides saturate, so a factor's effect is not proportional across traders of unequal loadings."""
_MIN_FACTOR_Z = 2.0


class SideScores(NamedTuple):
    z_scores: FloatArray
    loading_ratio: float
    has_opposition: bool
    """Whether the outsiders agree with each other more than with the members."""


class SideTest:
    """Correlates each trader's centered side with a contrast, in the cells where it trades.

    The contrast is the members' mean side minus a multiple of the outsiders', the tested trader
    not counted. The multiple is the ratio of their loadings, so a common factor cancels.
    """

    def __init__(self, table: TradeTable) -> None:
        self._table, side = table, table.centered_side
        self._sums, self._squares = table.sum_by_cell(side), table.sum_by_cell(side**2)
        self._persistence = compute_trader_persistence(table, side)
        self._sides, self._side_squares = table.build_matrix(side), table.build_matrix(side**2)
        pair_counts = np.maximum(table.cell_sizes - 1, 1)
        self._agreements = (self._sums**2 - self._squares) / pair_counts

    def compute_scores(self, footprint: Footprint, fit_loadings: bool = True) -> SideScores:
        """Without `fit_loadings`, members and outsiders are assumed to have equal loadings."""
        table, cells, index = self._table, footprint.cells, footprint.member_cell_index
        side = table.centered_side[footprint.member_rows]
        member_counts, outsider_counts = footprint.member_counts, footprint.outsider_counts
        member_sums = sum_by_index(index, side, len(cells))
        outsider_sums = self._sums[cells] - member_sums
        outsider_squares = self._squares[cells] - sum_by_index(index, side**2, len(cells))

        # Per cell: the mean product of two outsiders' sides, and of a member's and an outsider's.
        weights = (outsider_counts > 1) / (1 / member_counts + 1 / np.maximum(outsider_counts, 1))
        pair_counts = np.maximum(outsider_counts * (outsider_counts - 1), 1)
        within = weights * (outsider_sums**2 - outsider_squares) / pair_counts
        between = weights * member_sums * outsider_sums
        between /= member_counts * np.maximum(outsider_counts, 1)
        ratio = _estimate_loading_ratio(between, within) if fit_loadings else 1.0
        agreements = self._agreements.copy()
        agreements[cells] = (outsider_sums**2 - outsider_squares) / (outsider_counts - 1).clip(1)
        has_factor = max(_compute_z(within), _compute_z(agreements)) > _MIN_FACTOR_Z

        def weigh(member_count: AnyArray, outsider_count: AnyArray) -> tuple[AnyArray, AnyArray]:
            """Return the contrast's coefficients of the members' sum and the outsiders' sum."""
            denominator = np.maximum(outsider_count + ratio**2 * member_count, 1)
            is_uncontrolled = (outsider_count <= 0) & (not has_factor)
            member_weight = np.where(is_uncontrolled, 1, outsider_count.clip(0) / denominator)
            return member_weight, ratio * member_count * (outsider_count > 0) / denominator

        # An outsider's term is side * (contrast + outsider_weight * side): its own side cancels.
        member_weight, outsider_weight = weigh(member_counts, outsider_counts - 1)
        contrast = member_weight * member_sums - outsider_weight * outsider_sums
        weights = np.array([outsider_weight, contrast**2])
        totals, variances = sum_over_cells(self._side_squares, cells, weights)
        totals += sum_over_cells(self._sides, cells, contrast)

        member_weight, outsider_weight = weigh(member_counts[index] - 1, outsider_counts[index])
        others = (
            member_weight * (member_sums[index] - side) - outsider_weight * outsider_sums[index]
        )
        traders, members = table.trader[footprint.member_rows], footprint.members
        totals[members] = sum_by_index(traders, side * others, len(totals))[members]
        variances[members] = sum_by_index(traders, (side * others) ** 2, len(totals))[members]

        persistence = compute_persistence(contrast)
        variances *= 1 + persistence * self._persistence
        z_scores = totals / np.sqrt(np.maximum(variances, 1e-9))
        return SideScores(z_scores, ratio, _compute_z(within - between) > 2 * _MIN_FACTOR_Z)


def _compute_z(terms: FloatArray) -> float:
    return float(terms.sum() / np.sqrt(max(float(terms @ terms), 1e-12)))


def _estimate_loading_ratio(between: FloatArray, within: FloatArray) -> float:
    """Estimate the members' loading over the outsiders', erring upward. The result is at least 1.

    Under one factor, sum(`between`) / sum(`within`) is that ratio, however noisy the means.
    """
    if _compute_z(between) < _MIN_FACTOR_Z:
        return 1.0
    total = max(within.sum(), between.sum() / _MAX_LOADING_RATIO)
    ratio = between.sum() / total
    standard_error = np.linalg.norm(between - ratio * within) / total
    excess = _SATURATION_MARGIN * (ratio + standard_error - 1)
    return float(np.clip(1 + excess, 1, _MAX_LOADING_RATIO))
