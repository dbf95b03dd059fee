import networkx as nx
import numpy as np
import pytest

from herdlab import InputError
from herdlab.geometry import curvature, find_herds, ricci_flow
from herdlab.geometry.kernel import network_simplex


def test_one_iteration_matches_the_update_formula():
    graph = nx.karate_club_graph()
    expected = 1 - 0.3 * curvature(graph, solver="pot").values
    assert ricci_flow(graph, step=0.3, iterations=1).lengths == pytest.approx(
        expected / expected.mean()
    )


def make_block_graph(seed):
    rng = np.random.default_rng(seed)
    block = rng.integers(rng.integers(1, 4), size=rng.integers(5, 30))
    probability = np.where(block == block[:, None], rng.uniform(0.2, 1.2), rng.random() ** 3)
    weights = np.triu(
        (rng.random(probability.shape) < probability) * rng.integers(1, 5, probability.shape), 1
    )
    return weights + weights.T


@pytest.mark.parametrize("idleness", [0, 0.5])
def test_warm_start_equals_cold_start(idleness, monkeypatch):
    warm = [ricci_flow(make_block_graph(seed), "weight", idleness, pinch=2) for seed in range(30)]
    monkeypatch.setattr(network_simplex, "_MAX_PLAN_CELLS", 0)
    for seed, flow in enumerate(warm):
        cold = ricci_flow(make_block_graph(seed), "weight", idleness, pinch=2)
        assert flow.lengths == pytest.approx(cold.lengths, abs=1e-8)
        assert flow.cut_at == pytest.approx(cold.cut_at)
    assert sum(np.isfinite(flow.cut_at).any() for flow in warm) > 5


def test_until_pinch_gives_the_same_time_in_fewer_iterations():
    full, truncated = (
        [ricci_flow(make_block_graph(seed), until_pinch=until) for seed in range(60)]
        for until in (False, True)
    )
    times = [flow.pinch_time for flow in full]
    np.testing.assert_array_equal([flow.pinch_time for flow in truncated], times)
    assert 5 < np.isfinite(times).sum() < 55
    assert sum(flow.iterations for flow in truncated) < sum(flow.iterations for flow in full) / 2


def test_barbell_splits_at_its_bridge_edge():
    herds = find_herds(nx.barbell_graph(6, 0))
    assert herds.members == [list(range(6)), list(range(6, 12))]
    assert herds.bridges == [5, 6]
    assert herds.flow.graph.edges[np.isfinite(herds.flow.cut_at)].tolist() == [[5, 6]]


def test_smaller_cut_pinches_sooner():
    thin, thick = nx.barbell_graph(10, 0), nx.barbell_graph(10, 0)
    thick.add_edges_from((n, n + 10) for n in range(1, 8))
    assert ricci_flow(thin).pinch_time < ricci_flow(thick).pinch_time


def test_path_nodes_between_herds_are_bridges_and_leaves_are_not():
    graph = nx.barbell_graph(8, 2)
    graph.add_edge(9, "leaf")
    herds = find_herds(graph)
    assert [len(herd) for herd in herds.members] == [8, 8]
    assert herds.bridges == [8, 9]


@pytest.mark.parametrize(
    ("sizes", "p_in", "p_out"),
    [([20] * 3, 0.6, 0.03), ([33, 33], 0.7, 0.15), ([50, 8], 0.9, 0.03), ([66], 0.3, 0)],
)
@pytest.mark.parametrize("seed", [11, 12])
def test_planted_blocks(sizes, p_in, p_out, seed):
    graph = nx.random_partition_graph(sizes, p_in, p_out, seed=seed)
    members = sorted(map(sorted, find_herds(graph).members))
    assert members == sorted(map(sorted, graph.graph["partition"]))


def test_karate_club():
    graph = nx.karate_club_graph()
    herds = find_herds(graph)
    assert herds.labels[0] != herds.labels[33]
    assert {0, 33} <= set(herds.bridges)
    assert sum(map(len, herds.members)) >= 32
    for herd in herds.members:
        assert len({graph.nodes[member]["club"] for member in herd}) == 1


@pytest.mark.parametrize("graph", [nx.complete_graph(9), nx.cycle_graph(9), nx.empty_graph(4)])
def test_pinch_time_is_nan_without_a_bottleneck(graph):
    assert np.isnan(ricci_flow(graph).pinch_time)


def test_components_are_normalized_independently():
    graph = nx.disjoint_union_all([nx.complete_graph(12), nx.path_graph(2), nx.cycle_graph(8)])
    assert ricci_flow(graph).lengths == pytest.approx(1)


@pytest.mark.parametrize("graph", [nx.empty_graph(0), nx.empty_graph(3), nx.star_graph(9)])
def test_acyclic_graph_has_no_herd(graph):
    herds = find_herds(graph)
    assert (herds.members, herds.bridges) == ([], [])


def test_sampled_flow_labels_every_node_and_keeps_a_small_herd():
    graph = nx.random_partition_graph([150, 100, 8], 0.9, 0.01, seed=1)
    herds = find_herds(graph, max_work=2e6)
    assert herds.flowed.sum() < 130
    assert list(map(set, herds.members)) == graph.graph["partition"]


@pytest.mark.parametrize(("parameter", "value"), [("step", 1.5), ("pinch", 1), ("iterations", -1)])
def test_invalid_option_raises_input_error(parameter, value):
    with pytest.raises(InputError) as caught:
        ricci_flow(nx.path_graph(3), **{parameter: value})
    assert (caught.value.parameter, caught.value.value) == (parameter, value)
