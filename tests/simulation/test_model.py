import gc
import json
import weakref
from collections import defaultdict

import networkx as nx
import numpy as np
import pytest
from helpers.scenarios import build_full_scenario, simulate_scenario
from pydantic import Field
from pytest import approx

import herdlab
from herdlab import Trader


class Observer(Trader):
    """Trades on a fixed side, and records its observations."""

    side: int = 0
    level: float = Field(0.0, ge=0)
    integer_level: int = 0

    def setup(self):
        self._observations = defaultdict(list)

    def decide(self, view):
        self._observations["crowd"].append(tuple(self.crowd(view.market)))
        self._observations["level"].append(self.level)
        self._observations["integer_level"].append(self.integer_level)
        self._observations["notices"].append([str(notice) for notice in self.notices])
        self._observations["posts"].append([post.trader for post in self.posts])
        self._observations["headlines"].append(view.headlines)
        self._observations["history"].append(view.market.history)
        self.post("hello")
        return (
            view.market.trade(self.side * self.can_sell(view.market) / 100) if self.side else None
        )


def record_observations(*groups, steps=2, **tables):
    model, _ = simulate_scenario(
        {"steps": steps, "agents": [{"archetype": "observer", **g} for g in groups], **tables}
    )
    return [getattr(trader, "_observations", None) for trader in model.traders]


def test_crowd_counts_previous_decided_actions_of_other_traders():
    observations = record_observations(
        {"side": 1, "count": 2},
        {"side": -1},
        {},
        {"archetype": "maker"},
        {"side": 1, "every": 5},
        steps=3,
    )
    assert observations[0]["crowd"] == [(0, 0, 0), (2, 1, 1), (1, 1, 1)]
    assert observations[3]["crowd"][2] == (2, 1, 0)


def test_directed_network_limits_actions_and_posts():
    graph = nx.DiGraph([(0, 1), (0, 2), (2, 1)])
    observations = record_observations({"side": 1}, {"side": -1}, {}, network={"edges": graph})
    assert [trader["crowd"][1] for trader in observations] == [(0, 1, 1), (0, 0, 0), (0, 1, 0)]
    assert observations[0]["posts"] == [[], ["observer2-0", "observer3-0"]]


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n1,2\n",
        "0 1\n1 2\n",
        "source;target\n0;1\n1;2\n1;0\n",
        "observer-0\tobserver-1\nobserver-1\tobserver-2\n",
        "Who,Whom\nobserver-0,1\n\nobserver-1,2\n",
    ],
)
def test_edge_list_formats_are_equivalent(tmp_path, text):
    (tmp_path / "edges.csv").write_text(text)
    observations = record_observations({"count": 4}, network={"edges": str(tmp_path / "edges.csv")})
    assert [trader["crowd"][1][2] for trader in observations] == [1, 2, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("observr-0,observr-1\nobserver-1,observer-2\n", "no trader 'observr-0'"),
        ("a,b\n0,1\n2,\n", "edge 2 has only one endpoint"),
    ],
)
def test_invalid_edge_is_rejected(tmp_path, text, message):
    (tmp_path / "edges.csv").write_text(text)
    with pytest.raises(herdlab.InputError, match=message):
        record_observations({"count": 4}, network={"edges": str(tmp_path / "edges.csv")})


@pytest.mark.parametrize(("kind", "has_hubs"), [("small-world", False), ("scale-free", True)])
def test_generated_networks_have_requested_mean_degree(kind, has_hubs):
    degrees = [
        t["crowd"][1][2]
        for t in record_observations({"count": 400}, network={"kind": kind, "neighbours": 8})
    ]
    assert np.mean(degrees) == approx(8, abs=0.1)
    assert (max(degrees) > 30) == has_hubs


def test_each_group_is_a_block_unless_merged():
    groups = [{"name": name, "count": count} for name, count in (("a", 2), ("b", 4), ("c", 1))]
    observations = record_observations(*groups, network={"kind": "blocks", "blocks": [["a", "c"]]})
    assert [trader["crowd"][1][2] for trader in observations] == [2, 2, 3, 3, 3, 3, 2]


def test_schedule_applies_steps_and_ramps_and_later_change_overrides():
    events = [
        {"at": 6, "set": {"agents.observer.level": 1}, "headline": "News"},
        {"at": 1, "until": 5, "set": {"agents": {"observer": {"level": 8, "integer_level": 3}}}},
        {"at": 5, "until": 9, "set": {"agents.observer.level": 0}},
    ]
    (observations,) = record_observations({}, steps=8, events=events)
    assert observations["level"] == [0, 0, 2, 4, 6, 8, 1, 1]
    assert observations["integer_level"] == [0, 0, 1, 2, 2, 3, 3, 3]
    assert observations["headlines"][5:] == [(), ("News",), ()]


def test_price_history_excludes_future_steps():
    (observations,) = record_observations({"side": 1}, steps=4)
    assert [len(history[:]) for history in observations["history"]] == [1, 2, 3, 4]
    assert observations["history"][1][-1] == observations["history"][3][1] > 100


def test_distributions_are_truncated_to_parameter_bounds():
    levels = [
        t["level"][0]
        for t in record_observations({"count": 2_000, "level": {"normal": [0, 1]}}, steps=1)
    ]
    assert np.mean(levels) == approx(np.sqrt(2 / np.pi), abs=0.05)
    assert min(levels) > 0


def test_population_is_read_from_table(tmp_path):
    (tmp_path / "population.csv").write_text(";Name;Size;Holding Cost\n0;007;2,5;0,1\n\n1;NA;;\n")
    group = {"archetype": "herder", "population": str(tmp_path / "population.csv"), "size": 7}
    traders = herdlab.run({"steps": 1, "agents": [group]}, tmp_path / "run.db").traders
    values = [json.loads(text) for text in traders.parameters]
    assert list(traders.name) == ["007", "NA"]
    assert [(v["size"], v["holding_cost"]) for v in values] == [(2.5, 0.1), (7, None)]


def test_rejected_order_is_recorded_as_action_and_notice(tmp_path):
    group = {"archetype": "observer", "side": 1, "cash": 0}
    run = herdlab.run({"steps": 2, "agents": [group]}, tmp_path / "run.db")
    assert run.actions.iloc[0][["action", "size", "status"]].tolist() == ["buy", 10, "decided"]
    assert run.orders.iloc[0][["outcome", "reason"]].tolist() == ["rejected", "not enough cash"]
    assert "100% of orders were rejected, most often: not enough cash" in run.summary()
    assert record_observations(group)[0]["notices"] == [[], ["market buy ASSET: not enough cash"]]


def test_adding_trader_does_not_change_other_rng_streams():
    def simulate_actions(*others):
        noise = {"archetype": "noise", "count": 3, "size": {"lognormal": [5, 1]}}
        _, steps = simulate_scenario({"steps": 20, "agents": [*others, noise]})
        return [[row[3:6] for row in step.actions[-3:]] + [step.prices[0][3]] for step in steps]

    assert simulate_actions() == simulate_actions({"archetype": "herder", "count": 2})


def test_execution_order_is_uniform():
    _, steps = simulate_scenario(
        {"steps": 900, "agents": [{"archetype": "noise", "activity": 1, "count": 3}]}
    )
    assert np.bincount([step.orders[0][2] for step in steps]) == approx([300] * 3, abs=50)


def test_seed_determines_digest():
    digests = [simulate_scenario(build_full_scenario(seed))[1][-1].digest for seed in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]


def test_finished_model_is_garbage_collected():
    model = weakref.ref(simulate_scenario(build_full_scenario())[0])
    gc.collect()
    assert model() is None


def test_overflow_raises_and_run_file_stays_replayable(tmp_path):
    group = {"archetype": "herder", "bias": 50, "size": 1e9, "cash": 1e12}
    with pytest.raises(
        herdlab.HerdlabError, match="overflowed the ledger's 64-bit integers at step 0"
    ):
        herdlab.run({"agents": [group], "assets": [{"pool_units": 100}]}, tmp_path / "run.db")
    assert herdlab.replay(tmp_path / "run.db").steps == 0
