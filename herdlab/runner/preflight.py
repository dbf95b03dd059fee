"""The checks before a run's first LLM call: cost estimate, authorization and preflight calls."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import TYPE_CHECKING

from herdlab.agents.archetypes.llm import LlmTrader
from herdlab.agents.input_store import InputStore
from herdlab.agents.prompting.cues import ACTIONS
from herdlab.llm.authorization import Authorization
from herdlab.llm.dry_run import DryRunSession
from herdlab.llm.request import Prompt, RequestSpec, build_request_spec
from herdlab.llm.settings import EMBEDDED_PREFIX
from herdlab.runner.executor import simulate_in_memory
from herdlab.simulation.model import SimulationModel
from herdlab.storage.transcript import Attempt, Usage

if TYPE_CHECKING:
    from herdlab.llm.client import LlmClient
    from herdlab.llm.cost_estimate import Estimate

# After the last event that changes a trader, a dry run continues until it reaches either limit.
# The remaining steps are extrapolated from that window.
MAX_DRY_RUN_CALLS = 40_000
MAX_DRY_RUN_STEPS = 5_000


def estimate_by_dry_run(model: SimulationModel, first_step: int = 0) -> "Estimate":
    """Estimate the calls from `first_step` on, by running a copy of `model` on fake replies."""
    from herdlab.llm.cost_estimate import estimate_calls

    scenario = model.scenario
    if not list_async_archetypes(model):
        return estimate_calls((), scenario.llm)
    session = DryRunSession(scenario.llm, model.context.trader_names, first_step)
    return estimate_calls(list_dry_run_calls(model, session, first_step), scenario.llm)


def list_dry_run_calls(
    model: SimulationModel, session: DryRunSession, first_step: int
) -> list[tuple[RequestSpec, Prompt, float]]:
    """Run a copy of `model` on `session`, and list sampled calls with the number they represent."""
    scenario, inputs = model.scenario, InputStore(stored=model.context.inputs.contents)
    events = [e for e in scenario.events if any(key.startswith("agents.") for key in e.set)]
    window_start = min(max([first_step, *(e.until or e.at for e in events)]), scenario.steps)
    remaining_count, window_size = scenario.steps - window_start, 0
    max_window_size = min(remaining_count, MAX_DRY_RUN_STEPS)
    with closing(session), simulate_in_memory(scenario, inputs=inputs, session=session) as copy:
        for _ in range(window_start):
            copy.step()
        session.start_extrapolation_window()
        while window_size < max_window_size and session.request_count < MAX_DRY_RUN_CALLS:
            copy.step()
            window_size += 1
    return list(session.iter_weighted_calls(remaining_count / max(window_size, 1)))


def authorize_models(
    model: SimulationModel,
    authorization: Authorization,
    first_step: int = 0,
    usage: Usage | None = None,
    *,
    preflight: bool = True,
) -> tuple["LlmClient | None", list[Attempt]]:
    """Return a client for the LLMs that `model` is known to use, and its preflight attempts."""
    if not (specs := list(_iter_request_specs(model, first_step))):
        return None, []
    from herdlab.llm.preflight import create_authorized_client, run_preflight_calls

    client = create_authorized_client(
        specs,
        model.scenario.llm,
        authorization,
        lambda: estimate_by_dry_run(model, first_step),
        usage,
    )
    return client, run_preflight_calls(client, specs) if preflight else []


def list_async_archetypes(model: SimulationModel) -> list[type]:
    """List the archetypes whose `decide` is asynchronous, since only those can call an LLM."""
    classes = {type(trader) for trader in model.traders}
    return [c for c in classes if iscoroutinefunction(c.decide) or isasyncgenfunction(c.decide)]


def _iter_request_specs(model: SimulationModel, first_step: int) -> Iterator[RequestSpec]:
    """An LLM that this omits, such as one named in a plugin, is checked on its first call."""
    settings = model.scenario.llm
    has_custom_traders = not all(issubclass(c, LlmTrader) for c in list_async_archetypes(model))
    if has_custom_traders and not settings.model.startswith(EMBEDDED_PREFIX):
        yield build_request_spec(settings.model, settings.temperature, None, None)
    switches_by_group = defaultdict(list)
    for event in sorted(model.scenario.events, key=lambda event: event.at):
        for key, value in event.set.items():
            if key.startswith("agents.") and key.endswith(".model") and isinstance(value, str):
                switches_by_group[key.split(".")[1]].append((event.at, value))
    for trader, spec in zip(model.traders, model.trader_specs, strict=True):
        if not isinstance(trader, LlmTrader):
            continue
        names = [trader.llm_model or settings.model]
        for step, name in switches_by_group[model.context.group_names[spec.group]]:
            names = [name] if step <= first_step else [*names, name]
        temperature = settings.temperature if trader.temperature is None else trader.temperature
        for name in names:
            # An embedded model can fail only to load, so a one-token request is sufficient.
            is_choice = (
                name.startswith(EMBEDDED_PREFIX) or (trader.mode or settings.mode) == "choice"
            )
            yield build_request_spec(name, temperature, None, ACTIONS if is_choice else None)
