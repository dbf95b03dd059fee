"""The `learned-traders` study: train each archetype, evaluate it, then run it in a shared pool."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from herdlab.core.confidence_intervals import Estimate
from herdlab.core.errors import InputError
from herdlab.learn.traders.prices import read_prices, simulate_prices
from herdlab.learn.traders.recipe import ALGORITHMS, ARCHETYPES, Archetype, Recipe
from herdlab.learn.traders.task import Task
from herdlab.report.style import COLOR_CYCLE
from herdlab.studies.config import StudyConfig
from herdlab.studies.learned_traders import price_taker, shared_pool
from herdlab.studies.learned_traders.price_taker import PolicyComparison, PolicyKind, TrainedPolicy
from herdlab.studies.learned_traders.shared_pool import PoolJob, PoolMetrics, estimate_difference
from herdlab.studies.result import Row, Study, build_row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class StudySize(NamedTuple):
    seed_count: int
    round_count: int
    step_count: int
    impacts: tuple[float, ...]


FULL = StudySize(seed_count=10, round_count=200, step_count=3_600, impacts=(0.3, 1.0))
QUICK = StudySize(seed_count=3, round_count=25, step_count=480, impacts=(1.0,))
MIN_BAR_COUNT = 700
"""With fewer bars, a bootstrap block of held-out bars is too short to contain an episode."""

POPULATIONS: dict[str, Sequence[Archetype]] = {name: (name,) for name in ARCHETYPES}
POPULATIONS["all three"] = ARCHETYPES
POOL_METRICS = ("sign_agreement", "variance_ratio", "volatility", "mean_stress_run")


class PoolRuns(NamedTuple):
    """One run per seed. `by_setting` is keyed by algorithm, population and impact."""

    control: Sequence[PoolMetrics]
    by_setting: Mapping[tuple[str, str, float], Sequence[shared_pool.PoolResult]]
    max_impact: float

    def get_live_metrics(self, algorithm: str, population: str) -> list[PoolMetrics]:
        return [run.live for run in self.by_setting[algorithm, population, self.max_impact]]


def run_study(config: StudyConfig) -> Study:
    size = QUICK if config.quick else FULL
    if config.files:
        prices = read_prices(config.files, config.read_options, config.progress)
    else:
        prices = simulate_prices(config.seed)
    if len(prices.closes) < MIN_BAR_COUNT:
        message, hint = f"the study needs {MIN_BAR_COUNT} bars or more", "use a longer period"
        raise InputError(message, value=len(prices.closes), hint=hint, context=prices.source)
    seeds = range(config.seed * 1_000, config.seed * 1_000 + size.seed_count)
    kinds, tasks = list(product(ALGORITHMS, ARCHETYPES)), {}
    for (algorithm, archetype), seed in product(kinds, seeds):
        recipe = Recipe(
            archetype=archetype, algorithm=algorithm, seed=seed, rounds=size.round_count
        )
        tasks[algorithm, archetype, seed] = Task(prices, recipe)
    results = config.run_jobs(price_taker.train_and_evaluate, tasks, "Training")
    trained = {kind: [results[*kind, seed] for seed in seeds] for kind in kinds}
    task_by_archetype = {task.recipe.archetype: task for task in tasks.values()}
    comparison = PolicyComparison(task_by_archetype, trained, config.seed)
    pools = _simulate_pools(config, size, seeds, trained)

    task = task_by_archetype["rational"]
    notes = [
        f"{prices.source}: {size.seed_count} seeds, trained on {len(task.training):,} bars and "
        f"evaluated on the next {len(task.held_out):,}. Stress is a loss of over "
        f"{task.stress:.2%} in a bar. Intervals resample seeds and blocks of time.",
        *prices.notes,
        *(["At this size the policies are only partly trained."] if config.quick else []),
        *comparison.format_verdicts(),
        f"Pool: each seed's policies trade for {size.step_count:,} steps. `pool 1` means that a "
        "half step moves the price by one standard deviation of the news. The control has the same "
        "news and no learned trader; the blind control also has their flow, shifted in time.",
        _format_feedback_counts(pools),
    ]
    rows = [*comparison.iter_rows(), *_iter_pool_rows(pools)]
    title = "Learned traders, alone and in one pool"
    return Study(title, rows, notes, partial(_draw_figure, comparison=comparison, pools=pools))


def _simulate_pools(
    config: StudyConfig,
    size: StudySize,
    seeds: range,
    trained: Mapping[PolicyKind, Sequence[TrainedPolicy]],
) -> PoolRuns:
    control_key = ("", "", 0.0)
    jobs = {(control_key, seed): PoolJob({}, 0.0, seed, size.step_count) for seed in seeds}
    for impact, algorithm, population in product(size.impacts, ALGORITHMS, POPULATIONS):
        key = (algorithm, population, impact)
        for n, seed in enumerate(seeds):
            policies = {str(a): trained[algorithm, a][n].policy for a in POPULATIONS[population]}
            jobs[key, seed] = PoolJob(policies, impact, seed, size.step_count)
    results = config.run_jobs(shared_pool.simulate_pool, jobs)
    by_setting = {key: [results[key, seed] for seed in seeds] for key, _ in jobs}
    return PoolRuns([run.live for run in by_setting.pop(control_key)], by_setting, size.impacts[-1])


def _iter_pool_rows(pools: PoolRuns) -> Iterator[Row]:
    theory = {"sign_agreement": 0.5, "variance_ratio": 1.0, "volatility": 1.0}
    for metric in POOL_METRICS:
        name, estimate = metric.replace("_", " "), shared_pool.estimate_level(pools.control, metric)
        yield build_row(f"pool control: {name}", estimate, theory=theory.get(metric))
    for (algorithm, population, impact), runs in pools.by_setting.items():
        live, blind = zip(*runs, strict=True)
        for metric in POOL_METRICS if impact == pools.max_impact else POOL_METRICS[:1]:
            name = f"pool {impact:g}, {algorithm} {population}: {metric.replace('_', ' ')}"
            yield build_row(
                f"{name}, less control", estimate_difference(live, pools.control, metric)
            )
            if metric == "sign_agreement":
                yield build_row(f"{name}, less blind", estimate_difference(live, blind, metric))


def _format_feedback_counts(pools: PoolRuns) -> str:
    runs = {"control": pools.control}
    runs |= {f"{a} {p}": pools.get_live_metrics(a, p) for a, p in product(ALGORITHMS, POPULATIONS)}
    counts = {name: Counter(run.feedback for run in group) for name, group in runs.items()}
    summary = "; ".join(f"{name} {c['positive']}/{c['negative']}" for name, c in counts.items())
    return (
        f"Runs of {len(pools.control)} in pool {pools.max_impact:g} where `diagnose` finds "
        f"positive/negative feedback: {summary}."
    )


def _draw_figure(figure: "Figure", comparison: PolicyComparison, pools: PoolRuns) -> None:
    *metric_axes, pool_axes = figure.subplots(1, 3)
    for axes, (name, metric) in zip(metric_axes, price_taker.METRICS.items(), strict=True):
        for index, algorithm in enumerate(ALGORITHMS):
            means = (comparison.learned[algorithm, archetype] for archetype in ARCHETYPES)
            _draw_estimates(axes, index, [price_taker.estimate_metric(metric(m)) for m in means])
        reference = metric(comparison.rules["fully in"])[0]
        axes.axhline(reference, color="grey", linestyle=":", label="always fully in")
        axes.set_xticks(range(len(ARCHETYPES)), ARCHETYPES)
        axes.set(title=f"Price takers on held-out bars: {name}")
    for index, algorithm in enumerate(ALGORITHMS):
        groups = (pools.get_live_metrics(algorithm, population) for population in POPULATIONS)
        estimates = [estimate_difference(runs, pools.control, "sign_agreement") for runs in groups]
        _draw_estimates(pool_axes, index, estimates)
    pool_axes.axhline(0, color="grey", linestyle=":")
    pool_axes.set_xticks(range(len(POPULATIONS)), POPULATIONS)
    pool_axes.set(title="In the pool: sign agreement, less control")
    metric_axes[0].legend()


def _draw_estimates(axes: "Axes", index: int, estimates: Sequence[Estimate | None]) -> None:
    """Plot the estimates of `ALGORITHMS[index]`. An undefined estimate is omitted."""
    measured, low, high = np.array([estimate or (None,) * 3 for estimate in estimates], float).T
    x, color = np.arange(len(estimates)) + 0.2 * index - 0.1, COLOR_CYCLE[index]
    axes.plot(x, measured, "o", color=color, label=ALGORITHMS[index].upper())
    axes.vlines(x, low, high, color=color)
