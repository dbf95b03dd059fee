"""The schema of a scenario. Attribute docstrings are shown to users."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from random import Random
from typing import Annotated, Any, Literal, Self, cast

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from herdlab.core.errors import suggest_name
from herdlab.core.validation import Settings, to_builtin_types
from herdlab.llm.settings import LlmSettings
from herdlab.market.orders import Rules, to_billionths, to_millionths
from herdlab.simulation.distributions import (
    compute_mean,
    draw_sample,
    is_distribution,
    reject_unknown_distribution,
)
from herdlab.simulation.experiment_settings import ExperimentSettings

MAX_TRADERS = 100_000
MAX_ACTIONS_PER_STEP = 1_000_000
MAX_PAYOUT = 1e9
NAMED_TABLES = ("agents", "assets", "rules")
"""The arrays of tables whose keys are addressed by name, as in `agents.NAME.KEY`."""


def _check_name(name: str) -> str:
    if "." in name or not name.isprintable() or not 0 < len(name) <= 80:
        raise ValueError("must have 1 to 80 printable characters and no dot")
    return name


def _is_amount(value: object) -> bool:
    return type(value) in (int, float) and 0 <= cast(float, value) <= MAX_PAYOUT


Name = Annotated[str, AfterValidator(_check_name)]


class MarketSettings(Settings):
    mechanism: Literal["amm", "book", "call"] = "amm"
    """`amm` is a pool with a book, `book` a book alone, and `call` one auction per step."""
    pool_fee: float = Field(0.003, ge=0, le=0.5)
    """Share of each swap's input that stays in the pool."""
    taker_fee: float = Field(0.0, ge=0, le=0.5)
    """Share of each fill's value that the taker pays to the exchange."""
    maker_rebate: float = Field(0.0, ge=0, le=0.5)
    """Share of each fill's value that the exchange pays to the maker."""
    trade_cost: float = Field(0.0, ge=0, le=1e9)
    """Fixed cash fee per order that takes liquidity, like a gas fee."""
    holding_cost: float = Field(0.0, ge=0, le=1e6)
    """Cash fee per unit held, long or short, per step."""
    circuit_breaker: float = Field(0.0, ge=0, lt=1)
    """Maximum relative price change in one step before trading halts. 0 disables it."""
    halt_steps: int = Field(5, ge=0, le=10**9)
    """Duration of a halt, in steps after the step that triggered it."""
    ordering: Literal["lot", "priority"] = "lot"
    """Execution order in a step: `lot` is seeded random order; `priority` sorts by priority fee."""
    maintenance: float = Field(0.5, ge=0, le=1)
    """A margin call occurs when equity falls below this share of exposure / leverage."""
    forced_slippage: float = Field(0.2, gt=0, lt=1)
    """Maximum relative distance from the last close at which a forced order trades in one step."""
    interest_rate: float = Field(0.0, ge=0, le=1)
    """Share of its balance that cash earns, and a loan costs, after each step's trades."""
    credit_limit: float | Literal["unlimited"] = 10.0
    """A margin account's maximum loan, as a multiple of leverage times its opening equity."""

    @field_validator("credit_limit", mode="before")
    @classmethod
    def _check_credit_limit(cls, limit: Any) -> Any:
        if limit != "unlimited" and not _is_amount(limit := to_builtin_types(limit)):
            raise ValueError(f'must be a number from 0 to 1e9, or "unlimited", got {limit!r}')
        return limit

    @model_validator(mode="after")
    def _check_rebate(self) -> Self:
        if self.mechanism == "call" and self.maker_rebate:
            raise ValueError("a call auction has no makers; remove maker_rebate")
        return self

    def build_rules(self) -> Rules:
        credit_limit = self.credit_limit
        return Rules(
            pool_fee=to_billionths(self.pool_fee) if self.mechanism == "amm" else 0,
            taker_fee=to_billionths(self.taker_fee),
            maker_rebate=to_billionths(self.maker_rebate),
            trade_cost=to_millionths(self.trade_cost),
            holding_cost=to_millionths(self.holding_cost),
            circuit_breaker=to_billionths(self.circuit_breaker),
            halt_steps=self.halt_steps,
            by_priority=self.ordering == "priority",
            maintenance=to_billionths(self.maintenance),
            forced_slippage=to_billionths(self.forced_slippage),
            interest_rate=to_billionths(self.interest_rate),
            credit_limit=None if credit_limit == "unlimited" else to_billionths(credit_limit),
        )


class AssetSettings(Settings):
    name: Name = "ASSET"
    """The asset's name, as shown to traders and stored in the run file."""
    price: float = Field(100.0, ge=0.01, le=1e9)
    """The opening price and reference price, from 0.01 to 1e9."""
    pool_units: float = Field(250_000, ge=1, le=1e12)
    """The pool's initial reserve. Trading 0.5% of it moves the price by 1%."""
    volatility: float = Field(0.001, ge=0, le=1)
    """Standard deviation of the reference price's log return per step."""
    drift: float = Field(0.0, ge=-1, le=1)
    """Mean of the reference price's log return per step."""
    path: str | None = None
    """A file of reference prices, one per step, rescaled to start at `price`."""
    dividend: float | dict[str, tuple[int | float, ...]] = 0.0
    """Cash per unit held per step: a number, or a distribution from which each step draws one."""
    redemption_value: float | None = Field(None, ge=0, le=MAX_PAYOUT)
    """Cash for which each unit is redeemed after the last step. By default it is not redeemed."""

    @field_validator("dividend", mode="before")
    @classmethod
    def _check_dividend(cls, dividend: Any) -> Any:
        reject_unknown_distribution(None, dividend := to_builtin_types(dividend))
        amounts = [dividend]
        if is_distribution(dividend):
            draw_sample(None, dividend, Random(0))
            (amounts,) = dividend.values()
        if not all(map(_is_amount, amounts)):
            expected = "a number from 0 to 1e9, or a distribution such as {choice = [0.4, 1.0]}"
            raise ValueError(f"must be {expected}, got {dividend!r}")
        if is_distribution(dividend) and compute_mean(dividend) > MAX_PAYOUT:
            raise ValueError(f"must have a mean of at most 1e9, got {dividend!r}")
        return dividend

    @model_validator(mode="after")
    def _check_pool_value(self) -> Self:
        if self.price * self.pool_units > 1e12:
            raise ValueError("price times pool_units is over the limit of 1e12; decrease one")
        return self


class NewsSettings(Settings):
    correlation: float | tuple[tuple[float, ...], ...] = 0.0
    """Correlation of the assets' news: one number for all pairs, or a matrix."""
    tail_degrees: float | None = Field(None, gt=2, le=1e6)
    """Degrees of freedom of Student's t; fewer mean fatter tails. By default news is Gaussian."""
    clustering: float = Field(0.0, ge=0, le=1)
    """How strongly large news raises volatility: GARCH(1,1)'s alpha over `persistence`."""
    persistence: float = Field(0.98, ge=0, lt=1)
    """Share of excess variance that persists to the next step: GARCH(1,1)'s alpha plus beta."""


class NetworkSettings(Settings):
    kind: Literal["complete", "small-world", "scale-free", "blocks", "edges"] = "complete"
    """The graph that determines whom each trader observes. Setting `edges` implies that kind."""
    neighbours: int = Field(6, ge=2, multiple_of=2)
    """Mean degree of a small-world or scale-free graph."""
    rewiring: float = Field(0.1, ge=0, le=1)
    """Probability that an edge of the small-world ring is rewired to a random trader."""
    blocks: tuple[tuple[str, ...], ...] = ()
    """Lists of groups that form one block. Every other group is a separate block."""
    within: float = Field(1.0, ge=0, le=1)
    """Probability of an edge within a block."""
    between: float = Field(0.0, ge=0, le=1)
    """Probability of an edge between blocks."""
    edges: str | tuple[tuple[str, str], ...] | None = None
    """A two-column file, a list of pairs or a networkx graph, of traders' names or indices."""
    directed: bool = False
    """Whether `edges` are directed: the first trader observes the second, but not the reverse."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_edges(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        if (edges := values.get("edges")) is None:
            if "kind" not in values and values.keys() & cls.model_fields:
                raise ValueError('these keys require a `kind`, such as kind = "small-world"')
            return values
        implied: dict[str, Any] = {"kind": "edges"}
        if hasattr(edges, "is_directed"):
            implied["directed"], edges = edges.is_directed(), list(edges.edges())
        if isinstance(edges, list | tuple):
            if not all(isinstance(edge, list | tuple) and len(edge) == 2 for edge in edges):
                raise ValueError('write edges as pairs, like [["herder-0", "noise-3"]]')
            edges = [(str(first), str(second)) for first, second in edges]
        return {**implied, **values, "edges": edges}

    @model_validator(mode="after")
    def _check_edges_kind(self) -> Self:
        if (self.kind == "edges") != (self.edges is not None):
            raise ValueError('kind = "edges" and the key `edges` require each other; set both')
        return self


class Group(Settings):
    """Traders of one archetype. Extra keys are account settings or archetype parameters."""

    model_config = ConfigDict(extra="allow")

    archetype: str
    """The name of a registered archetype, or a policy file. A persona implies `llm`."""
    name: Name = ""
    """By default the persona, policy or archetype. Its traders are NAME-0, NAME-1 and so on."""
    count: int | None = Field(None, ge=0, le=MAX_TRADERS)
    """Number of traders. By default 1. With `population`, its first rows; by default all."""
    assets: tuple[str, ...] | None = Field(None, min_length=1)
    """The assets that it trades. By default, all."""
    population: str | None = None
    """A table with a row for each trader and a column for each key that varies."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_values(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        values = ({"archetype": "llm"} if "persona" in values else {}) | to_builtin_types(values)
        if isinstance(kind := values.get("archetype"), type):
            values["archetype"] = getattr(kind, "archetype", kind)
        if str(kind).endswith(".safetensors"):
            values |= {"archetype": "learned", "policy": str(kind)}
        if isinstance(values.get("assets"), str):
            values["assets"] = [values["assets"]]
        return values

    @model_validator(mode="after")
    def _reject_top_level_keys(self) -> Self:
        # In TOML, a key written below a table header belongs to that table.
        for key in self.values.keys() & {"steps", "seed", "plugins"}:
            raise ValueError(f"{key}: belongs at the top of the file, above every [table]")
        return self

    @property
    def values(self) -> dict[str, Any]:
        return self.model_extra or {}


Source = Literal["peers", "posts", "headlines", "price", "reference"]
"""A source of information that an event can hide from traders."""

INTERVENTION_KEYS = ("hide", "silence", "cut", "reseed")


class RuleSettings(Settings):
    """One market rule. Extra keys are its parameters."""

    model_config = ConfigDict(extra="allow")

    rule: str
    """The name of a subclass of `MarketRule`."""
    name: Name = ""
    """By default that of the rule. Events and overrides address its keys as `rules.NAME.KEY`."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_values(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or "rule" not in values:
            return values
        rule = getattr(values["rule"], "rule", values["rule"])
        return {"name": rule} | to_builtin_types(values) | {"rule": rule}

    @property
    def values(self) -> dict[str, Any]:
        return self.model_extra or {}


class Event(Settings):
    at: int = Field(ge=0)
    """The zero-based step at whose start the event occurs."""
    until: int | None = None
    """With `set`: ramp linearly, and reach the new values at this step."""
    set: dict[str, Any] = Field(default_factory=dict)
    """New values of keys under `market`, `news`, `assets.NAME`, `agents.GROUP` or `rules.NAME`."""
    headline: str | None = Field(None, max_length=1000)
    """Text that every trader sees in that step."""
    shock: float = Field(0.0, gt=-1, le=100)
    """A relative jump in the reference price."""
    asset: str | None = None
    """The asset to which the shock applies. By default, all."""
    hide: tuple[Source, ...] = ()
    """Sources that no trader sees any more: peers, posts, headlines, price or reference."""
    silence: tuple[str, ...] = ()
    """Traders or groups whose actions and posts no trader sees any more. They still trade."""
    cut: tuple[tuple[str, str], ...] = ()
    """Pairs of traders or groups that no longer see each other."""
    reseed: int | None = Field(None, ge=0, lt=2**63)
    """Gives traders, models and the execution order new random numbers. News is unchanged."""

    @property
    def has_intervention(self) -> bool:
        return bool(self.hide or self.silence or self.cut) or self.reseed is not None

    @field_validator("hide", "silence", mode="before")
    @classmethod
    def _wrap_single_name(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @field_validator("set")
    @classmethod
    def _flatten_changes(cls, changes: dict[str, Any]) -> dict[str, Any]:
        return {key: to_builtin_types(value) for key, value in flatten_keys(changes)}

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        if self.until is not None and (self.until <= self.at or not self.set):
            raise ValueError("a ramp requires `set`, and `until` must be greater than `at`")
        if not (self.set or self.headline or self.shock or self.has_intervention):
            raise ValueError("the event has no effect; add `set`, `headline` or `shock`")
        return self


class Scenario(Settings):
    description: str = ""
    """A one-line description of the scenario."""
    steps: int = Field(500, ge=1, le=10**8)
    """Number of steps to simulate."""
    seed: int = Field(1, ge=0, lt=2**63)
    """The seed from which all RNG streams are derived."""
    plugins: tuple[str, ...] = ()
    """Python files with archetypes or rules, relative to the scenario."""
    market: MarketSettings = MarketSettings()
    assets: tuple[AssetSettings, ...] = Field((AssetSettings(),), min_length=1, max_length=200)
    news: NewsSettings = NewsSettings()
    network: NetworkSettings = NetworkSettings()
    experiment: ExperimentSettings = ExperimentSettings()
    llm: LlmSettings = LlmSettings()
    agents: tuple[Group, ...] = Field(min_length=1, max_length=MAX_TRADERS)
    rules: tuple[RuleSettings, ...] = Field((), max_length=1_000)
    events: tuple[Event, ...] = Field((), max_length=100_000)

    @field_validator("agents", "assets", "rules", "events", mode="before")
    @classmethod
    def _require_list(cls, tables: Any) -> Any:
        if not isinstance(tables, list | tuple):
            raise ValueError("must be an array of tables; use double brackets, like [[agents]]")
        return tables

    @field_validator("agents")
    @classmethod
    def _assign_group_names(cls, groups: tuple[Group, ...]) -> tuple[Group, ...]:
        used_names = _check_unique([group.name for group in groups if group.name], "group")
        suffixes: dict[str, int] = {}
        named_groups = []
        for group in groups:
            if not group.name:
                file = group.values.get("policy" if group.archetype == "learned" else "persona")
                path = PurePath(file if isinstance(file, str) else group.archetype)
                name = stem = path.stem.replace(".", "-")
                while name in used_names:
                    suffixes[stem] = suffixes.get(stem, 1) + 1
                    name = f"{stem}{suffixes[stem]}"
                used_names.add(name)
                group = group.model_copy(update={"name": name})
            named_groups.append(group)
        return tuple(named_groups)

    @model_validator(mode="after")
    def _check_asset_names(self) -> Self:
        names = _check_unique([asset.name for asset in self.assets], "asset")
        _check_unique([rule.name for rule in self.rules], "rule")
        uses = [(f"agents.{g.name}.assets", name) for g in self.agents for name in g.assets or ()]
        uses += [(f"events[{n}].asset", e.asset) for n, e in enumerate(self.events, 1) if e.asset]
        for key, name in uses:
            if name not in names:
                raise ValueError(f"{key}: no asset is named {name!r}; {suggest_name(name, names)}")
        return self


def flatten_keys(changes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Convert nested tables to dotted keys. A table at full depth is a distribution value."""
    for key, value in changes.items():
        parts = f"{prefix}{key}".split(".")
        depth = 3 if parts[0] in NAMED_TABLES else 2
        if isinstance(value, Mapping) and len(parts) < depth:
            yield from flatten_keys(value, f"{prefix}{key}.")
        else:
            yield ".".join(parts), value


def _check_unique(names: list[str], kind: str) -> set[str]:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"more than one {kind} is named {name!r}; set a unique `name`")
        seen.add(name)
    return seen
