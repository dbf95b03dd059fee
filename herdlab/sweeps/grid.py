"""The points of a sweep. Each contains everything that a remote worker needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Self

from herdlab.agents.input_store import InputStore
from herdlab.agents.trader import Trader, archetypes
from herdlab.core.errors import HerdlabError, InputError, SettingError, error_context
from herdlab.core.messages import Message, Option
from herdlab.core.output_files import replace_on_success
from herdlab.core.plugin_files import PluginFile, get_plugin_file
from herdlab.core.validation import to_builtin_types
from herdlab.runner.preflight import list_async_archetypes
from herdlab.runner.recording import create_run_file
from herdlab.simulation.market_rule import MarketRule, market_rules
from herdlab.simulation.model import SimulationModel
from herdlab.simulation.scenario import Scenario
from herdlab.simulation.scenario_loader import LoadedScenario, apply_overrides
from herdlab.storage.analysis_queries import read_step_digest
from herdlab.storage.reader import RunReader
from herdlab.storage.transcript import copy_transcript
from herdlab.storage.writer import RunWriter
from herdlab.sweeps.fingerprint import compute_fingerprint

MAX_POINTS = 100_000
MAX_RUNS = 10_000_000


class Fork(NamedTuple):
    """The run from which a point branches."""

    path: Path
    """Its file. Only the process that plans the sweep reads it."""
    digest: str
    at: int
    digest_at_fork: str
    """Its digest after the first `at` steps."""

    @classmethod
    def from_reader(cls, reader: RunReader, at: int) -> Self:
        return cls(
            reader.path.absolute(), reader.digest, at, read_step_digest(reader, at - 1) or ""
        )

    def check_digest(self, digest: str) -> None:
        """The steps can differ if traders see how many remain, and the fork changes that number."""
        if digest != self.digest_at_fork:
            hint = Message("fork with ", Option("at", 0))
            raise HerdlabError(f"its first {self.at:,} steps differ from the run's", hint=hint)


@dataclass(frozen=True)
class Point:
    """One combination of the varied values."""

    values: dict[str, Any]
    scenario: Scenario
    inputs: dict[str, str]
    plugins: tuple[PluginFile, ...]
    classes: tuple[type[Trader | MarketRule], ...]
    """Archetypes and rules outside plugin files. Those of a script are serialized by value."""
    llm_trader_count: int
    fork: Fork | None = None
    """If set, a seed replaces only the random numbers from the fork on."""

    @classmethod
    def from_model(
        cls, values: dict[str, Any], model: SimulationModel, fork: Fork | None = None
    ) -> Self:
        classes = model.list_plugin_classes()
        plugins = {file.path: file for c in classes if (file := get_plugin_file(c.__module__))}
        inputs, llm_classes = model.context.inputs.contents, list_async_archetypes(model)
        return cls(
            values,
            model.scenario,
            # Each seed samples its own network, except in a fork.
            {name: text for name, text in inputs.items() if fork or name != "network"},
            tuple(plugins.values()),
            tuple(c for c in classes if not get_plugin_file(c.__module__)),
            sum(type(trader) in llm_classes for trader in model.traders),
            fork,
        )

    @property
    def uses_llm(self) -> bool:
        return self.llm_trader_count > 0

    @property
    def has_custom_code(self) -> bool:
        """Whether some class is defined where the fingerprint cannot detect a change."""
        return any(not cls.__module__.startswith("herdlab.") for cls in self.classes)

    def compute_fingerprint(self) -> str:
        extra = [self.scenario.seed, self.fork.digest, self.fork.at] if self.fork else []
        return compute_fingerprint(self.scenario, self.inputs, self.plugins, *extra)

    def register_archetypes(self) -> None:
        for plugin in self.plugins:
            plugin.load()
        for cls in self.classes:
            if issubclass(cls, Trader):
                archetypes.add(cls.archetype, cls)
            else:
                market_rules.add(cls.rule, cls)

    def build_scenario(self, seed: int) -> Scenario:
        if not self.fork:
            return apply_overrides(self.scenario, {"seed": seed})
        events = [*self.scenario.events, {"at": self.fork.at, "reseed": seed}]
        return apply_overrides(self.scenario, {"events": events})

    def build_model(self, seed: int) -> SimulationModel:
        return SimulationModel(self.build_scenario(seed), InputStore(stored=self.inputs))

    def create_run_file(self, seed: int, path: Path) -> None:
        """Write a run file without steps, which `resume_run` executes."""
        model = self.build_model(seed)
        # Renamed when complete, so that a killed process leaves no partial transcript.
        with replace_on_success(path) as temp_path, RunWriter(temp_path) as writer:
            if fork := self.fork:
                create_run_file(writer, model, forked_at=fork.at, parent_digest=fork.digest)
                if self.uses_llm and fork.at:
                    with RunReader(fork.path) as parent:
                        copy_transcript(parent, writer, fork.at)
            else:
                create_run_file(writer, model)


def build_grid(
    base: LoadedScenario, vary: Mapping[str, Sequence[Any]], seed_count: int
) -> dict[str, Point]:
    """Build and validate every point before any run starts. The keys are fingerprints."""
    for key, choices in vary.items():
        if key == "seed":
            hint = Message("set the number of seeds with ", Option("seeds"))
            raise SettingError("cannot be a varied key", parameter=key, hint=hint)
        if isinstance(choices, str) or not len(choices):
            raise SettingError("must be a non-empty list of values", parameter=key, value=choices)
    point_count = prod(map(len, vary.values()))
    if point_count > MAX_POINTS or point_count * seed_count > MAX_RUNS:
        message = f"over the limit of {MAX_POINTS:,} points or {MAX_RUNS:,} runs"
        raise InputError(message, hint="split the sweep")
    with error_context(f"the last of {seed_count:,} seeds"):
        apply_overrides(base.scenario, {"seed": base.scenario.seed + seed_count - 1})
    grid: dict[str, Point] = {}
    for combination in product(*vary.values()):
        point = _build_point(base, to_builtin_types(dict(zip(vary, combination, strict=True))))
        if (duplicate := grid.setdefault(point.compute_fingerprint(), point)) is not point:
            message = f"{duplicate.values} and {point.values} produce the same runs"
            raise InputError(message, hint="remove one")
    return grid


def _build_point(base: LoadedScenario, values: dict[str, Any]) -> Point:
    with error_context(base.label):
        scenario = apply_overrides(base.scenario, values)
        return Point.from_model(values, SimulationModel(scenario, InputStore(base.directory)))
