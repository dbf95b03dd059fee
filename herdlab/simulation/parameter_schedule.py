"""Applies the step changes and linear ramps of a scenario's events."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

from herdlab.agents.parameters import AccountSettings
from herdlab.agents.trader import Trader
from herdlab.core.errors import SettingError, error_context
from herdlab.core.validation import Settings, validate_settings
from herdlab.market.exchange import Exchange
from herdlab.market.ledger import Account
from herdlab.market.orders import Terms, to_billionths, to_millionths
from herdlab.simulation.decisions import call_hook
from herdlab.simulation.market_rule import MarketRule
from herdlab.simulation.population import TraderSpec, resolve_trader_settings
from herdlab.simulation.reference_prices import World
from herdlab.simulation.rule_runner import call_rule_hook
from herdlab.simulation.scenario import AssetSettings, Event, MarketSettings, Scenario
from herdlab.simulation.scenario_loader import get_named_item

IMMUTABLE_KEYS = {
    "market": ("mechanism",),
    "rules": ("rule", "name"),
    "assets": ("name", "price", "pool_units", "path"),
    "agents": ("archetype", "name", "count", "assets", "population", "cash", "holdings"),
}


def build_terms(settings: AccountSettings) -> Terms:
    cost = None if settings.holding_cost is None else to_millionths(settings.holding_cost)
    return Terms(to_billionths(settings.leverage), settings.short, cost)


@dataclass(eq=False)
class _Binding:
    """A table of settings that events can change, bound to the object that uses it."""

    settings: Settings
    on_change: Callable[[Any, str], None]
    """Called with the new settings and the name of the changed field."""
    spec: TraderSpec | None = None
    """The trader that owns the settings, if any. Only a trader's values can be distributions."""

    def __post_init__(self) -> None:
        # A private copy is mutated in place, because a ramp updates every trader at every step.
        self.settings = self.settings.model_copy()

    def find_field(self, key: str) -> str | None:
        fields = type(self.settings).model_fields
        return next((name for name, field in fields.items() if (field.alias or name) == key), None)

    def resolve_value(self, key: str, value: Any, seed: int, step: int) -> Any:
        """Validate a new value for `key`, after sampling it if it is a distribution."""
        settings, spec = self.settings, self.spec
        if spec:
            is_account = isinstance(settings, AccountSettings)
            values = (spec.parameters if is_account else settings).model_dump(by_alias=True)
            account, parameters = resolve_trader_settings(
                spec.archetype, values | {key: value}, seed, spec.name, step
            )
            settings = account if is_account else parameters
        else:
            settings = validate_settings(
                type(settings), settings.model_dump(by_alias=True) | {key: value}
            )
        return getattr(settings, self.find_field(key) or key)

    def set_value(self, field: str, value: Any) -> None:
        if value != getattr(self.settings, field):
            vars(self.settings)[field] = value
            self.on_change(self.settings, field)


class _Change(NamedTuple):
    binding: _Binding
    field: str
    value: Any
    at: int
    until: int | None


class ParameterSchedule:
    """Applies the `set` tables of a scenario's events to the exchange, world, traders and rules."""

    def __init__(
        self,
        scenario: Scenario,
        exchange: Exchange,
        world: World,
        specs: Sequence[TraderSpec],
        traders: Sequence[Trader],
        rules: Sequence[tuple[MarketRule, Settings]],
    ) -> None:
        self._exchange, self._world, self._seed = exchange, world, scenario.seed
        self._changes: defaultdict[int, list[_Change]] = defaultdict(list)
        self._ramps: dict[tuple[_Binding, str], tuple[float, _Change]] = {}
        # By target, such as "market" or "agents.herder": one list of bindings per owner.
        self._bindings = bindings = {
            "market": [[_Binding(scenario.market, self._set_rules)]],
            "news": [[_Binding(scenario.news, lambda news, _: world.set_news(news))]],
        }
        for index, asset in enumerate(scenario.assets):
            binding = _Binding(asset, partial(self._set_asset, index))
            bindings[f"assets.{asset.name}"] = [[binding]]
        for rule, parameters in rules:
            binding = _Binding(parameters, partial(self._set_rule_field, rule))
            bindings[f"rules.{rule.name}"] = [[binding]]
        targets = [f"agents.{group.name}" for group in scenario.agents]
        bindings |= {target: [] for target in targets}
        used_targets = {key.rpartition(".")[0] for event in scenario.events for key in event.set}
        for spec, trader, account in zip(specs, traders, exchange.ledger.accounts, strict=True):
            if targets[spec.group] in used_targets:
                terms = _Binding(spec.account, partial(self._set_terms, trader, account), spec)
                fields = _Binding(spec.parameters, partial(self._set_field, trader), spec)
                bindings[targets[spec.group]].append([terms, fields])
        # Validation must not touch the exchange, which would log the changes as events.
        self._is_validating = True
        self._load_events(scenario.events)
        self._is_validating = False

    @property
    def market_settings(self) -> MarketSettings:
        """The `[market]` table with the changes so far."""
        return cast(MarketSettings, self._bindings["market"][0][0].settings)

    def apply_changes(self, step: int) -> None:
        if not self._ramps and step not in self._changes:
            return
        for slot, (start, (binding, field, end, at, until)) in list(self._ramps.items()):
            assert until is not None
            value = start + (end - start) * (step - at) / (until - at)
            if step == until:
                value = end
                del self._ramps[slot]
            is_integer = type(binding.settings).model_fields[field].annotation in (int, int | None)
            binding.set_value(field, round(value) if is_integer else value)
        for change in self._changes.pop(step, ()):
            slot = (change.binding, change.field)
            if change.until is None:
                self._ramps.pop(slot, None)
                change.binding.set_value(change.field, change.value)
            else:
                self._ramps[slot] = (getattr(change.binding.settings, change.field), change)

    def _load_events(self, events: Sequence[Event]) -> None:
        """Apply every change and roll it back, so that an invalid one fails before the run."""
        initial_values: dict[tuple[_Binding, str], Any] = {}
        for number, event in sorted(enumerate(events, 1), key=lambda item: item[1].at):
            for key in event.set:
                with error_context(f"events[{number}].set"):
                    for change in list(self._iter_changes(event, key)):
                        binding, field, value, _, until = change
                        previous = getattr(binding.settings, field)
                        initial_values.setdefault((binding, field), previous)
                        if until is not None and not (_is_number(previous) and _is_number(value)):
                            message = "a ramp requires numeric start and end values"
                            hint = "set a start value or remove `until`"
                            raise SettingError(message, parameter=key, hint=hint)
                        binding.set_value(field, value)
                        self._changes[event.at].append(change)
        for (binding, field), value in reversed(initial_values.items()):
            binding.set_value(field, value)

    def _iter_changes(self, event: Event, key: str) -> Iterator[_Change]:
        target, _, name = key.rpartition(".")
        owners = get_named_item(self._bindings, target or key, key)
        if name in IMMUTABLE_KEYS.get(target.partition(".")[0], ()):
            hint = "set it outside [[events]]"
            raise SettingError("cannot change during a run", parameter=key, hint=hint)
        for bindings in owners:
            # An unknown key goes to the last binding, whose validation suggests the nearest name.
            binding = next((b for b in bindings if b.find_field(name)), bindings[-1])
            with error_context(target):
                value = binding.resolve_value(name, event.set[key], self._seed, event.at)
            yield _Change(binding, binding.find_field(name) or name, value, event.at, event.until)

    def _set_rules(self, market: MarketSettings, field: str) -> None:
        if not self._is_validating:
            self._exchange.set_rules(market.build_rules())

    def _set_asset(self, index: int, asset: AssetSettings, field: str) -> None:
        self._world.assets[index] = asset

    def _set_terms(self, trader: Trader, account: Account, terms: AccountSettings, _: str) -> None:
        trader.every = terms.every
        if not self._is_validating:
            self._exchange.set_terms(account, build_terms(terms))

    def _set_field(self, trader: Trader, parameters: Settings, field: str) -> None:
        setattr(trader, field, getattr(parameters, field))
        step = None if self._is_validating else self._exchange.journal.step
        call_hook(trader, trader.configure, step)

    def _set_rule_field(self, rule: MarketRule, parameters: Settings, field: str) -> None:
        setattr(rule, field, getattr(parameters, field))
        step = None if self._is_validating else self._exchange.journal.step
        call_rule_hook(rule, rule.configure, step)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
