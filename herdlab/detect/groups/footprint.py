"""The cells in which a candidate group trades."""

import numpy as np

from herdlab.core.array_types import IntArray
from herdlab.detect.groups.trade_table import TradeTable


class Footprint:
    """The rows of `members`, and the cells that contain them. An outsider is any other trader."""

    def __init__(self, table: TradeTable, members: IntArray) -> None:
        self.members = members
        self.is_member = np.zeros(table.trader_count, bool)
        self.is_member[members] = True
        self.member_rows = table.find_trader_rows(members)
        """Sorted by trader, asset and step."""
        member_cells = table.cell[self.member_rows]
        counts = np.bincount(member_cells, minlength=table.cell_count)
        self.cells = np.flatnonzero(counts)
        self.member_counts = counts[self.cells]
        self.outsider_counts = table.cell_sizes[self.cells] - self.member_counts
        counts[self.cells] = np.arange(len(self.cells))
        self.member_cell_index = counts[member_cells]
        """For each of `member_rows`, an index into `cells`."""
