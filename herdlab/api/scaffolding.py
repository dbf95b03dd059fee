"""Templates for an archetype, persona, rule, scenario or signal."""

import keyword
import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from herdlab.api.catalog import list_entries
from herdlab.core.errors import InputError, suggest_name
from herdlab.core.output_files import check_output, write_atomically

KINDS = ("archetype", "persona", "rule", "scenario", "signal")
_PYTHON_KINDS = ("archetype", "rule", "signal")


def write_template(
    kind: str, name: str | None = None, *, source: str | None = None, overwrite: bool = False
) -> Path:
    """Write the file in the current directory, and return its path.

    With `source`, the file is a copy of the built-in scenario of that name.
    """
    if kind not in KINDS:
        raise InputError(f"unknown kind {kind!r}", hint=suggest_name(kind, KINDS))
    stem = (name or f"my-{kind}").removesuffix(".py").removesuffix(".toml")
    words = re.split(r"[-_ ]+|(?<=[a-z0-9])(?=[A-Z])", stem)
    identifier, class_name = "_".join(words).lower(), "".join(map(str.capitalize, words))
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,60}", identifier) or any(
        map(keyword.iskeyword, (identifier, class_name))
    ):
        hint = "use letters, digits and hyphens, such as dip-buyer"
        raise InputError("is invalid", parameter="name", value=stem, hint=hint)
    name = identifier.replace("_", "-")
    if kind != "scenario" and {name, identifier} & _list_used_names(kind):
        raise InputError(f"the {kind} {name!r} already exists", hint="choose another name")
    if kind in _PYTHON_KINDS and _is_installed_module(identifier):
        raise InputError(f"{identifier}.py would shadow a module", hint="choose another name")
    file = f"{identifier}.py" if kind in _PYTHON_KINDS else f"{name}.toml"
    template = Template((files("herdlab.api") / "templates" / f"{kind}.txt").read_text("utf-8"))
    text = template.substitute(name=name, identifier=identifier, class_name=class_name, file=file)
    if source is not None:
        text = _read_builtin_scenario(kind, source)
    with write_atomically(check_output(file, overwrite=overwrite)) as temp_path:
        temp_path.write_text(text, "utf-8")
    return Path(file)


def _read_builtin_scenario(kind: str, name: str) -> str:
    from herdlab.simulation.scenario_loader import list_builtin_scenarios

    if kind != "scenario":
        raise InputError("applies only to a scenario", parameter="source", value=name)
    if name not in (scenarios := list_builtin_scenarios()):
        hint = suggest_name(name, scenarios)
        raise InputError("is not a built-in scenario", parameter="source", value=name, hint=hint)
    return scenarios[name].read_text("utf-8")


def _is_installed_module(name: str) -> bool:
    spec = find_spec(name)
    return spec is not None and spec.origin != str(Path(f"{name}.py").absolute())


def _list_used_names(kind: str) -> set[str]:
    return {entry.name for entry in list_entries(f"{kind}s")}
