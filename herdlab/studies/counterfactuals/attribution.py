"""The `attribution` study: how often do `explain` and the passive alarm name a planted cause?"""

import json
from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from herdlab.agents.input_store import InputStore
from herdlab.agents.prompting.cues import ACTIONS
from herdlab.analysis.pipeline import run_analysis
from herdlab.analysis.result import AnalysisResult
from herdlab.core.confidence_intervals import estimate_mean, estimate_rate
from herdlab.core.errors import HerdlabError
from herdlab.core.output_files import create_temp_directory
from herdlab.llm.authorization import Authorization
from herdlab.llm.recorder import ProbabilityCache
from herdlab.llm.request import build_request_spec
from herdlab.llm.settings import DEFAULT_MODEL
from herdlab.report.text.explanation import list_causes
from herdlab.runner.recording import resume_run
from herdlab.simulation.model import SimulationModel
from herdlab.simulation.scenario import Source
from herdlab.storage.reader import RunReader
from herdlab.studies.config import StudyConfig
from herdlab.studies.counterfactuals import planted_causes
from herdlab.studies.counterfactuals.planted_causes import CHANGE_STEP, PERSONAS, STRENGTHS
from herdlab.studies.detection import action_probabilities
from herdlab.studies.result import Study, build_row
from herdlab.sweeps import counterfactuals
from herdlab.sweeps.explanation import estimate_effects
from herdlab.sweeps.grid import Fork, Point
from herdlab.sweeps.job import Job, RunOptions, execute_fork_in_memory
from herdlab.sweeps.paths import ORDER_PARAMETER

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FULL, QUICK = (5, counterfactuals.DEFAULT_REPLICATES), (1, 3)
"""The numbers of runs per cause and of replicates per arm."""
CAUSES = {"rule-based": [*STRENGTHS], "LLM": [*PERSONAS]}
MIN_NEWS_SHARE = 0.5
"""An alarm of which news explains this share is counted as naming the reference price."""


class Case(NamedTuple):
    traders: str
    cause: Source
    seed: int
    replicate_count: int


class Outcome(NamedTuple):
    is_first: bool
    """Whether the planted source has the largest effect, and the sentence names it."""
    false_claims: list[bool]
    """For each source without an effect: whether its interval excludes zero."""
    has_alarm: bool
    passive_source: str | None
    price_move: float


def name_passive_source(analysis: AnalysisResult) -> str | None:
    """Return the source to which the analysis of a run points, if any."""
    if alarm := analysis.main_alarm:
        return "reference" if (alarm.news_share or 0) >= MIN_NEWS_SHARE else "peers"
    if analysis.verdict.state == "common driver":
        return "headlines" if analysis.verdict.cause else "reference"
    return None


def _load_probabilities() -> ProbabilityCache:
    cache, table = ProbabilityCache(), action_probabilities.load_recorded_probabilities()[1]
    request = build_request_spec(DEFAULT_MODEL, None, None, ACTIONS).text
    for case in action_probabilities.enumerate_prompts(PERSONAS.values()):
        values = table[case.digest]
        cache.store(
            (request, case.prompt.context.text, case.prompt.question), json.dumps(values), values
        )
    return cache


def _run_case(case: Case) -> Outcome:
    uses_llm, cache = case.traders == "LLM", _load_probabilities()
    scenario, minor_source = planted_causes.build_planted_market(case.cause, uses_llm, case.seed)
    with create_temp_directory() as directory:
        path = directory / "run.db"
        model = SimulationModel(scenario, InputStore(directory))
        Point.from_model({}, model).create_run_file(case.seed, path)
        run = resume_run(path, {}, Authorization(), client=None, cache=cache)
        analysis = run_analysis(run, flow=False, threads=1)
        with RunReader(run) as reader:
            parent = counterfactuals.Parent.from_reader(reader, scenario)
            fork = Fork.from_reader(reader, counterfactuals.choose_fork_step(scenario, analysis))
            closes = reader.read_closes(0)
    sources = counterfactuals.list_sources(parent, fork.at)
    arms: dict[str, counterfactuals.Arm] = {source: {"hide": source} for source in sources}
    values: dict[str, list[float | None]] = {}
    for point, seed in product(
        counterfactuals.build_arm_grid(parent, fork, arms).values(), range(case.replicate_count)
    ):
        result = execute_fork_in_memory(Job(point, seed + 1, RunOptions(), probabilities=cache))
        if result is None:
            raise HerdlabError("the probabilities were recorded for other prompts")
        values.setdefault(point.values["arm"], []).append(result.measures[ORDER_PARAMETER])
    effects = estimate_effects(pd.DataFrame(values, dtype=float))
    null_effects = effects[~effects["source"].isin([case.cause, minor_source])]
    return Outcome(
        list_causes(effects, ORDER_PARAMETER)[:1] == [effects["source"][0]] == [case.cause],
        ((null_effects["low"] > 0) | (null_effects["high"] < 0)).tolist(),
        analysis.alarm is not None,
        name_passive_source(analysis),
        abs(float(np.log(closes[-1] / closes[CHANGE_STEP]))),
    )


def run_study(config: StudyConfig) -> Study:
    run_count, replicate_count = QUICK if config.quick else FULL
    markets = [(traders, cause) for traders, causes in CAUSES.items() for cause in causes]
    cases = [
        Case(*market, 10_000 * config.seed + 100 * index + number, replicate_count)
        for number in range(run_count)
        for index, market in enumerate(markets)
    ]
    outcomes = config.run_jobs(_run_case, {case: case for case in cases})

    rows, rates = [], {}
    for traders, causes in CAUSES.items():
        for label, selection in [("all causes", causes), *((cause, [cause]) for cause in causes)]:
            group = {
                c: o for c, o in outcomes.items() if c.traders == traders and c.cause in selection
            }
            estimates = {
                "explain names it": estimate_rate([o.is_first for o in group.values()]),
                "the analysis names it": estimate_rate(
                    [outcome.passive_source == case.cause for case, outcome in group.items()]
                ),
            }
            rates[traders, label] = [estimate.measured for estimate in estimates.values()]
            rows += [build_row(f"{traders}, {label}: {k}", value) for k, value in estimates.items()]
            if selection is causes:
                claims = [claim for outcome in group.values() for claim in outcome.false_claims]
                name = f"{traders}: intervals that exclude 0, of {len(claims)} true zeros"
                rows.append(build_row(name, estimate_rate(claims), theory=0.05))
            else:
                alarms = estimate_rate([outcome.has_alarm for outcome in group.values()])
                move = estimate_mean([outcome.price_move for outcome in group.values()])
                rows.append(build_row(f"{traders}, {label}: alarm", alarms))
                rows.append(build_row(f"{traders}, {label}: absolute log price change", move))
    notes = [
        f"From step {CHANGE_STEP} of {planted_causes.STEP_COUNT}, {planted_causes.FOLLOWER_COUNT} "
        f"traders follow the planted source. {planted_causes.MINOR_COUNT} always follow another, "
        f"and {planted_causes.DECOY_COUNT} react to every source in a way that causes no herding.",
        "In every market the reference price starts to drift at that step, and in the rule-based "
        "ones a headline appears at every later step.",
        f"Each cause has {run_count} runs, with {replicate_count} replicates per arm. "
        f"LLM traders sample from the recorded probabilities of {DEFAULT_MODEL}.",
        "The analysis names peers by an alarm, and headlines or the reference price by a common "
        "driver or an alarm that news explains. It has no verdict for posts or past returns.",
    ]
    return Study("What caused the herd?", rows, notes, lambda figure: _draw_figure(figure, rates))


def _draw_figure(figure: "Figure", rates: Mapping[tuple[str, str], Sequence[float]]) -> None:
    panels = figure.subplots(1, len(CAUSES), sharey=True, width_ratios=[*map(len, CAUSES.values())])
    for axes, (traders, causes) in zip(panels, CAUSES.items(), strict=True):
        for index, label in enumerate(("explain", "passive analysis")):
            heights = [rates[traders, cause][index] for cause in causes]
            bars = axes.bar(np.arange(len(causes)) + 0.4 * index - 0.2, heights, 0.4, label=label)
            axes.bar_label(bars, fmt="{:.0%}")
        axes.set_xticks(range(len(causes)), causes)
        axes.set(title=f"{traders} traders", xlabel="planted cause", ylim=(0, 1.2))
    panels[0].set_ylabel("share of runs in which it is named")
    panels[0].legend(ncols=2, loc="upper left")
