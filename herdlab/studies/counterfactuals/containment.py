"""The `containment` study: where should a regulator act at the alarm, on a fixed budget?"""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import networkx as nx
import numpy as np

from herdlab.agents.input_store import InputStore
from herdlab.core.array_types import FloatArray, IntArray
from herdlab.core.confidence_intervals import Estimate, estimate_mean, estimate_rate
from herdlab.core.rng import derive_seed
from herdlab.core.validation import validate_settings
from herdlab.detect.context import InputContext
from herdlab.detect.imitation.detector import ImitationDetector
from herdlab.geometry.curvatures import curvature
from herdlab.runner.executor import simulate_in_memory
from herdlab.simulation.model import SimulationModel
from herdlab.simulation.scenario import Scenario
from herdlab.simulation.scenario_loader import apply_overrides
from herdlab.studies.beds.amm import simulate_scenario
from herdlab.studies.config import StudyConfig
from herdlab.studies.result import Study, build_row
from herdlab.sweeps.paths import simulate_paths

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FULL, QUICK = 10, 1
"""The number of runs per network."""
BLOCK_COUNT, BLOCK_SIZE = 4, 12
RAMP_START, RAMP_END, STEP_COUNT = 200, 400, 480
COUPLINGS = np.linspace(0.4, 1.8, 9)
"""From the initial value to that at `RAMP_END`, in equal increments."""
INFLUENCE_WINDOW = 200
BUDGETS = {"silence": 6, "cut": 18}
"""The numbers of traders and of links: each about an eighth of the total."""
NETWORKS: dict[str, dict[str, Any]] = {
    "blocks": {"kind": "blocks", "within": 0.48, "between": 0.02},
    "small-world": {"kind": "small-world", "neighbours": 6, "rewiring": 0.1},
    "scale-free": {"kind": "scale-free", "neighbours": 6},
}
CRITERIA = ("random", "curvature", "betweenness", "degree", "influence")
MEASURES = ("herd size", "drawdown")
NO_ACTION = ("none", "")

Results = dict[tuple[str, str], FloatArray]
"""The values of `MEASURES`, by action and criterion."""


class Case(NamedTuple):
    network: str
    seed: int


def build_scenario(case: Case) -> Scenario:
    group = {"archetype": "herder", "count": BLOCK_SIZE, "coupling": COUPLINGS[0], "size": 5.0}
    agents = [
        group | {"name": f"g{n}", "holdings": 10_000, "cash": 1e6} for n in range(BLOCK_COUNT)
    ]
    steps = np.linspace(RAMP_START, RAMP_END, len(COUPLINGS) - 1).astype(int).tolist()
    events = [
        {"at": step, "set": {f"agents.g{n}.coupling": coupling for n in range(BLOCK_COUNT)}}
        for step, coupling in zip(steps, COUPLINGS[1:], strict=True)
    ]
    values = {"steps": STEP_COUNT, "seed": case.seed, "network": NETWORKS[case.network]}
    return validate_settings(Scenario, values | {"agents": agents, "events": events})


def compute_scores(
    links: IntArray, sides: IntArray, rng: np.random.Generator
) -> dict[tuple[str, str], FloatArray]:
    """Score each trader (for `silence`) and each link (for `cut`). The highest are acted on.

    Args:
        links: The undirected network, shape (link_count, 2).
        sides: The actions before the alarm, shape (step_count, trader_count).
    """
    trader_count, pairs = sides.shape[1], [*map(tuple, links.tolist())]
    graph = nx.empty_graph(trader_count)
    graph.add_edges_from(pairs)

    def sum_at_traders(values: FloatArray) -> FloatArray:
        return np.bincount(links.ravel(), values.ravel(), trader_count).astype(float)

    def order_by_link(value_by_edge: Mapping[Any, float]) -> FloatArray:
        return np.array([value_by_edge.get((u, v), value_by_edge.get((v, u))) for u, v in pairs])

    result = curvature(graph, threads=1).to_networkx()
    negativity = -order_by_link(nx.get_edge_attributes(result, "curvature"))
    degrees = sum_at_traders(np.ones(links.shape))
    # Entry (i, j): the correlation of i's side with j's in the next step.
    lagged = np.corrcoef(sides[:-1].T, sides[1:].T)[:trader_count, trader_count:]
    influences = np.stack([lagged[links[:, 0], links[:, 1]], lagged[links[:, 1], links[:, 0]]], 1)
    return {
        ("silence", "random"): rng.random(trader_count),
        ("silence", "curvature"): sum_at_traders(np.repeat(negativity, 2)),
        ("silence", "betweenness"): np.array([*nx.betweenness_centrality(graph).values()]),
        ("silence", "degree"): degrees,
        ("silence", "influence"): sum_at_traders(influences),
        ("cut", "random"): rng.random(len(links)),
        ("cut", "curvature"): negativity,
        ("cut", "betweenness"): order_by_link(nx.edge_betweenness_centrality(graph)),
        ("cut", "degree"): degrees[links].prod(axis=1),
        ("cut", "influence"): influences.sum(axis=1),
    }


def _run_case(case: Case) -> Results | None:
    """Return None if there is no alarm."""
    scenario = build_scenario(case)
    context = SimulationModel(scenario, InputStore(Path())).context
    assert context.adjacency is not None
    names, watched = np.array(context.trader_names), np.argwhere(context.adjacency.toarray())
    actions, detector = simulate_scenario(scenario).actions, ImitationDetector()
    detector.attach(InputContext(context.trader_names, context.asset_names, watched))
    if (alarm := next(detector.iter_alarms(actions[: STEP_COUNT - 1]), None)) is None:
        return None
    at, links = alarm.step + 1, watched[watched[:, 0] < watched[:, 1]]
    sides = actions.side[max(0, at - INFLUENCE_WINDOW) : at, 0].astype(np.int64)
    rng = np.random.default_rng(derive_seed(case.seed, "containment"))
    results = {NO_ACTION: _measure_herd(scenario, at)}
    scores_by_key = compute_scores(links, sides, rng)
    for action, criterion in product(BUDGETS, CRITERIA):
        scores = scores_by_key[action, criterion]
        # Ties are broken at random.
        selected = np.lexsort([rng.random(len(scores)), -scores.round(9)])[: BUDGETS[action]]
        targets = names[selected if action == "silence" else links[selected]].tolist()
        events = [*scenario.events, {"at": at, action: targets}]
        results[action, criterion] = _measure_herd(
            apply_overrides(scenario, {"events": events}), at
        )
    return results


def _measure_herd(scenario: Scenario, first_step: int) -> FloatArray:
    """Return the mean order parameter and the drawdown from `first_step` on."""
    with simulate_in_memory(scenario) as model:
        paths = simulate_paths(model, scenario.steps)
    # A herd is as likely to buy as to sell, so its mirror image is a second sample.
    prices = paths.price[first_step - 1 :] ** np.array([[1], [-1]])
    drawdown = 1 - (prices / np.maximum.accumulate(prices, axis=1)).min(axis=1).mean()
    return np.array([paths.compute_mean_order(first_step), drawdown])


def run_study(config: StudyConfig) -> Study:
    run_count = QUICK if config.quick else FULL
    seeds = range(10_000 * config.seed, 10_000 * config.seed + run_count)
    cases = [Case(network, seed) for seed in seeds for network in NETWORKS]
    results = config.run_jobs(_run_case, {case: case for case in cases})

    rows, changes = [], {}
    for network in NETWORKS:
        runs = [run for seed in seeds if (run := results[Case(network, seed)])]
        alarms = [results[Case(network, seed)] is not None for seed in seeds]
        rows.append(build_row(f"{network}: runs with an alarm", estimate_rate(alarms)))
        for index, measure in enumerate(MEASURES):
            baseline = estimate_mean([run[NO_ACTION][index] for run in runs])
            rows.append(build_row(f"{network}, no action: {measure}", baseline))
            for action, criterion in product(BUDGETS, CRITERIA):
                key, label = (action, criterion), f"{network}, {action} by {criterion}"
                change = estimate_mean([(run[key] - run[NO_ACTION])[index] for run in runs])
                changes[network, measure, action, criterion] = change
                rows.append(build_row(f"{label}: change in {measure}", change))
        for action, other in product(BUDGETS, [c for c in CRITERIA if c != "curvature"]):
            gaps = [(run[action, "curvature"] - run[action, other])[0] for run in runs]
            name = f"{network}, {action}: herd size by curvature minus by {other}"
            rows.append(build_row(name, estimate_mean(gaps)))
    notes = [
        f"{BLOCK_COUNT * BLOCK_SIZE} herders grow more coupled from step {RAMP_START} to "
        f"{RAMP_END}. At the first alarm, {BUDGETS['silence']} traders are silenced or "
        f"{BUDGETS['cut']} links are cut. Each network has {run_count} runs.",
        f"Herd size is the mean order parameter from the alarm to step {STEP_COUNT}. A change is "
        "paired with the same run without action, and a negative one is containment. The "
        "drawdown is the mean over the price and its reciprocal, as a herd may take either side.",
        "Curvature, betweenness and degree are those of the true network. Influence is the lagged "
        f"correlation along each link over the {INFLUENCE_WINDOW} steps before the alarm.",
    ]
    title = "Where to act against a herd"
    return Study(title, rows, notes, lambda figure: _draw_figure(figure, changes))


def _draw_figure(
    figure: "Figure", changes: Mapping[tuple[str, str, str, str], Estimate | None]
) -> None:
    figure.set_size_inches(13, 7)
    panels = figure.subplots(len(MEASURES), len(NETWORKS), sharey="row").ravel()
    for axes, (measure, network) in zip(panels, product(MEASURES, NETWORKS), strict=True):
        for offset, action in zip((-0.12, 0.12), BUDGETS, strict=True):
            estimates = [changes[network, measure, action, criterion] for criterion in CRITERIA]
            mean, low, high = np.array([each or [None] * 3 for each in estimates], float).T
            positions, errors = np.arange(len(CRITERIA)) + offset, [mean - low, high - mean]
            axes.errorbar(positions, mean, errors, fmt="o", capsize=3, label=action)
        axes.axhline(0, color="grey", linewidth=1)
        axes.set_xticks(range(len(CRITERIA)), CRITERIA)
        axes.set(title=network, ylabel=f"change in {measure}")
    panels[0].legend()
