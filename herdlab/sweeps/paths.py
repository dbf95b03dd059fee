"""The paths of a counterfactual run: its order parameter and its price."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from herdlab.analysis.sources import build_logged_actions, compute_chunk_length
from herdlab.core.array_types import FloatArray, IntArray
from herdlab.simulation.model import SimulationModel
from herdlab.storage.analysis_queries import read_action_grid
from herdlab.storage.codes import UNIT
from herdlab.storage.reader import RunReader
from herdlab.storage.rows import ActionRow, PriceRow

ORDER_PARAMETER = "order_parameter"
MAX_POINT_COUNT = 160

_GRID_COLUMNS = [*map(ActionRow._fields.index, ("status", "side", "quantity", "position"))]
_PRICE_COLUMN = PriceRow._fields.index("price")

Series = dict[str, list[float | None]]
"""Downsampled paths by name, with their step numbers under `step`."""


class Paths(NamedTuple):
    """Arrays of shape (step_count,)."""

    imbalance: FloatArray
    """abs(buyers - sellers) / traders who decided. NaN at a step without decisions."""
    price: FloatArray
    """The closing price of the first asset."""

    def compute_mean_order(self, first_step: int) -> float | None:
        return _compute_mean(self.imbalance[first_step:])

    def downsample(self) -> Series:
        """Average over at most `MAX_POINT_COUNT` consecutive windows."""
        arrays = {"step": np.arange(len(self.price), dtype=float), "price": self.price}
        arrays[ORDER_PARAMETER] = self.imbalance
        window_count = min(MAX_POINT_COUNT, len(self.price))
        return {
            name: [*map(_compute_mean, np.array_split(array, window_count))]
            for name, array in arrays.items()
        }


def read_paths(reader: RunReader) -> Paths:
    length, end = compute_chunk_length(reader.traders, reader.assets), reader.step_count
    grids = (read_action_grid(reader, s, min(s + length, end)) for s in range(0, end, length))
    return Paths(_compute_imbalance(grids), reader.read_closes(0))


def simulate_paths(model: SimulationModel, step_count: int) -> Paths:
    """Execute the next `step_count` steps of `model`."""
    traders, assets = model.traders, model.scenario.assets
    steps, prices = islice(model.iter_steps(), step_count), []

    def iter_grids() -> Iterable[IntArray]:
        while True:
            cells: list[int] = []
            for rows in islice(steps, compute_chunk_length(traders, assets)):
                cells += rows.cells[0]
                prices.append(rows.prices[0][_PRICE_COLUMN] / UNIT)
            if not cells:
                return
            # The action rows of a step are ordered by trader, then by asset.
            grid = np.array(cells).reshape(-1, len(traders), len(assets), len(ActionRow._fields))
            yield grid.transpose(3, 0, 2, 1)[_GRID_COLUMNS]

    return Paths(_compute_imbalance(iter_grids()), np.array(prices))


def _compute_imbalance(grids: Iterable[IntArray]) -> FloatArray:
    no_returns = np.empty(0)
    chunks = (build_logged_actions(0, grid, no_returns, no_returns) for grid in grids)
    return np.concatenate([np.empty(0), *(chunk.compute_imbalance() for chunk in chunks)])


def _compute_mean(values: FloatArray) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None
