"""The events that change what traders can see, or which random numbers they draw.

Information is removed before it reaches a trader, so no archetype needs to support that.
"""

from collections import defaultdict
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from herdlab.agents.context import AgentContext
from herdlab.agents.trader import Trader
from herdlab.agents.view import Market, PriceHistory, View
from herdlab.core.errors import SettingError, error_context, suggest_name
from herdlab.core.rng import derive_seed
from herdlab.simulation.network import MAX_EDGE_COUNT
from herdlab.simulation.scenario import INTERVENTION_KEYS, Event, Source


class _FlatHistory(PriceHistory):
    """A history of `length` equal prices, in constant memory."""

    __slots__ = ()

    def __init__(self, price: float, length: int) -> None:
        self._prices, self._length = (price,), length

    def __getitem__(self, index: int | slice) -> Any:
        selected = range(self._length)[index]
        return [*self._prices] * len(selected) if isinstance(selected, range) else self._prices[0]


class Interventions:
    """Applies the keys `hide`, `silence`, `cut` and `reseed` of a scenario's events.

    Args:
        order_rng: The stream from which the exchange's execution order is drawn.
    """

    def __init__(
        self,
        events: Sequence[Event],
        context: AgentContext,
        traders: Sequence[Trader],
        order_rng: Random,
    ) -> None:
        self.hidden_sources: set[Source] = set()
        self._context, self._traders, self._order_rng = context, traders, order_rng
        self._silenced_ids: set[int] = set()
        self._events: defaultdict[int, list[Event]] = defaultdict(list)
        self._ids_by_name: dict[str, list[int]] = {}
        if any(event.silence or event.cut for event in events):
            self._ids_by_name = _index_names(context)
        for number, event in enumerate(events, 1):
            if event.has_intervention:
                with error_context(f"events[{number}]"):
                    self._check_event(event)
                self._events[event.at].append(event)

    def apply(self, step: int) -> None:
        """Apply the events of `step`, and restrict the last step's actions and posts."""
        for event in self._events.pop(step, ()):
            self._apply_event(event)
        if self.hidden_sources or self._silenced_ids:
            all_ids, hidden = range(len(self._traders)), self.hidden_sources
            self._context.hide_actions(all_ids if "peers" in hidden else self._silenced_ids)
            self._context.hide_posts(all_ids if "posts" in hidden else self._silenced_ids)

    def filter_view(self, view: View) -> View:
        """Return `view` with a neutral value in place of each hidden source."""
        if not self.hidden_sources:
            return view
        headlines = () if "headlines" in self.hidden_sources else view.headlines
        markets = tuple(map(self._filter_market, view.markets))
        return view._replace(markets=markets, headlines=headlines)

    def _filter_market(self, market: Market) -> Market:
        if "price" in self.hidden_sources:
            # The current price stays visible, because orders are sized and limited by it.
            history = _FlatHistory(market.price, len(market.history))
            market = market._replace(last_return=0.0, history=history)
        if "reference" in self.hidden_sources:
            market = market._replace(reference=market.price, news=0.0)
        return market

    def _check_event(self, event: Event) -> None:
        cut_names = [name for pair in event.cut for name in pair]
        for key, names in (("silence", event.silence), ("cut", cut_names)):
            for name in names:
                if name not in self._ids_by_name:
                    message = f"there is no trader or group {name!r}"
                    hint = suggest_name(name, self._ids_by_name)
                    raise SettingError(message, parameter=key, hint=hint)
        link_count = len(self._traders) * (len(self._traders) - 1) // 2
        if event.cut and self._context.adjacency is None and link_count > MAX_EDGE_COUNT:
            message = f"the complete network has over {MAX_EDGE_COUNT:,} links"
            raise SettingError(message, parameter="cut", hint="use a sparser network")

    def _apply_event(self, event: Event) -> None:
        journal = self._context.exchange.journal
        changes = event.model_dump(mode="json", include={*INTERVENTION_KEYS}, exclude_defaults=True)
        for key, value in changes.items():
            journal.record_event("change", key=key, to=value, until=None)
        self.hidden_sources.update(event.hide)
        for name in event.silence:
            self._silenced_ids.update(self._ids_by_name[name])
        if event.cut:
            self._cut_links(event.cut)
        if event.reseed is not None:
            self._reseed(derive_seed(self._context.seed, "reseed", event.at, event.reseed))

    def _cut_links(self, pairs: Sequence[tuple[str, str]]) -> None:
        adjacency = self._context.adjacency
        if adjacency is None:
            adjacency = csr_array(1 - np.eye(len(self._traders), dtype=np.int32))
        links = adjacency.tocoo()
        first, second = map(self._build_membership, zip(*pairs, strict=True))
        matches = first[links.row] * second[links.col] + second[links.row] * first[links.col]
        is_kept = matches.sum(axis=1) == 0
        coordinates = links.row[is_kept], links.col[is_kept]
        self._context.set_adjacency(csr_array((links.data[is_kept], coordinates), links.shape))

    def _build_membership(self, names: Sequence[str]) -> csr_array:
        """Build the matrix whose entry (i, k) is 1 if `names[k]` is trader i or its group."""
        entries = [(i, k) for k, name in enumerate(names) for i in self._ids_by_name[name]]
        coordinates = tuple(np.array(entries, np.int64).reshape(-1, 2).T)
        return csr_array((np.ones(len(entries)), coordinates), (len(self._traders), len(names)))

    def _reseed(self, seed: int) -> None:
        """Seed the streams in place, since a trader may hold a reference to a bound method."""
        self._order_rng.seed(derive_seed(seed, "lot"))
        for trader in self._traders:
            trader.random.seed(derive_seed(seed, "trader", trader.name))
            bit_generator = np.random.PCG64(derive_seed(seed, "trader", trader.name, "numpy"))
            trader.rng.bit_generator.state = bit_generator.state
        self._context.session.reseed(seed)


def _index_names(context: AgentContext) -> dict[str, list[int]]:
    """Map the name of each group and trader to trader ids. A trader's name takes precedence."""
    ids_by_name: dict[str, list[int]] = {name: [] for name in context.group_names}
    for account in context.exchange.ledger.accounts:
        ids_by_name[context.group_names[account.group]].append(account.trader)
    return ids_by_name | {name: [index] for index, name in enumerate(context.trader_names)}
