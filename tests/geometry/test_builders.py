from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers.external_data import get_shared_file
from helpers.synthetic_actions import INDEPENDENT_GENERATORS, as_actions, generate_herding_sides
from scipy.spatial.distance import pdist, squareform

import herdlab
from herdlab.analysis import table_sources
from herdlab.geometry import correlation_graph, nearest_graph, overlap_graph, signals
from herdlab.geometry.builders import BUILDERS
from herdlab.geometry.settings import GeometrySettings
from herdlab.geometry.sliding_window import SlidingProducts
from herdlab.geometry.snapshot import SnapshotBuilder
from herdlab.tables.tape import read_tape


def build_snapshots(actions, chunk_size=1000, **settings):
    _, assets, traders = actions.side.shape
    builder = SnapshotBuilder(range(traders), assets, GeometrySettings(**settings))
    chunks = (actions[first : first + chunk_size] for first in range(0, len(actions), chunk_size))
    return [snapshot for part in chunks for snapshot in builder.add_steps(part)]


def get_weights_by_edge(graph):
    return dict(zip(map(tuple, graph.edges.tolist()), graph.weights, strict=True))


def compute_mean_density(actions, **settings):
    return np.mean(
        [signals.edge_density(snapshot) for snapshot in build_snapshots(actions, **settings)]
    )


def test_agreement_weight_is_the_fraction_of_equal_actions():
    rng = np.random.default_rng(0)
    sides = np.stack(
        [generate_herding_sides(150, 8, [range(5)], coupling=1, seed=s) for s in (0, 1)], axis=1
    )
    decided = rng.random(sides.shape) < 0.8
    results = build_snapshots(as_actions(sides, decided), graph="agreement", lengths="weight")
    assert [snapshot.step for snapshot in results] == list(range(99, 150, 10))
    for snapshot in results:
        steps = slice(snapshot.step - 99, snapshot.step + 1)
        shares = {
            (u, v): (sides[steps, :, u] == sides[steps, :, v])[
                decided[steps, :, u] & decided[steps, :, v]
            ].mean()
            for u, v in combinations(range(8), 2)
        }
        expected = {pair: share for pair, share in shares.items() if share > 0.5}
        assert expected and get_weights_by_edge(snapshot.graph) == pytest.approx(expected)
        assert snapshot.graph.lengths.tolist() == snapshot.graph.weights.tolist()


@pytest.mark.parametrize("name", INDEPENDENT_GENERATORS)
@pytest.mark.parametrize("graph", ["excess", "lagged"])
def test_edge_density_of_independent_traders_is_bounded_by_chance_links(name, graph):
    actions = as_actions(INDEPENDENT_GENERATORS[name](np.random.default_rng(5), 1000, 66))
    assert compute_mean_density(actions, graph=graph) < 1.7 * 0.2 / 65


def test_agreement_graph_links_inactive_traders():
    actions = as_actions(INDEPENDENT_GENERATORS["mostly idle"](np.random.default_rng(5), 300, 30))
    assert compute_mean_density(actions, graph="agreement") > 0.8


@pytest.mark.parametrize("graph", ["excess", "agreement"])
def test_shared_missing_decisions_create_no_edges(graph):
    decided = np.ones((400, 40), bool)
    decided[150:210] = False
    assert (
        compute_mean_density(as_actions(generate_herding_sides(400, 40), decided), graph=graph)
        < 0.02
    )


def test_missing_actions_do_not_reduce_edge_weight():
    sides = np.repeat(generate_herding_sides(600, 1), 2, axis=1)
    decided = np.random.default_rng(1).random(sides.shape) < 0.6
    assert build_snapshots(as_actions(sides, decided))[-1].graph.weights == pytest.approx(
        [1], abs=0.05
    )


def test_small_herd_is_detected_among_inactive_traders():
    sides = INDEPENDENT_GENERATORS["mostly idle"](np.random.default_rng(2), 400, 60)
    sides[200:, :6] = sides[200:, [np.abs(sides).sum(axis=0).argmax()]]
    assert set(build_snapshots(as_actions(sides))[-1].herds.members[0]) >= set(range(6))


def test_herd_with_a_constant_side_stays_linked():
    sides = generate_herding_sides(700, 20)
    sides[500:] = 1
    assert signals.edge_density(build_snapshots(as_actions(sides))[-1]) == 1


def test_lagged_edges_identify_the_leader():
    sides = generate_herding_sides(300, 10)
    sides[2:, 1] = sides[2:, 2] = sides[:-2, 7]
    last = build_snapshots(as_actions(sides), graph="lagged", lag=2, chance_links=0.001)[-1]
    assert last.follows.tolist() == [[7, 1], [7, 2]]
    assert last.to_networkx().edges[1, 7]["leader"] == "7"


@pytest.mark.parametrize("graph", BUILDERS)
def test_graph_is_independent_of_chunk_size_and_stride(graph):
    rng = np.random.default_rng(3)
    sides = np.stack(
        [generate_herding_sides(160, 12, [range(8)], seed=s) for s in range(3)], axis=1
    )
    sides[1:, :, 11] = sides[:-1, :, 0]
    size, is_held = sides * rng.lognormal(size=sides.shape), rng.random(sides.shape) < 0.02
    actions = as_actions(sides, size=size, position=is_held.astype(float))
    options = {"graph": graph, "window": 40, "neighbours": 3}
    incremental = {s.step: s for s in build_snapshots(actions, chunk_size=7, stride=3, **options)}
    rebuilt = build_snapshots(actions, stride=60, **options)
    assert len(rebuilt) == 3 and len(rebuilt[-1].graph.edges)
    for snapshot in rebuilt:
        assert get_weights_by_edge(incremental[snapshot.step].graph) == pytest.approx(
            get_weights_by_edge(snapshot.graph)
        )


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (7, 3), (10, 25)])
def test_returned_window_is_never_modified(window, stride):
    actions = as_actions(generate_herding_sides(90, 4))
    for snapshot in build_snapshots(actions, chunk_size=4, window=window, stride=stride):
        steps = slice(snapshot.step + 1 - window, snapshot.step + 1)
        np.testing.assert_array_equal(snapshot.actions.side, actions.side[steps])


def test_untraded_assets_do_not_affect_results():
    sides = generate_herding_sides(200, 10, [range(6)], coupling=3)
    padded = np.stack([0 * sides, sides, 0 * sides], axis=1)
    one, three = (build_snapshots(as_actions(each))[-1] for each in (sides, padded))
    assert get_weights_by_edge(three.graph) == get_weights_by_edge(one.graph) != {}
    assert signals.vocabulary(three) == signals.vocabulary(one)


def test_tape_over_the_cell_limit_keeps_assets_with_simultaneous_trades(monkeypatch):
    rows = [(step, step % 4, "busy", 1) for step in range(60)]
    rows += [(step, trader, "thin", -1) for step in (5, 9) for trader in range(4)]
    tape = pd.DataFrame(rows, columns=["step", "trader", "asset", "action"])
    assert len(table_sources.TapeSource(read_tape(tape, min_trades=1)).assets) == 2
    monkeypatch.setattr(table_sources, "_MAX_CELLS_PER_STEP", 4)
    record = table_sources.TapeSource(read_tape(tape, min_trades=1))
    assert record.assets == ["thin"] and "1 of 2 assets" in str(record.metadata)


def test_expired_outlier_leaves_no_rounding_error():
    values = np.random.default_rng(0).normal(size=(14, 1, 3))
    values[2] *= 1e12
    sums = SlidingProducts(10, exact=False)
    for step in range(14):
        sums.add_steps(values[step : step + 1], values[step : step + 1])
    assert sums.total == pytest.approx(values[4:, 0].T @ values[4:, 0])


def test_nearest_graph_matches_scipy_cosine_distance():
    series = np.random.default_rng(0).normal(1, 1, size=(30, 25))
    order = squareform(pdist(series.T, "cosine")).argsort(axis=1)[:, 1:4]
    expected = {(min(u, v), max(u, v)) for u, row in enumerate(order.tolist()) for v in row}
    assert set(get_weights_by_edge(nearest_graph(series, 3))) == expected
    assert set(nearest_graph(np.ones((5, 40)), 3).degrees) == {6}
    assert not len(nearest_graph(np.zeros((5, 4))).edges)


def test_overlap_graph_matches_scipy_jaccard_distance():
    is_held = np.random.default_rng(0).random((30, 6)) < 0.5
    assert overlap_graph(is_held).weights == pytest.approx(1 - pdist(is_held.T, "jaccard"))


def test_holdings_by_quarter():
    rows = [
        (f"2020-{month:02}-30", fund, asset, 10)
        for month in (3, 6, 9, 12)
        for fund, assets in {"f": "AB", "g": "BC" if month == 3 else "C", "h": "D"}.items()
        for asset in assets
    ]
    table = pd.DataFrame(rows, columns=["quarter", "fund", "ticker", "shares"])
    assert get_weights_by_edge(herdlab.analyze(table).snapshot().graph) == {
        (0, 1): pytest.approx(1 / 3)
    }


def test_correlation_graph_is_a_tree_plus_strong_pairs():
    returns = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 6)), columns=list("abcdef"))
    returns["b"] = returns["c"] = returns["a"]
    returns["constant"], returns["gap"] = 0.01, returns["d"].shift()
    graph = correlation_graph(returns)
    assert len(graph.edges) == 6 and {(0, 1), (0, 2), (1, 2)} <= set(get_weights_by_edge(graph))
    assert graph.degrees[6:].tolist() == [0, 0]


def test_mean_curvature_of_real_stocks_peaks_in_crises():
    file = get_shared_file("panel/sp500_20_stocks_daily.csv.gz")
    analysis = herdlab.analyze(file, flow=False)
    table = analysis.signals
    assert table["mean_curvature"].median() == pytest.approx(0.05, abs=0.01)
    highest = table.groupby(table["time"].str[:7])["mean_curvature"].mean().nlargest(10).index
    assert {"2008-10", "2008-11", "2008-12", "2011-08", "2015-09", "2020-03"} <= set(highest)
    returns = np.log(pd.read_csv(file, index_col=0).sort_index(axis=1)).diff()[1:]
    direct = correlation_graph(returns[100:122])
    assert analysis.snapshot(121).graph.edges.tolist() == direct.edges.tolist()


def test_vocabulary_decreases_in_a_cascade():
    sides = generate_herding_sides(300, 30)
    sides[200:] = 1
    results = build_snapshots(as_actions(sides))
    assert signals.vocabulary(results[0]) > 15
    assert signals.vocabulary(results[-1]) < 2
    assert signals.vocabulary(build_snapshots(as_actions(sides * 0))[0]) is None
