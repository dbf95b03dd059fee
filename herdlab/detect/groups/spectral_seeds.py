"""Seeds for large groups whose pairs are each too weak to pass the pair screen."""

import numpy as np

from herdlab.core.array_types import IntArray
from herdlab.detect.groups.trade_table import TradeTable

_COMPONENT_COUNT, _ITERATIONS = 3, 12
_EDGE_MARGIN = 1.05
_MIN_RELATIVE_LOADING = 0.7


def find_spectral_seeds(table: TradeTable) -> list[IntArray]:
    """Return the traders at each end of the leading principal components of the sides.

    Each cell's mean is removed first. A component counts if its eigenvalue exceeds the upper edge
    of the Marchenko-Pastur law, which bounds those of independent traders.
    """
    side, count = table.centered_side, table.active_trader_count
    residuals = side - (table.sum_by_cell(side) / table.cell_sizes)[table.cell]
    norms = np.sqrt(np.maximum(table.sum_by_trader(residuals**2), 1))
    matrix = table.build_matrix(residuals / norms[table.trader])
    # A fixed start makes the result reproducible.
    basis = np.random.default_rng(0).standard_normal((table.trader_count, _COMPONENT_COUNT))
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(np.asarray(matrix.T @ (matrix @ basis)))[0]
    scores = np.asarray(matrix @ basis)
    eigenvalues, rotation = np.linalg.eigh(scores.T @ scores)
    sizes = table.cell_sizes - 1.0
    effective_cell_count = max(sizes.sum() ** 2 / max(sizes @ sizes, 1), 1)
    edge = (1 + np.sqrt(count / effective_cell_count)) ** 2
    components = (basis @ rotation).T[eigenvalues > _EDGE_MARGIN * edge][::-1]
    # The sign of the skew puts the end with the larger loadings first.
    ends = (
        sign * np.copysign(1, (each**3).sum()) * each for each in components for sign in (1, -1)
    )
    seeds = (np.flatnonzero(end > _MIN_RELATIVE_LOADING / np.sqrt(count)) for end in ends)
    return [seed for seed in seeds if len(seed) > 2]
