"""The state that traders share: the exchange, the network, and the last step's actions."""

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from herdlab.agents.design import Design, PrivateSignal, Turn
from herdlab.agents.input_store import InputStore
from herdlab.agents.trader_log import TraderLog
from herdlab.agents.view import Crowd, Post
from herdlab.market.exchange import Exchange
from herdlab.storage.codes import BUY, DECIDED, HOLD, LIMIT, NOT_ASKED, REJECTED, SELL, UNIT
from herdlab.storage.rows import OrderRow, Row

if TYPE_CHECKING:
    from herdlab.llm.session import LlmSession

_ACTION_BY_SIDE = {BUY: "buy", SELL: "sell", HOLD: "hold"}


class AgentContext:
    """`adjacency[i, j]` is 1 if trader i watches trader j. None means a complete graph."""

    session: "LlmSession"

    def __init__(
        self,
        exchange: Exchange,
        inputs: InputStore,
        adjacency: csr_array | None,
        *,
        seed: int,
        trader_names: Sequence[str],
        group_names: Sequence[str],
        asset_names: Sequence[str],
        design: Design,
    ) -> None:
        self.exchange = exchange
        self.inputs = inputs
        self.seed = seed
        self.trader_names = trader_names
        self.group_names = group_names
        self.asset_names = asset_names
        self.design = design
        self.private_signals: dict[int, PrivateSignal] = {}
        self.turn_actions: list[Row] = []
        """Under sequential turns, the action rows of this step so far, in turn order."""
        self._hidden_traders: Container[int] = ()
        self.new_posts: dict[int, str] = {}
        self.log = TraderLog()
        self._adjacency = adjacency
        self._actions: Sequence[Row] = ()
        self._orders: Sequence[Row] = ()
        self._best_limits: dict[tuple[int, int], int] | None = None
        self._posts: dict[int, str] = {}
        self._crowds: dict[int, list[Crowd]] = {}

    def publish_step(self, actions: Sequence[Row], orders: Sequence[Row]) -> None:
        """Make a finished step's actions, orders and posts visible to traders."""
        self._orders, self._best_limits = orders, None
        self._actions = actions
        self._crowds = {}
        # Sorted, so that results do not depend on the order in which model replies arrived.
        self._posts, self.new_posts = dict(sorted(self.new_posts.items())), {}

    def get_crowds(self, asset: int) -> list[Crowd]:
        """Return each trader's crowd, computed lazily and once per step."""
        if asset not in self._crowds:
            self._crowds[asset] = self._count_crowds(asset)
        return self._crowds[asset]

    def list_post_authors(self, trader: int) -> list[int]:
        """Return the traders whom `trader` watches and who posted in the last step."""
        if self._adjacency is None:
            return [author for author in self._posts if author != trader]
        start, end = self._adjacency.indptr[trader : trader + 2]
        return [a for a in self._adjacency.indices[start:end].tolist() if a in self._posts]

    def read_posts(self, trader: int, authors: Sequence[int]) -> list[Post]:
        """Return the last step's post of each of `authors`, and log that `trader` read it."""
        for author in authors:
            self.log.add_post_read(trader, author, self.exchange.journal.step - 1)
        return [Post(self.trader_names[author], self._posts[author]) for author in authors]

    def get_best_limit(self, asset: int, side: int) -> float | None:
        """Return the highest buy limit or lowest sell limit that the last step's orders had."""
        if self._best_limits is None:
            limits: dict[tuple[int, int], int] = {}
            for order in map(OrderRow._make, self._orders):
                is_visible = order.outcome != REJECTED and order.trader not in self._hidden_traders
                if order.kind == LIMIT and is_visible:
                    key, select = (order.asset, order.side), max if order.side == BUY else min
                    limits[key] = select(limits.get(key, order.price), order.price)
            self._best_limits = limits
        return self._best_limits.get((asset, side), 0) / UNIT or None

    def list_earlier_decisions(self, trader: int, asset: int) -> list[Turn]:
        """Return this step's decisions so far by the traders whom `trader` watches."""
        watched: Container[int] = range(len(self.trader_names))
        if self._adjacency is not None:
            start, end = self._adjacency.indptr[trader : trader + 2]
            watched = set(self._adjacency.indices[start:end].tolist())
        rows = self.turn_actions[asset :: len(self.asset_names)]
        return [
            Turn(self.trader_names[other], _ACTION_BY_SIDE[side])
            for _, other, _, status, side, _, _, _ in rows
            if status == DECIDED and other in watched and other not in self._hidden_traders
        ]

    def compute_net_flow(self, group: int, asset: int) -> int:
        accounts = self.exchange.ledger.accounts
        return sum(
            side * quantity
            for _, trader, _, _, side, quantity, _, _ in self._get_actions(asset)
            if accounts[trader].group == group
        )

    @property
    def adjacency(self) -> csr_array | None:
        return self._adjacency

    def set_adjacency(self, adjacency: csr_array) -> None:
        self._adjacency = adjacency
        self._crowds = {}

    def hide_actions(self, traders: Container[int]) -> None:
        """Present the last step's actions of `traders` as if they had not decided."""
        self._hidden_traders = traders
        self._actions = [
            (*row[:3], NOT_ASKED, HOLD, 0, *row[6:]) if row[1] in traders else row
            for row in self._actions
        ]
        self._crowds = {}

    def hide_posts(self, authors: Container[int]) -> None:
        self._posts = {key: post for key, post in self._posts.items() if key not in authors}

    def _get_actions(self, asset: int) -> Sequence[Row]:
        return self._actions[asset :: len(self.asset_names)]

    def _count_crowds(self, asset: int) -> list[Crowd]:
        undecided = 2
        sides = [
            side if status == DECIDED else undecided
            for _, _, _, status, side, _, _, _ in self._get_actions(asset)
        ]
        if not sides:
            return [Crowd(0, 0, 0)] * len(self.trader_names)
        if self._adjacency is not None:
            one_hot = (np.array(sides)[:, None] == (BUY, SELL, HOLD)).astype(np.int32)
            return list(map(Crowd._make, (self._adjacency @ one_hot).tolist()))
        buyers, sellers, holders = sides.count(BUY), sides.count(SELL), sides.count(HOLD)
        crowd_by_own_side = {
            BUY: Crowd(buyers - 1, sellers, holders),
            SELL: Crowd(buyers, sellers - 1, holders),
            HOLD: Crowd(buyers, sellers, holders - 1),
            undecided: Crowd(buyers, sellers, holders),
        }
        return [crowd_by_own_side[side] for side in sides]
