"""The graphs of `against_orcut.py`: upper-triangular sparse weight matrices."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree


def build_agreement_graph(traders, coupling, rng, camps=1):
    """The paper's graph of 100 steps on which each camp follows a common factor."""
    loading = coupling * rng.uniform(0.6, 1.4, traders)
    factor = rng.normal(size=(100, camps))[:, np.arange(traders) % camps]
    latent = (loading * factor + rng.normal(size=(100, traders))) / np.hypot(1, loading)
    actions = np.digitize(latent, [-0.43, 0.43])
    share = (actions[:, :, None] == actions[:, None, :]).mean(axis=0)
    return sparse.coo_array(np.triu(share * (share > 0.5), 1))


def build_knn_graph(nodes, rng, dimensions, k=10):
    points = rng.random((nodes, dimensions))
    _, neighbours = KDTree(points).query(points, k + 1)
    pairs = _deduplicate_pairs(
        np.column_stack([np.repeat(np.arange(nodes), k), neighbours[:, 1:].ravel()])
    )
    distances = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
    return sparse.coo_array((distances / distances.mean(), pairs.T), shape=(nodes, nodes))


def build_random_graph(nodes, rng, degree=8):
    return _assign_weights(rng.integers(nodes, size=(nodes * degree // 2, 2)), nodes, rng)


def build_scale_free_graph(nodes, rng, links=3):
    ends = list(range(links))
    pairs = []
    for node in range(links, nodes):
        targets = [ends[i] for i in rng.integers(len(ends), size=links)]
        pairs += [(node, other) for other in targets]
        ends += targets + [node] * links
    return _assign_weights(np.array(pairs), nodes, rng)


def _assign_weights(pairs, nodes, rng):
    pairs = _deduplicate_pairs(pairs)
    return sparse.coo_array((rng.uniform(0.5, 1, len(pairs)), pairs.T), shape=(nodes, nodes))


def _deduplicate_pairs(pairs):
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)


def build_small_graphs(rng):
    return {
        "66 traders, sparse": build_agreement_graph(66, 0.75, rng),
        "66 traders, half": build_agreement_graph(66, 1.0, rng),
        "66 traders, dense": build_agreement_graph(66, 1.4, rng),
        "66 traders, complete": build_agreement_graph(66, 3.0, rng),
        "66 traders, two camps": build_agreement_graph(66, 1.5, rng, camps=2),
    }


def build_large_graphs(rng):
    return {
        "200 traders, dense": build_agreement_graph(200, 1.4, rng),
        "600 nearest-neighbour, 2-D": build_knn_graph(600, rng, 2),
        "600 nearest-neighbour, 10-D": build_knn_graph(600, rng, 10),
        "5,000 sparse, random": build_random_graph(5000, rng),
        "5,000 sparse, nearest-neighbour": build_knn_graph(5000, rng, 3, k=6),
        "5,000 sparse, scale-free": build_scale_free_graph(5000, rng),
    }
