"""Markets in which one known source causes a herd, another helps a little, and the rest do not."""

from collections.abc import Callable
from math import exp
from typing import Any, NamedTuple
from zlib import crc32

from herdlab.agents.trader import Trader
from herdlab.agents.view import View
from herdlab.core.rng import create_rng
from herdlab.core.validation import validate_settings
from herdlab.market.orders import Order
from herdlab.simulation.scenario import Scenario, Source

CHANGE_STEP, STEP_COUNT = 200, 300
FOLLOWER_COUNT, MINOR_COUNT, DECOY_COUNT = 12, 2, 3
DRIFT = 0.002
"""Of the reference price after the change, in every market: twice its volatility."""
HEADLINE = "Analysts raise their targets again."

STRENGTHS: dict[Source, float] = {
    "peers": 3.2,
    "posts": 2.7,
    "headlines": 1.8,
    "price": 1.8,
    "reference": 1.9,
}
"""The planted weight of each source, chosen so that the herds move the price about equally."""
PERSONAS: dict[Source, str] = {
    "peers": "crowd-follower",
    "price": "momentum-chaser",
    "reference": "news-trader",
}
"""The sources whose prompts have recorded probabilities, and a persona that follows each."""


class SourceFollower(Trader):
    """Samples buy, hold or sell with a logit of `strength` times one source."""

    source: Source = "peers"
    strength: float = 0.0
    posting: bool = True
    """Whether it posts its side."""

    def decide(self, view: View) -> Order | None:
        weight = exp(self.strength * _SIGNALS[self.source](self, view)) if self.strength else 1.0
        draw = self.random.random() * (weight + 1 + 1 / weight)
        side = 1 if draw < weight else 0 if draw < weight + 1 else -1
        if self.posting:
            self.post(str(side))
        return view.market.trade(20 * side) if side else None


class Decoy(Trader):
    """Trades on a fair coin, which it inverts according to a hash of every source.

    Removing a source changes its actions but not their distribution. A source that only decoys
    read therefore has a true effect of zero, and an estimate with real sampling error.
    """

    def decide(self, view: View) -> Order:
        signals = [read_signal(self, view) for read_signal in _SIGNALS.values()]
        is_inverted = crc32(repr([self.name, view.step, signals]).encode()) % 3 == 0
        return view.market.trade(20 if (self.random.random() < 0.5) != is_inverted else -20)


_SIGNALS: dict[Source, Callable[[Trader, View], float]] = {
    "peers": lambda trader, view: trader.crowd(view.market).lean,
    "posts": lambda trader, _: _compute_mean([int(post.text) for post in trader.posts]),
    "headlines": lambda _, view: len(view.headlines),
    "price": lambda _, view: view.market.direction,
    "reference": lambda _, view: (view.market.news > 0) - (view.market.news < 0),
}


def _compute_mean(values: list[int]) -> float:
    return sum(values) / max(len(values), 1)


class PlantedMarket(NamedTuple):
    scenario: Scenario
    minor_source: Source
    """Two traders follow it throughout, so its effect is small but not zero."""


def build_planted_market(cause: Source, uses_llm: bool, seed: int) -> PlantedMarket:
    """Build a market whose main group begins to follow `cause` at `CHANGE_STEP`."""
    sources = [source for source in (PERSONAS if uses_llm else STRENGTHS) if source != cause]
    minor_source = create_rng(seed, "minor source").choice(sources)
    changes: dict[str, Any] = {"assets.ASSET.drift": DRIFT}
    events: list[dict[str, Any]] = [{"at": CHANGE_STEP, "set": changes}]
    if uses_llm:
        common: dict[str, Any] = {"boldest_size": 0.003}
        # A crowd follower that never looks at the crowd acts on its own hunch.
        main: dict[str, Any] = {"persona": "crowd-follower", "herding": 0.0}
        minor: dict[str, Any] = {"persona": PERSONAS[minor_source]}
        changes["agents.main.persona"] = PERSONAS[cause]
        changes["agents.main.herding"] = float(cause == "peers")
    else:
        common = {"archetype": SourceFollower}
        main = {"source": cause, "posting": cause == "posts"}
        minor = {"source": minor_source, "strength": 1.0}
        changes["agents.main.strength"] = STRENGTHS[cause]
        events += [{"at": step, "headline": HEADLINE} for step in range(CHANGE_STEP, STEP_COUNT)]
    common |= {"cash": 1_000_000, "holdings": 10_000}
    agents = [
        {"name": "main", "count": FOLLOWER_COUNT, **common, **main},
        {"name": "minor", "count": MINOR_COUNT, **common, **minor},
        {"archetype": Decoy, "count": DECOY_COUNT, "cash": 1_000_000, "holdings": 10_000},
    ]
    values = {"steps": STEP_COUNT, "seed": seed, "agents": agents, "events": events}
    return PlantedMarket(validate_settings(Scenario, values), minor_source)
