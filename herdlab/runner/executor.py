"""Executes a scenario without writing a file: in memory, or as the replay of a run file."""

import gc
from collections.abc import Container, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from herdlab.agents.input_store import InputStore
from herdlab.core.errors import InputError, error_context
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Message, Option
from herdlab.core.progress import Progress
from herdlab.core.validation import validate_settings
from herdlab.llm.session import LlmSession
from herdlab.runner.divergence import check_step
from herdlab.runner.order_replay import replay_orders
from herdlab.runner.result import Run
from herdlab.simulation.model import BEHAVIOUR_VERSION, SimulationModel
from herdlab.simulation.scenario import Scenario
from herdlab.simulation.scenario_loader import list_required_plugins
from herdlab.storage.reader import RunReader
from herdlab.storage.writer import RunWriter


class _RejectingSession(LlmSession):
    async def ask(self, *_: Any, **__: Any) -> Any:
        hint = "test this archetype with `run`, then `replay`"
        raise InputError("no model is available in this simulation", hint=hint)


@contextmanager
def simulate_in_memory(
    scenario: Scenario, *, inputs: InputStore | None = None, session: LlmSession | None = None
) -> Iterator[SimulationModel]:
    """Provide a model in its initial state, to be executed with `model.iter_steps()`.

    Args:
        inputs: Serves the files that `scenario` names. Defaults to the current directory.
        session: Answers the traders' LLM calls, which otherwise fail. The caller closes it.
    """
    model = SimulationModel(scenario, inputs or InputStore(Path()))
    names = model.context.trader_names
    model.attach_session(session or _RejectingSession(scenario.llm, seed=0, traders=names))
    with reduce_gc_frequency():
        yield model


def open_session(model: SimulationModel, **options: Any) -> closing[LlmSession]:
    """Create an `LlmSession` with `options`, and attach it to `model`."""
    scenario, names = model.scenario, model.context.trader_names
    session = LlmSession(scenario.llm, seed=scenario.seed, traders=names, **options)
    model.attach_session(session)
    return closing(session)


@contextmanager
def reduce_gc_frequency() -> Iterator[None]:
    """Stop the garbage collector from scanning a step's rows, which the next step frees anyway."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(youngest and max(youngest, 100_000), *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


def replay_run(path: str | PathLike[str], from_orders: bool, progress: Progress) -> Run:
    with RunReader(path) as reader:
        step_count = reader.step_count
        reason = None if from_orders else find_replay_incompatibility(reader)
        if from_orders or reason:
            for rows in replay_orders(reader):
                progress("Replaying", rows.step + 1, step_count)
            return Run.from_reader(reader, level="orders", level_reason=reason)
        model = rebuild_model(reader, read_scenario(reader))
        with open_session(model, recorded=reader, committed_steps=step_count):
            replay_steps(model, reader, step_count, progress)
        return Run.from_reader(reader, level="full")


def replay_steps(
    model: SimulationModel,
    reader: RunReader,
    step_count: int,
    progress: Progress,
    copy_to: RunWriter | None = None,
) -> None:
    """Execute the first `step_count` steps, and compare each with the run file."""
    with reduce_gc_frequency():
        for stored_rows in islice(reader.iter_steps(), step_count):
            if not model.running:
                raise reader.build_damage_error("it has more steps than its scenario")
            model.step()
            check_step(stored_rows, model.rows, reader)
            if copy_to:
                copy_to.append_step(model.rows)
            progress("Replaying", stored_rows.step + 1, step_count)


def find_replay_incompatibility(reader: RunReader) -> str | None:
    """Return the reason that this installation cannot execute the run's traders, if any."""
    if (version := reader.read_metadata("behaviour_version")) != BEHAVIOUR_VERSION:
        return (
            f"the run has behaviour version {to_single_line(version, 20)} and this herdlab has "
            f"{BEHAVIOUR_VERSION}; install the release that created the run"
        )
    for registry, name in list_required_plugins(read_scenario(reader)):
        if name not in registry.list_names():
            cause = f"the {registry.kind} {to_single_line(name, 60)!r} is not installed"
            return Message(cause, "; install it, or pass its file with ", Option("plugins"))
    return None


def read_scenario(reader: RunReader) -> Scenario:
    values = reader.read_metadata("scenario")
    with error_context(f"{reader.path}: the stored scenario"):
        return validate_settings(Scenario, values)


def rebuild_model(
    reader: RunReader, scenario: Scenario, allowed_names: Container[str] = ()
) -> SimulationModel:
    """Build the model from a run file's inputs. Only `allowed_names` are read from disk."""
    inputs = InputStore(Path(), reader.inputs, allowed_names=allowed_names)
    with error_context(reader.path):
        return SimulationModel(scenario, inputs)
