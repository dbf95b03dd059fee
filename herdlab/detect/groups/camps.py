"""Opposed camps within a group whose members are active together."""

import numpy as np
from scipy.sparse import csr_array

from herdlab.core.array_types import IntArray
from herdlab.detect.groups.footprint import Footprint
from herdlab.detect.groups.trade_table import TradeTable

_MAX_AGREEMENT = -0.5
_MAX_Z = -3.0
_POWER_ITERATIONS = 20


def split_camps(table: TradeTable, members: IntArray) -> list[IntArray]:
    """Split `members` in two if the parts consistently take opposite sides in the group's events.

    Each camp must have two members, so a pair who trade with each other stay one group.
    """
    footprint = Footprint(table, members)
    events = np.flatnonzero(footprint.member_counts >= max(2, round(0.4 * len(members))))
    if len(members) < 4 or not len(events):
        return [members]
    rows = footprint.member_rows
    indices = (footprint.member_cell_index, members.searchsorted(table.trader[rows]))
    sides = csr_array((table.side[rows], indices))[events]
    active = abs(sides)
    # Starting from one member's sides, the iteration finds the leading direction of agreement.
    loadings = np.zeros(len(members))
    loadings[active.sum(axis=0).argmax()] = 1
    for _ in range(_POWER_ITERATIONS):
        loadings = np.asarray((sides @ loadings) @ sides)
        loadings /= max(np.abs(loadings).max(), 1e-12)
    first, second = (loadings > 0).astype(float), (loadings <= 0).astype(float)
    products = (sides @ first) * (sides @ second)
    is_opposed = products.sum() < _MAX_AGREEMENT * (active @ first) @ (active @ second)
    is_significant = np.sign(products).sum() < _MAX_Z * np.sqrt(np.count_nonzero(products))
    camps = [members[loadings > 0], members[loadings <= 0]]
    return camps if is_opposed and is_significant and min(map(len, camps)) > 1 else [members]
