"""Labelled runs of scenarios on the simulated exchange, executed in memory."""

from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from herdlab.analysis.sources import build_logged_actions
from herdlab.detect.order_parameter import OrderParameter
from herdlab.runner.executor import simulate_in_memory
from herdlab.simulation.network import build_adjacency_matrix
from herdlab.simulation.scenario import Scenario
from herdlab.simulation.scenario_loader import load_scenario
from herdlab.storage.codes import UNIT
from herdlab.studies.beds.labeled_run import LabeledRun

if TYPE_CHECKING:
    from herdlab.llm.session import LlmSession

SCENARIOS = ("slow-herd", "two-camps", "cabal")


def simulate_builtin(name: str, seed: int, *, calm: bool = False) -> LabeledRun:
    """Simulate the built-in scenario `name`. With `calm`, its events are removed."""
    overrides: dict[str, object] = {"seed": seed, "events": []} if calm else {"seed": seed}
    return simulate_scenario(load_scenario(name, overrides).scenario)


def simulate_scenario(scenario: Scenario, session: "LlmSession | None" = None) -> LabeledRun:
    """Simulate `scenario`. The herd label is the traders of every group that an event modifies."""
    cells: list[int] = []
    closes = []
    with simulate_in_memory(scenario, session=session) as model:
        # The leading None records the prices before the first step.
        for rows in chain([None], model.iter_steps()):
            if rows is not None:
                cells += rows.cells[0]
            pool_prices = [
                engine.pool.cash / engine.pool.units for engine in model.exchange.engines
            ]
            closes.append([pool_prices, [price / UNIT for price in model.world.references]])
    # The action rows of a step are ordered by trader, then by asset.
    grid = np.array(cells).reshape(scenario.steps, len(model.traders), len(scenario.assets), -1)
    returns, news = np.diff(np.log(closes), axis=0).transpose(1, 0, 2)
    actions = build_logged_actions(0, grid.transpose(3, 0, 2, 1)[3:7], returns, news)
    modified_groups = {key.split(".")[1] for event in scenario.events for key in event.set}
    groups = [scenario.agents[spec.group].name for spec in model.trader_specs]
    herd = tuple(index for index, group in enumerate(groups) if group in modified_groups)
    change_step = min((event.at for event in scenario.events), default=None)
    adjacency = build_adjacency_matrix(scenario, model.trader_specs, model.context.inputs)
    links = None if adjacency is None else np.column_stack(adjacency.nonzero()).astype(np.int64)
    return LabeledRun(actions, OrderParameter().update(actions), change_step, herd, links)
