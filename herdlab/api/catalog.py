"""The available scenarios, archetypes, personas, rules, signals and studies, from the code."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

from pydantic import BaseModel

from herdlab.core.errors import InputError, suggest_name
from herdlab.core.validation import parse_toml


@dataclass(frozen=True)
class KeyDescription:
    name: str
    default: Any
    required: bool
    description: str


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    description: str
    keys: list[KeyDescription] = field(default_factory=list)
    toml: str = ""
    """The file of a scenario or persona."""


def list_keys(model: type[BaseModel]) -> list[KeyDescription]:
    schema = model.model_json_schema()
    return [
        KeyDescription(
            name,
            key_schema.get("default"),
            name in schema.get("required", ()),
            " ".join(key_schema.get("description", "").split()),
        )
        for name, key_schema in schema.get("properties", {}).items()
        if "$ref" not in key_schema and "$ref" not in key_schema.get("items", {})
    ]


def _summarize_docstring(item: object) -> str:
    return " ".join(inspect.cleandoc(item.__doc__ or "").partition("\n\n")[0].split())


def _read_entry(name: str, file: Traversable) -> CatalogEntry:
    text = file.read_text("utf-8")
    values = parse_toml(text)
    numbers = [
        KeyDescription(k, v, False, "") for k, v in values.items() if isinstance(v, int | float)
    ]
    return CatalogEntry(name, " ".join(values["description"].split()), numbers, text)


def _iter_archetypes() -> Iterator[CatalogEntry]:
    from herdlab.agents.trader import archetypes

    for name in archetypes.list_names():
        archetype = archetypes.get(name)
        yield CatalogEntry(
            name, _summarize_docstring(archetype), list_keys(archetype.get_parameter_model())
        )


def _iter_rules() -> Iterator[CatalogEntry]:
    from herdlab.simulation.market_rule import market_rules

    for name in market_rules.list_names():
        rule = market_rules.get(name)
        yield CatalogEntry(name, _summarize_docstring(rule), list_keys(rule.get_parameter_model()))


def _iter_personas() -> Iterator[CatalogEntry]:
    for file in sorted(files("herdlab.personas").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".toml"):
            yield _read_entry(file.name.removesuffix(".toml"), file)


def _iter_scenarios() -> Iterator[CatalogEntry]:
    from herdlab.simulation.scenario_loader import list_builtin_scenarios

    return (_read_entry(name, file) for name, file in list_builtin_scenarios().items())


def _iter_signals() -> Iterator[CatalogEntry]:
    from herdlab.geometry import all_signals

    return (CatalogEntry(signal.name, signal.description) for signal in all_signals())


def _iter_studies() -> Iterator[CatalogEntry]:
    from herdlab.studies.registry import STUDIES

    return (CatalogEntry(name, study.summary) for name, study in STUDIES.items())


def _iter_scenario_tables() -> Iterator[CatalogEntry]:
    from herdlab.agents.design import ForecastPricing
    from herdlab.agents.parameters import AccountSettings
    from herdlab.llm.settings import LlmSettings
    from herdlab.simulation import scenario as s
    from herdlab.simulation.experiment_settings import ExperimentSettings

    yield CatalogEntry("top level", "", list_keys(s.Scenario))
    yield CatalogEntry("[[agents]]", "", list_keys(s.Group) + list_keys(AccountSettings))
    yield CatalogEntry("[[assets]]", "", list_keys(s.AssetSettings))
    yield CatalogEntry("[market]", "", list_keys(s.MarketSettings))
    yield CatalogEntry("[news]", "", list_keys(s.NewsSettings))
    yield CatalogEntry("[network]", "", list_keys(s.NetworkSettings))
    yield CatalogEntry("[experiment]", "", list_keys(ExperimentSettings))
    yield CatalogEntry("[experiment.forecast_pricing]", "", list_keys(ForecastPricing))
    yield CatalogEntry("[[rules]]", "", list_keys(s.RuleSettings))
    yield CatalogEntry("[[events]]", "", list_keys(s.Event))
    yield CatalogEntry("[llm]", "", list_keys(LlmSettings))


KINDS: dict[str, Callable[[], Iterator[CatalogEntry]]] = {
    "scenarios": _iter_scenarios,
    "archetypes": _iter_archetypes,
    "personas": _iter_personas,
    "rules": _iter_rules,
    "signals": _iter_signals,
    "studies": _iter_studies,
    "keys": _iter_scenario_tables,
}


def list_entries(kind: str) -> list[CatalogEntry]:
    """List the entries of one of `KINDS`."""
    return list(KINDS[kind]())


def find_entries(query: str | None) -> dict[str, list[CatalogEntry]]:
    """Entries by kind: all of them, those of the kind `query`, or those with that name."""
    if query in KINDS:
        return {query: list_entries(query)}
    all_entries = {kind: list_entries(kind) for kind in KINDS if kind != "keys"}
    if query is None:
        return {kind: entries for kind, entries in all_entries.items() if entries}
    matches = {
        kind: [e for e in entries if e.name == query] for kind, entries in all_entries.items()
    }
    if not any(matches.values()):
        names = [entry.name for entries in all_entries.values() for entry in entries]
        raise InputError(f"unknown name {query!r}", hint=suggest_name(query, [*KINDS, *names]))
    return {kind: entries for kind, entries in matches.items() if entries}
