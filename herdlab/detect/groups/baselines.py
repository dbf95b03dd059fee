"""Standard methods of grouping traders, against which the default is measured."""

import numpy as np
from scipy.sparse import csr_array, triu

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.core.errors import InputError
from herdlab.detect.groups.trade_table import TradeTable

_LINK_SIGNIFICANCE = 0.01
_MIN_RELATIVE_LOADING = 0.5
_MIN_CLUSTER_CORRELATION = 0.1
MAX_CORRELATION_TRADERS = 5000


def find_network_groups(table: TradeTable) -> list[IntArray]:
    """The statistically validated network of Tumminello et al. (arXiv 1107.3942).

    A pair is linked if it shares a state (buy, sell or netted) in more cells than the
    hypergeometric law allows, in the steps in which both traders exist, after a Bonferroni
    correction. The groups are the network's Louvain communities.
    """
    import networkx as nx
    from scipy.stats import hypergeom

    steps, count = table.cell_step[table.cell], table.trader_count
    first_steps, last_steps = np.full(count, table.step_count), np.zeros(count, np.int64)
    np.minimum.at(first_steps, table.trader, steps)
    np.maximum.at(last_steps, table.trader, steps)
    asset_count, states = len(np.unique(table.cell_asset)), np.unique(table.side)
    max_p_value = _LINK_SIGNIFICANCE / max(len(states) * count * (count - 1) / 2, 1)
    graph: nx.Graph[int] = nx.Graph()
    for state in states:
        in_state = table.side == state
        matrix = csr_array(
            (np.ones(in_state.sum()), (table.cell[in_state], table.trader[in_state]))
        )
        overlaps = triu(matrix.T @ matrix, 1, "coo")
        first, second = overlaps.row.astype(np.int64), overlaps.col.astype(np.int64)
        starts = np.maximum(first_steps[first], first_steps[second])
        stops = np.minimum(last_steps[first], last_steps[second]) + 1
        keys = np.sort((table.trader * table.step_count + steps)[in_state])
        first_counts, second_counts = (
            keys.searchsorted(offsets + stops) - keys.searchsorted(offsets + starts)
            for offsets in (first * table.step_count, second * table.step_count)
        )
        populations = (stops - starts) * asset_count
        # The tail is slow to evaluate, and is not small within four standard deviations.
        means = first_counts * second_counts / populations
        variances = means * (1 - first_counts / populations) * (1 - second_counts / populations)
        tested = np.flatnonzero(overlaps.data > means + np.maximum(4 * np.sqrt(variances), 1))
        parameters = (populations[tested], first_counts[tested], second_counts[tested])
        linked = tested[hypergeom.sf(overlaps.data[tested] - 1, *parameters) < max_p_value]
        graph.add_edges_from(zip(first[linked].tolist(), second[linked].tolist(), strict=True))
    return [np.array(sorted(each)) for each in nx.community.louvain_communities(graph, seed=0)]


def find_component_groups(table: TradeTable) -> list[IntArray]:
    """The traders with large loadings of each sign on the first principal component."""
    loadings = np.linalg.eigh(_compute_correlations(table))[1][:, -1]
    # The root mean square of the loadings, each weighted by its square.
    threshold = _MIN_RELATIVE_LOADING * np.sqrt((loadings**4).sum())
    return [np.flatnonzero(loadings > threshold), np.flatnonzero(loadings < -threshold)]


def find_hierarchical_groups(table: TradeTable) -> list[IntArray]:
    """Average-linkage clusters of the correlations, cut at `_MIN_CLUSTER_CORRELATION`."""
    from scipy.cluster.hierarchy import fcluster, linkage

    distances = 1 - _compute_correlations(table)[np.triu_indices(table.trader_count, 1)]
    tree = linkage(distances.clip(0), "average")
    labels = fcluster(tree, 1 - _MIN_CLUSTER_CORRELATION, "distance")
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _compute_correlations(table: TradeTable) -> FloatArray:
    """Correlate the traders' sides over all cells. An idle trader's side is 0."""
    if table.trader_count > MAX_CORRELATION_TRADERS:
        message = f"this group method takes at most {MAX_CORRELATION_TRADERS:,} traders"
        raise InputError(f"{message}, got {table.trader_count:,}", hint="use the default method")
    sides = table.build_matrix(table.side)
    sums: FloatArray = sides.sum(axis=0)
    covariances = (sides.T @ sides).toarray() - np.outer(sums, sums) / table.cell_count
    scales = np.sqrt(np.maximum(covariances.diagonal(), 1e-9))
    return np.asarray(covariances / np.outer(scales, scales))
