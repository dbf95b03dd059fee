"""Loads a scenario and applies the caller's overrides."""

import os
from collections.abc import Iterable, Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from herdlab.agents.trader import archetypes
from herdlab.core.errors import InputError, SettingError, error_context, suggest_name
from herdlab.core.messages import Message, Option
from herdlab.core.plugin_files import load_plugin_file
from herdlab.core.registry import Registry
from herdlab.core.validation import parse_toml, read_text, validate_settings
from herdlab.simulation.market_rule import market_rules
from herdlab.simulation.scenario import NAMED_TABLES, Scenario, flatten_keys

ScenarioSource = str | os.PathLike[str] | Mapping[str, Any]
T = TypeVar("T")


class LoadedScenario(NamedTuple):
    scenario: Scenario
    label: str
    """The name of the scenario in error messages."""
    directory: Path
    """The base directory of the relative paths in the scenario."""


def list_builtin_scenarios() -> dict[str, Traversable]:
    entries = sorted((files("herdlab.simulation") / "scenarios").iterdir(), key=lambda f: f.name)
    return {f.name.removesuffix(".toml"): f for f in entries if f.name.endswith(".toml")}


def get_scenario_label(source: ScenarioSource) -> str:
    return "scenario" if isinstance(source, Mapping) else os.fspath(source)


def load_scenario(
    source: ScenarioSource,
    overrides: Mapping[str, Any] | None = None,
    personas: Mapping[str, int] | None = None,
) -> LoadedScenario:
    """Read a file, a built-in scenario or a mapping, and load the plugins that it requires."""
    label, directory, text = get_scenario_label(source), Path(), None
    if not isinstance(source, Mapping):
        if Path(label).is_file():
            directory, text = Path(label).parent, read_text(Path(label))
        elif label in (builtin := list_builtin_scenarios()):
            text = builtin[label].read_text("utf-8")
        else:
            hint = suggest_name(label, builtin)
            raise InputError("no such file or built-in scenario", hint=hint, context=label)
    with error_context(label):
        scenario = validate_settings(Scenario, source if text is None else parse_toml(text))
        if personas:
            scenario = _add_personas(scenario, personas, directory)
        if overrides:
            scenario = apply_overrides(scenario, overrides)
        # An unreachable event is an error, unless the caller shortened the run.
        for number, event in enumerate(scenario.events, 1):
            if event.at >= scenario.steps and "steps" not in (overrides or {}):
                message = f"must be less than `steps`, {scenario.steps}"
                raise SettingError(message, parameter=f"events[{number}].at", value=event.at)
    load_plugins(directory / plugin for plugin in scenario.plugins)
    for registry, name in list_required_plugins(scenario):
        sibling_path = directory / f"{name.replace('-', '_')}.py"
        if sibling_path.is_file() and not registry.is_defined_outside_plugin_files(name):
            load_plugin_file(sibling_path)
    return LoadedScenario(scenario, label, directory)


def list_required_plugins(scenario: Scenario) -> list[tuple[Registry[Any], str]]:
    """Return the registry and the name of each archetype and rule that `scenario` uses."""
    required: list[tuple[Registry[Any], str]] = [(archetypes, g.archetype) for g in scenario.agents]
    required += [(market_rules, settings.rule) for settings in scenario.rules]
    return list(dict.fromkeys(required))


def load_plugins(paths: Iterable[str | os.PathLike[str]]) -> None:
    for path in paths:
        load_plugin_file(Path(path))


def build_overrides(overrides: Mapping[str, Any] | None, **arguments: Any) -> dict[str, Any]:
    """Merge the keyword arguments of a public function into `overrides`, omitting any None."""
    return dict(overrides or {}) | {
        name if name in ("seed", "steps") else f"llm.{name}": value
        for name, value in arguments.items()
        if value is not None
    }


def apply_overrides(scenario: Scenario, overrides: Mapping[str, Any]) -> Scenario:
    """Return a copy with new values for keys such as `seed` or `agents.herder.count`."""
    values = _dump_values(scenario)
    for key, value in flatten_keys(overrides):
        *parents, name = key.split(".")
        table = values
        if len(parents) == 2 and parents[0] in NAMED_TABLES:
            table = get_named_item({t["name"]: t for t in values[parents[0]]}, parents[1], key)
        elif parents[:1] == ["experiment"] and len(parents) == 2:
            table = values["experiment"].get(parents[1])
            table = values["experiment"][parents[1]] = table if isinstance(table, dict) else {}
        elif parents:
            sections = {k: item for k, item in values.items() if isinstance(item, dict)}
            table = get_named_item(sections, ".".join(parents), key)
        table[name] = value
    return validate_settings(Scenario, values)


def get_named_item(items: Mapping[str, T], name: str, key: str) -> T:
    """Return `items[name]`. `key` is the scenario key that an error reports."""
    if name not in items:
        raise SettingError(f"there is no {name!r}", parameter=key, hint=suggest_name(name, items))
    return items[name]


def validate_input(name: str, value: object, annotation: type[T]) -> T:
    """Check the type of a parsed input, which may come from a damaged run file."""
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError:
        hint = "obtain a new copy of the run file"
        raise InputError(f"the stored input {name!r} is damaged", hint=hint) from None


def _dump_values(scenario: Scenario) -> dict[str, Any]:
    # `model_dump` would redact the API key in a server's URL, which a live run needs.
    llm = dict(scenario.llm)
    # Omitting the default `kind` lets an override of `edges` imply another.
    network = scenario.network.model_dump(exclude_unset=True)
    return scenario.model_dump() | {"llm": llm, "network": network}


def _add_personas(scenario: Scenario, personas: Mapping[str, int], directory: Path) -> Scenario:
    values = _dump_values(scenario)
    groups = values["agents"] = list(values["agents"])
    for persona, count in personas.items():
        if Path(persona).is_file():
            persona = os.path.relpath(persona, directory)
        matches = [group for group in groups if group.get("persona") == persona]
        if len(matches) > 1:
            hint = Message("use ", Option("set", {"agents.GROUP.count": count}))
            raise InputError(f"several groups have the persona {persona!r}", hint=hint)
        if matches:
            matches[0]["count"] = count
        else:
            groups.append({"persona": persona, "count": count})
    return validate_settings(Scenario, values)
