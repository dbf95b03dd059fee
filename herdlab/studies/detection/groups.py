"""The `groups` study: how well does each method recover planted groups of traders?"""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from herdlab.core import confidence_intervals as ci
from herdlab.detect.groups.registry import DEFAULT_GROUP_METHOD, find_groups
from herdlab.detect.groups.trade_table import TradeTable
from herdlab.studies.beds.planted_groups import NULL_MODELS, PLANTED_MODELS, generate_tape
from herdlab.studies.config import StudyConfig
from herdlab.studies.result import Study, build_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS = (DEFAULT_GROUP_METHOD, "validated-network", "principal-component", "hierarchical")
_Groups = Sequence[Sequence[int]]


class Recovery(NamedTuple):
    pair_f1: float
    member_count: int
    false_member_count: int
    """The named traders who are in no true group."""


def score_groups(groups: _Groups, true_groups: _Groups) -> Recovery:
    """Score by the F1 of the pairs that share a group, which is 1 if neither side has any."""
    pairs, true_pairs = (
        {pair for group in each for pair in combinations(sorted(group), 2)}
        for each in (groups, true_groups)
    )
    total, members = len(pairs) + len(true_pairs), set().union(*groups)
    pair_f1 = 2 * len(pairs & true_pairs) / total if total else 1.0
    return Recovery(pair_f1, len(members), len(members.difference(*true_groups)))


def _run_job(job: tuple[str, int]) -> dict[str, Recovery]:
    tape = generate_tape(*job)
    table = TradeTable(tape.step, tape.asset, tape.trader, tape.side)
    return {method: score_groups(find_groups(table, method), tape.groups) for method in METHODS}


def run_study(config: StudyConfig) -> Study:
    seeds = range(10_000 * config.seed, 10_000 * config.seed + (2 if config.quick else 100))
    jobs = [(model, seed) for model in PLANTED_MODELS | NULL_MODELS for seed in seeds]
    results = config.run_jobs(_run_job, {job: job for job in jobs})
    scores = {
        (model, method): [results[model, seed][method].pair_f1 for seed in seeds]
        for model in PLANTED_MODELS
        for method in METHODS
    }
    rows = [
        build_row(f"{model}: F1 of {method}", ci.estimate_mean(values))
        for (model, method), values in scores.items()
    ]
    for model in PLANTED_MODELS:
        recoveries = [results[model, seed][DEFAULT_GROUP_METHOD] for seed in seeds]
        shares = [each.false_member_count / max(each.member_count, 1) for each in recoveries]
        name = f"{model}: share of false members of {DEFAULT_GROUP_METHOD}"
        rows.append(build_row(name, ci.estimate_mean(shares)))
    for model in NULL_MODELS:
        for method in METHODS:
            rate = ci.estimate_rate([results[model, seed][method].member_count for seed in seeds])
            rows.append(build_row(f"null, {model}: tapes with a group by {method}", rate))
    notes = [
        f"{len(seeds)} tapes per model. F1 is that of the pairs of traders who share a group.",
        "principal-component and hierarchical test nothing, so they nearly always return a group.",
    ]
    return Study("Recovery of planted groups", rows, notes, lambda f: _draw_figure(f, scores))


def _draw_figure(figure: "Figure", scores: dict[tuple[str, str], list[float]]) -> None:
    axes = figure.subplots()
    for method in METHODS:
        means = [np.mean(scores[model, method]) for model in PLANTED_MODELS]
        axes.plot(means, list(PLANTED_MODELS), "o", label=method)
    axes.set(xlabel="mean F1 of pairs", xlim=(-0.02, 1.02))
    axes.invert_yaxis()
    figure.legend(loc="outside right upper")
