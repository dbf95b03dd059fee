"""The defaults with which a sweep's LLM runs were made. An upgrade must not mix in others."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from herdlab.agents.prompting.persona import BUILTIN_DIRECTORY, list_toml_names
from herdlab.core.errors import HerdlabError
from herdlab.runner.executor import read_scenario
from herdlab.simulation.scenario_loader import apply_overrides
from herdlab.storage.reader import RunReader
from herdlab.sweeps.grid import Point


@dataclass
class StoredDefaults:
    texts: dict[str, str] = field(default_factory=dict)
    """The built-in personas and templates, by name."""
    has_no_effort: bool = False
    """Whether the runs predate the default `reasoning_effort`, `auto`."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read one run file of each point in a sweep's `directory`."""
        defaults = cls()
        names = [
            *list_toml_names(BUILTIN_DIRECTORY),
            *list_toml_names(BUILTIN_DIRECTORY / "templates"),
        ]
        paths = {path.name.partition("-")[0]: path for path in directory.glob("runs/[!.]*.db")}
        for path in paths.values():
            with suppress(HerdlabError), RunReader(path) as reader:
                defaults.texts |= {
                    name: reader.inputs[name] for name in reader.inputs.keys() & names
                }
                defaults.has_no_effort |= read_scenario(reader).llm.reasoning_effort is None
        return defaults

    def apply(self, point: Point) -> Point:
        inputs = {name: self.texts.get(name, text) for name, text in point.inputs.items()}
        scenario = point.scenario
        if self.has_no_effort and scenario.llm.reasoning_effort == "auto":
            scenario = apply_overrides(scenario, {"llm.reasoning_effort": None})
        return replace(point, inputs=inputs, scenario=scenario)
