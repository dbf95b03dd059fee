import doctest
import json
import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers.external_data import get_shared_file
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from herdlab import HerdlabError, InputError
from herdlab.geometry import (
    Graph,
    communities,
    curvature,
    curvatures,
    flow,
    forman_curvature,
    similarity,
)
from herdlab.geometry.kernel import parallel, shortest_paths

parametrize_kernels = pytest.mark.parametrize("lengths", [None, "weight"])


def make_random_graph(seed, nodes, density, weights="real", lengths="real"):
    rng = np.random.default_rng(seed)
    edges = np.argwhere(np.triu(rng.random((nodes, nodes)) < density, 1))
    draw = {
        None: lambda: None,
        "equal": lambda: np.ones(len(edges)),
        "tied": lambda: rng.integers(1, 4, len(edges)) / 10,
        "real": lambda: rng.uniform(0.1, 1, len(edges)),
        "wide": lambda: 10 ** rng.uniform(-2, 2, len(edges)),
    }
    return Graph(range(nodes), edges, draw[weights](), draw[lengths]())


def assert_matches_pot(graph, **options):
    expected = curvature(graph, solver="pot", **options).values
    np.testing.assert_allclose(curvature(graph, **options).values, expected, rtol=1e-9, atol=1e-9)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.integers(0, 2**32),
    st.integers(0, 16),
    st.sampled_from([0, 0.1, 0.2, 0.4, 0.7, 1]),
    st.sampled_from(["equal", "tied", "real", "wide"]),
    st.sampled_from([None, None, "equal", "tied", "real", "wide"]),
    st.sampled_from([0, 0.2, 0.49, 0.5, 0.5, 0.8, 1]),
)
def test_equals_pot(seed, nodes, density, weights, lengths, idleness):
    assert_matches_pot(make_random_graph(seed, nodes, density, weights, lengths), idleness=idleness)


@pytest.mark.parametrize("idleness", [0, 0.5])
@pytest.mark.parametrize("lengths", [None, "tied", "wide"])
@pytest.mark.parametrize(("nodes", "density"), [(64, 1), (65, 0.9), (150, 0.6), (900, 0.004)])
def test_equals_pot_on_large_graphs(nodes, density, lengths, idleness):
    assert_matches_pot(
        make_random_graph(1, nodes, density, "tied", lengths), idleness=idleness, sample=30
    )


@pytest.mark.parametrize("idleness", [0.1, 0.5])
def test_hubs_wider_than_a_word_in_a_sparse_graph(idleness):
    graph = nx.gnm_random_graph(800, 1500, seed=0)
    graph.add_edges_from((hub, 2 + 3 * n + hub * (n % 2)) for hub in (0, 1) for n in range(150))
    graph.add_edge(0, 1)
    hops = curvature(graph, idleness=idleness).values
    np.testing.assert_allclose(
        hops, curvature(graph, np.ones(len(hops)), idleness).values, atol=1e-12
    )
    assert_matches_pot(graph, idleness=idleness, sample=100)


def test_values_are_independent_of_batches_and_threads(monkeypatch):
    graphs = [make_random_graph(2, 900, 0.006, lengths=lengths) for lengths in (None, "real")]
    expected = [curvature(graph, threads=1).values for graph in graphs]
    monkeypatch.setattr(shortest_paths, "BATCH_CELLS", 20_000)
    monkeypatch.setattr(parallel, "_MIN_WORK_PER_THREAD", 10)
    monkeypatch.setattr(parallel, "_MAX_WORK_PER_PART", 10_000)
    for graph, values in zip(graphs, expected, strict=True):
        np.testing.assert_array_equal(curvature(graph, threads=3).values, values)


def compute_unweighted_curvature(graph, lengths):
    nx.set_edge_attributes(graph, 1, "weight")
    return curvature(graph, lengths).values


@parametrize_kernels
@pytest.mark.parametrize("n", [2, 3, 7, 70])
def test_clique_and_star(n, lengths):
    assert compute_unweighted_curvature(nx.complete_graph(n), lengths) == pytest.approx(
        0.5 + 0.5 / (n - 1)
    )
    assert compute_unweighted_curvature(nx.star_graph(n), lengths) == pytest.approx(1 / n)


@parametrize_kernels
@pytest.mark.parametrize(("n", "value"), [(3, 0.75), (4, 0.5), (5, 0.25), (6, 0), (40, 0)])
def test_cycle(n, value, lengths):
    assert compute_unweighted_curvature(nx.cycle_graph(n), lengths) == pytest.approx(value)


@parametrize_kernels
def test_tree_grid_and_hypercube(lengths):
    tree = nx.random_labeled_tree(60, seed=3)
    values, degrees = compute_unweighted_curvature(tree, lengths), curvature(tree).graph.degrees
    assert values == pytest.approx((1 / degrees[curvature(tree).edges]).sum(axis=1) - 1)
    assert compute_unweighted_curvature(
        nx.grid_2d_graph(7, 7, periodic=True), lengths
    ) == pytest.approx(0)
    assert compute_unweighted_curvature(nx.hypercube_graph(6), lengths) == pytest.approx(1 / 6)


def test_curvature_uses_shortest_path_distance_instead_of_edge_length():
    # The long edge's endpoints are at distance 2, and a quarter of the mass moves between them.
    result = curvature(np.ones((3, 3)), [[0, 10, 1], [10, 0, 1], [1, 1, 0]])
    assert result.edges.tolist() == [[0, 1], [0, 2], [1, 2]]
    assert result.values == pytest.approx([0.75] * 3)


def test_karate_club():
    file = get_shared_file("curvature/graphriccicurvature_expected.json")
    expected = json.loads(file.read_text())["karate_unweighted"]
    result = curvature(nx.to_numpy_array(nx.karate_club_graph(), weight=None))
    assert result.edges.tolist() == expected["edges"]
    assert result.values == pytest.approx(expected["curvature_OTD"], abs=1e-6)


@pytest.mark.parametrize("unit", [1e-140, 1e140])
def test_curvature_is_scale_invariant(unit):
    graph = make_random_graph(4, 20, 0.4)
    scaled = Graph(graph.nodes, graph.edges, graph.weights / unit, graph.lengths * unit)
    assert curvature(scaled).values == pytest.approx(curvature(graph).values, abs=1e-12)


def test_all_input_formats_give_equal_results():
    graph = make_random_graph(5, 12, 0.4)
    expected = curvature(graph)
    weights, lengths = graph.to_sparse(), graph.to_sparse(graph.lengths)
    for form in [
        (weights, lengths),
        (sparse.coo_matrix(weights), graph.lengths),
        (weights.toarray() + np.eye(12), lengths.toarray().tolist()),
        (pd.DataFrame(weights.toarray()), sparse.lil_matrix(lengths)),
        (graph.to_networkx(), "length"),
        (list(zip(*graph.edges.T[::-1], graph.weights, strict=True)), graph.lengths),
    ]:
        result = curvature(*form)
        assert result.edges.tolist() == expected.edges.tolist()
        assert result.values == pytest.approx(expected.values)


@pytest.mark.parametrize(
    ("edges", "nodes", "pairs"),
    [
        ([(0, 1), (1, 2)], [0, 1, 2], [[0, 1], [1, 2]]),
        ([(3, 1), (1, 0)], [0, 1, 2, 3], [[1, 3], [0, 1]]),
        ((("b", "a"), ("a", 10**12)), ["b", "a", 10**12], [[0, 1], [1, 2]]),
        (zip([0, 1], [1, 2], strict=True), [0, 1, 2], [[0, 1], [1, 2]]),
        (nx.path_graph(3).edges, [0, 1, 2], [[0, 1], [1, 2]]),
    ],
)
def test_tuples_are_edges_and_keep_their_order(edges, nodes, pairs):
    result = curvature(edges)
    assert (list(result.graph.nodes), result.edges.tolist()) == (nodes, pairs)
    assert result.values == pytest.approx([0.5, 0.5])


def test_statistics_of_an_empty_graph_are_nan():
    result = curvature(np.zeros((4, 4)))
    assert result.edges.shape == (0, 2)
    assert np.isnan([result.mean, result.error(), *result.node_values]).all()


def test_node_values_and_networkx():
    graph = nx.Graph([("a", "b"), ("b", "c")])
    graph.add_node("isolated")
    result = curvature(graph)
    np.testing.assert_allclose(result.node_values, [0.5, 0.5, 0.5, np.nan])
    exported = result.to_networkx()
    assert exported.edges["a", "b"] == {"weight": 1, "curvature": 0.5}
    assert exported.nodes["isolated"] == {}


def test_sampled_values_are_exact_and_standard_error_is_calibrated():
    graph = make_random_graph(6, 40, 0.3, lengths=None)
    exact = curvature(graph)
    samples = [curvature(graph, sample=80, seed=seed) for seed in range(300)]
    assert samples[0].values == pytest.approx(exact.values[samples[0].measured])
    covered = [abs(sample.mean - exact.mean) < 1.96 * sample.error() for sample in samples]
    assert 0.9 < np.mean(covered) < 0.99
    assert exact.error() == 0


@pytest.mark.parametrize("density", [0.005, 0.3])
def test_forman_curvature_matches_its_formula(density):
    graph = make_random_graph(7, 120, density)
    reference = graph.to_networkx()
    expected = [
        4
        - reference.degree[u]
        - reference.degree[v]
        + 3 * len(nx.common_neighbors(reference, u, v))
        for u, v in graph.edges.tolist()
    ]
    assert forman_curvature(graph).values.tolist() == expected


PAIR = [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [[0, 1], [2, 0]]}, "symmetric"),
        ({"weights": [[0, 0], [1, 0]]}, "symmetric"),
        ({"weights": [[0, 1, 0], [0, 0, 0], [1, 0, 0]]}, "symmetric"),
        ({"weights": [[0, -1], [-1, 0]]}, "positive"),
        ({"weights": [[0, np.nan], [np.nan, 0]]}, "finite"),
        ({"weights": np.ones((2, 3))}, "square"),
        ({"weights": [[0, 1], [1, 2]]}, "matrix or a list of edges"),
        ({"weights": np.array([(0, 1, 2), (1, 2, 3), (2, 3, 4)])}, "matrix or a list of edges"),
        ({"weights": [(0, 1, 1), (1, 0, 1), (1, 1, 0)]}, "pass a matrix as an array"),
        ({"weights": [(0, 1, {"weight": 2})]}, "numbers"),
        ({"weights": {(0, 1): 5, (1, 2): 1}}, "numbers"),
        ({"weights": "run.db"}, "numbers"),
        ({"weights": nx.DiGraph([(0, 1)])}, "directed"),
        ({"weights": nx.path_graph(3), "lengths": "km"}, "no 'km'"),
        ({"weights": PAIR, "lengths": np.zeros((2, 2))}, "positive"),
        ({"weights": PAIR, "lengths": [1, 2]}, "each of 1 edges"),
        ({"weights": PAIR, "idleness": np.nan}, "idleness"),
        ({"weights": PAIR, "threads": 0}, "threads"),
        ({"weights": PAIR, "solver": "POT"}, "did you mean 'pot'"),
    ],
)
def test_invalid_argument_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        curvature(**arguments)


@pytest.mark.parametrize(("parameter", "value"), [("idleness", 2), ("sample", 0), ("solver", "x")])
def test_input_error_has_parameter_and_value(parameter, value):
    with pytest.raises(InputError) as caught:
        curvature(PAIR, **{parameter: value})
    assert (caught.value.parameter, caught.value.value) == (parameter, value)


def test_sparse_matrix_has_the_32_bit_indices_that_older_csgraph_requires():
    matrix = make_random_graph(8, 10, 0.5).to_sparse()
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int32


@pytest.mark.parametrize("edges", [[[0, 3]], [[-1, 1]], [[1, 1]], [[0, 1], [0, 1]], [[0.5, 1]]])
def test_graph_rejects_invalid_edges(edges):
    with pytest.raises(InputError):
        Graph(range(3), np.array(edges), np.ones(len(edges)))


def test_ill_conditioned_edge_raises():
    lengths = np.ones((4, 4))
    lengths[0, 1] = lengths[1, 0] = 1e-14
    weights = np.ones((4, 4))
    weights[0, 2] = weights[2, 0] = 1 + 1e-14
    with pytest.raises(HerdlabError, match="proved optimal"):
        curvature(weights, lengths)


@parametrize_kernels
def test_star_with_3000_leaves(lengths):
    assert compute_unweighted_curvature(nx.star_graph(3000), lengths) == pytest.approx(
        1 / 3000, abs=1e-11
    )


@pytest.mark.parametrize("fault", ["no directory", "full disk"])
def test_kernel_runs_without_a_writable_cache(fault, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    code = (
        "from herdlab.geometry.kernel.random_walks import build_walks; import numpy as np;"
        "print(build_walks(2, np.array([[0, 1]]), np.ones(1), 0.5, np.zeros(1, int)).work)"
    )
    if fault == "no directory":
        # This locator accepts only notebook cells, which simulates a read-only file system.
        env["NUMBA_CACHE_LOCATOR_CLASSES"] = "IPythonCacheLocator"
    else:
        code = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); {code}"
    process = subprocess.run([sys.executable, "-Bc", code], env=env, capture_output=True, text=True)
    assert process.stdout == "4\n", process.stderr
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("module", [curvatures, flow, communities, similarity])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_dataframe_is_aligned_by_its_labels():
    path = pd.DataFrame([[0, 1, 0], [1, 0, 2], [0, 2, 0]], list("abc"), list("abc"))
    shuffled = path.loc[list("cab"), list("bac")]
    edges = curvature(shuffled, lengths=path.loc[::-1]).to_networkx().edges(data="length")
    assert {(*sorted((u, v)), length) for u, v, length in edges} == {("a", "b", 1), ("b", "c", 2)}
    with pytest.raises(InputError, match="fix its labels"):
        curvature(path.rename(index={"a": "z"}))
