import pytest
from helpers.scenarios import simulate_scenario

import herdlab
from herdlab.core.errors import SettingError


class Witness(herdlab.Trader):
    """Buys and posts at every step, and stores what it last saw."""

    def setup(self):
        self.draws, self.draw = [], self.random.random

    def decide(self, view):
        market = view.market
        self.seen = {
            "peers": (self.crowd(market).buyers, self.group_flow(0, market)),
            "posts": sorted(post.trader for post in self.posts),
            "headlines": view.headlines,
            "price": (market.last_return, market.trailing_return(3), len({*market.history[:]})),
            "reference": (market.reference / market.price, market.news),
        }
        self.history_length = len(list(market.history))
        self.draws.append((self.draw(), self.rng.random()))
        self.post("buy")
        return market.buy(1)


NEUTRAL_VALUES = {
    "peers": (0, 0),
    "posts": [],
    "headlines": (),
    "price": (0, 0, 1),
    "reference": (1, 0),
}
RING = {"edges": [["a-0", "a-1"], ["a-1", "b-0"], ["b-0", "b-1"], ["b-1", "a-0"]]}


def simulate_witnesses(network=None, at=2, **event):
    scenario = {
        "steps": 5,
        "network": network or {},
        "agents": [{"archetype": Witness, "name": name, "count": 2} for name in "ab"],
        "events": [{"at": 4, "headline": "News"}, *([{"at": at, **event}] if event else [])],
    }
    return simulate_scenario(scenario)[0]


@pytest.mark.parametrize("at", [2, 4])
@pytest.mark.parametrize("source", NEUTRAL_VALUES)
def test_hide_removes_only_its_source(source, at):
    control = simulate_witnesses().traders[0]
    trader = simulate_witnesses(at=at, hide=source).traders[0]
    assert control.seen[source] != NEUTRAL_VALUES[source]
    assert trader.seen == control.seen | {source: NEUTRAL_VALUES[source]}
    assert trader.history_length == 5


@pytest.mark.parametrize(
    ("network", "event", "expected"),
    [
        (None, {"silence": "b"}, [["a-1"], ["a-0"], ["a-0", "a-1"], ["a-0", "a-1"]]),
        (RING, {"silence": ["a-1"]}, [["b-1"], ["a-0", "b-0"], ["b-1"], ["a-0", "b-0"]]),
        (None, {"cut": [["a", "b"]]}, [["a-1"], ["a-0"], ["b-1"], ["b-0"]]),
        (RING, {"cut": [["b-0", "a-1"], ["b", "b"]]}, [["a-1", "b-1"], ["a-0"], [], ["a-0"]]),
    ],
)
def test_silence_and_cut_restrict_actions_and_posts(network, event, expected):
    traders = simulate_witnesses(network, **event).traders
    assert [trader.seen["posts"] for trader in traders] == expected
    assert [trader.seen["peers"][0] for trader in traders] == [*map(len, expected)]


def test_reseed_changes_later_draws_but_not_news():
    models = [simulate_witnesses(), *(simulate_witnesses(reseed=seed) for seed in (0, 1, 1))]
    control, first, second, repeated = (model.traders[0].draws for model in models)
    assert control[:2] == first[:2] == second[:2]
    assert len({*control[2], *first[2], *second[2]}) == 6
    assert second == repeated
    assert len({model.world.references[0] for model in models}) == 1


@pytest.mark.parametrize("event", [{"silence": ["a-2"]}, {"cut": [["a", "c"]]}])
def test_unknown_name_is_rejected_before_the_run(event):
    with pytest.raises(SettingError) as raised:
        simulate_witnesses(at=4, **event)
    assert raised.value.parameter in event


def test_run_with_interventions_replays(tmp_path):
    event = {"at": 5, "hide": "price", "silence": "noise", "cut": [["herder", "herder"]]}
    run = herdlab.run("calm", tmp_path / "a.db", steps=10, set={"events": [event | {"reseed": 1}]})
    assert herdlab.replay(run).digest == herdlab.replay(run, from_orders=True).digest == run.digest
