"""A tape's individual trades, before they are netted into steps."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from herdlab.core.array_types import BoolArray
from herdlab.tables.labels import Labels, to_text
from herdlab.tables.table import Table
from herdlab.tables.times import Times
from herdlab.tables.trade_sides import Legs

_AMOUNT_ROLES_BY_LEG = (
    ("size", "size out", "size sold", "amount in", "amount 0", "amount 0 out"),
    ("amount out", "amount 1", "amount 1 out"),
)
_PLAIN_DECIMAL = re.compile(r"[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class TradeLog:
    """References to the reader's arrays, so that nothing is copied unless trades are selected.

    Attributes:
        parties: Codes of shape (party_count, row_count), like `party_mask`.
        amount_cells: For each leg, the columns that may hold its amount.
    """

    times: Times
    parties: Labels
    party_mask: BoolArray
    legs: Legs
    amount_cells: list[list[pa.ChunkedArray]]

    @classmethod
    def from_table(
        cls, table: Table, times: Times, parties: Labels, party_mask: BoolArray, legs: Legs
    ) -> Self:
        columns = [
            [table.roles[role] for role in roles if role in table.roles]
            for roles in _AMOUNT_ROLES_BY_LEG[: len(legs.side)]
        ]
        if legs.size is not None and not columns[0]:
            columns[0] = [table.roles["action"]]  # It holds signed amounts.
        cells = [list(map(table.get_cells, names)) for names in columns]
        return cls(times, parties, party_mask, legs, cells)

    def select(self, traders: Iterable[str], max_trade_count: int) -> pd.DataFrame:
        """Return all the trades of each of `traders` in turn, skipping those that do not fit.

        Returns:
            `trader`, `time`, `asset`, `side` and `amount`, in time order. The amount is decimal
            text with every digit of the file, or empty if the file has no amounts.
        """
        legs, codes = self.legs, self.parties.codes
        mask = self.party_mask[:, None] & legs.mask & (legs.side != 0)
        counts = np.bincount(codes[self.party_mask], mask.sum(axis=1)[self.party_mask])
        code_by_name = {name: code for code, name in enumerate(self.parties.names[: len(counts)])}
        is_selected = np.zeros(len(self.parties.names) + 1, bool)
        for name in traders:
            if (code := code_by_name.get(name)) is not None and counts[code] <= max_trade_count:
                is_selected[code] = True
                max_trade_count -= counts[code]
        row, party, leg = np.nonzero((mask & is_selected[codes][:, None]).transpose(2, 0, 1))
        amounts = np.full(len(row), "", object)
        for index, columns in enumerate(self.amount_cells if legs.size is not None else ()):
            assert legs.size is not None
            rows = row[leg == index]
            texts = [to_text(cells.take(rows)).to_pylist() for cells in columns]
            candidates = zip(*texts, strict=True)
            sizes = legs.size[index, rows].tolist()
            amounts[leg == index] = list(map(format_exact_amount, sizes, candidates))
        trades = {
            "trader": np.array(self.parties.names, object)[codes[party, row]],
            "time": self.times.to_index(self.times.values[row]),
            "asset": np.array(legs.asset.names, object)[legs.asset.codes[leg, row]],
            "side": legs.side[leg, row] * (1 - 2 * party),
            "amount": amounts,
        }
        return pd.DataFrame(trades).sort_values("time", kind="stable", ignore_index=True)


def format_exact_amount(size: float, cells: Sequence[str]) -> str:
    """Return the digits of the cell that was parsed as `size`, or else those of `size` itself.

    A raw token amount has more digits than a float holds.
    """
    for cell in cells:
        for mark in ".,":
            text = re.sub(f"[^0-9{mark}]", "", cell).replace(",", ".")
            if _PLAIN_DECIMAL.fullmatch(text) and float(text) == size:
                return text
    return np.format_float_positional(size, trim="-")
