"""The `forecast` study: does geometry help to forecast returns in a cascade?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from herdlab.core.rng import derive_seed
from herdlab.learn.forecast.features import CASCADE_STEPS, SIGNALS, Features
from herdlab.learn.forecast.training import PRICE_STAGE, SIGNAL_STAGE, Stage
from herdlab.report.style import GREY
from herdlab.simulation.scenario_loader import load_scenario
from herdlab.studies.config import StudyConfig
from herdlab.studies.forecast import evaluation
from herdlab.studies.forecast.datasets import STEP_COUNT, sample_scenario, simulate_features
from herdlab.studies.forecast.evaluation import CONTROLS, HEADS, EvaluationJob, EvaluationResult
from herdlab.studies.forecast.paired_tests import Score
from herdlab.studies.result import Row, Study, build_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_CASCADE_STEPS = 50
SIGNIFICANCE_LEVEL = 0.05

GapKey = tuple[int, str]
"""A training size, and the label of a forecaster that is compared with geometry."""


@dataclass(frozen=True)
class Design:
    training_sizes: tuple[int, ...] = (100, 250, 500)
    validation_run_count: int = 20
    test_run_count: int = 100
    seed_count: int = 5
    heads: tuple[str, ...] = tuple(HEADS)
    stages: tuple[Stage, Stage] = (PRICE_STAGE, SIGNAL_STAGE)
    scenarios: tuple[str, ...] = ("slow-herd", "two-camps", "flash-crash", "calm", "cabal")
    scenario_run_count: int = 5


QUICK = Design(
    training_sizes=(4, 8),
    validation_run_count=2,
    test_run_count=8,
    seed_count=2,
    heads=(*CONTROLS, "LSV", "return autocorrelation"),
    stages=(replace(PRICE_STAGE, update_count=150), replace(SIGNAL_STAGE, update_count=25)),
    scenarios=("flash-crash",),
    scenario_run_count=2,
)


def run_study(config: StudyConfig) -> Study:
    design = QUICK if config.quick else Design()
    sizes, replicates = design.training_sizes, range(design.seed_count)
    runs, max_size = _build_datasets(config, design), sizes[-1]
    test_runs = [run for run in runs["test"] if len(run.cascade_steps) >= MIN_CASCADE_STEPS]
    jobs = {
        (size, n): EvaluationJob(
            runs["training"],
            size,
            runs["validation"],
            test_runs,
            {name: runs[name] for name in design.scenarios if size == max_size},
            design.heads,
            design.stages,
            derive_seed(config.seed, "forecast", n) % 10**12,
        )
        for size in sizes
        for n in replicates
    }
    results = config.run_jobs(evaluation.evaluate_forecasters, jobs, "Training")
    by_size = {size: [results[size, n] for n in replicates] for size in sizes}
    scores = {size: _compute_relative_scores(by_size[size]) for size in sizes}
    gaps = {
        (size, label): score - scores[size]["geometry"]
        for size in sizes
        for label, score in scores[size].items()
        if label != "geometry"
    }
    p_values = _compute_holm_p_values(gaps)

    rows = [*_iter_scenario_rows(by_size[max_size])]
    for size in sizes:
        for label, score in scores[size].items():
            name = f"{size} runs: {label}"
            rows.append(build_row(f"{name}: MAE over zero's", score.estimate))
            if label != "geometry":
                rows.append(build_row(f"{name}: less geometry's", gaps[size, label].estimate))
                rows.append(Row(f"{name}: Holm's p", p_values[size, label]))
    for label in (*CONTROLS, "AR", "ridge", "zero"):
        errors = 10_000 * np.array([result.cascade_errors[label] for result in by_size[max_size]])
        name = f"{max_size} runs: {label}: MAE, basis points"
        rows.append(build_row(name, Score.from_errors(errors).estimate))

    counts = Counter(label for result in results.values() for label in result.conditioned_heads)
    notes = [
        f"Training, {design.validation_run_count} validation and {design.test_run_count} test runs "
        f"of {STEP_COUNT} steps, each in a different market. {len(test_runs)} test runs had a "
        f"cascade, whose first {CASCADE_STEPS} steps are scored. The built-in scenarios are scored "
        "on all steps.",
        "Values are interquartile means over runs. Intervals and paired tests cover the test runs "
        f"and {design.seed_count} training seeds; p is corrected for {len(gaps)} comparisons.",
        f"A head drops signals that do not help on the validation runs. Of {len(results)} heads, "
        f"{counts['geometry']} kept geometry and {counts['shuffled geometry']} shuffled geometry.",
        *(_format_verdict(size, gaps, p_values) for size in sizes),
    ]
    head = max(by_size[max_size], key=lambda result: "geometry" in result.conditioned_heads).head
    title = "Forecasting a cascade's returns"
    return Study(title, rows, notes, lambda figure: _draw_figure(figure, scores), head)


def _build_datasets(config: StudyConfig, design: Design) -> dict[str, list[Features]]:
    """Return the runs of each split and each built-in scenario."""
    counts = (design.training_sizes[-1], design.validation_run_count, design.test_run_count)
    jobs = {
        (split, n): (sample_scenario(config.seed, split, n), SIGNALS)
        for split, count in zip(("training", "validation", "test"), counts, strict=True)
        for n in range(count)
    }
    for name in design.scenarios:
        for n in range(design.scenario_run_count):
            scenario = load_scenario(name, {"seed": 10_000 * config.seed + n}).scenario
            jobs[name, n] = scenario, evaluation.GEOMETRY_SIGNALS
    runs: dict[str, list[Features]] = {}
    for (name, _), run in config.run_jobs(simulate_features, jobs, "Building features").items():
        runs.setdefault(name, []).append(run)
    return runs


def _compute_relative_scores(results: Sequence[EvaluationResult]) -> dict[str, Score]:
    """Divide each run's error by the zero forecast's, so that volatile markets do not dominate."""
    zero_errors = results[0].cascade_errors["zero"]
    return {
        label: Score.from_errors(np.array([r.cascade_errors[label] for r in results]) / zero_errors)
        for label in results[0].cascade_errors
    }


def _compute_holm_p_values(gaps: dict[GapKey, Score]) -> dict[GapKey, float]:
    from statsmodels.stats.multitest import multipletests

    p_values = multipletests([gap.p_value for gap in gaps.values()], method="holm")[1]
    return dict(zip(gaps, p_values.tolist(), strict=True))


def _iter_scenario_rows(results: Sequence[EvaluationResult]) -> Iterator[Row]:
    for scenario, label in results[0].scenario_errors:
        score = Score.from_errors(np.array([r.scenario_errors[scenario, label] for r in results]))
        yield build_row(f"{scenario}: {label}: MAE over zero's", score.estimate)


def _format_verdict(size: int, gaps: dict[GapKey, Score], p_values: dict[GapKey, float]) -> str:
    labels = [label for (n, label), p in p_values.items() if n == size and p < SIGNIFICANCE_LEVEL]
    worse = ", ".join(label for label in labels if gaps[size, label].value > 0) or "none"
    better = ", ".join(label for label in labels if gaps[size, label].value < 0) or "none"
    return f"At {size} runs and the 5% level, geometry beats: {worse}. It loses to: {better}."


def _draw_figure(figure: "Figure", scores: dict[int, dict[str, Score]]) -> None:
    figure.set_figheight(6)
    error_axes, gap_axes = figure.subplots(1, 2)
    sizes = np.array(list(scores))
    for index, label in enumerate(("geometry", "nothing", "shuffled geometry", "AR", "ridge")):
        values, _, high = np.array([by_label[label].estimate for by_label in scores.values()]).T
        x = sizes * (1 + 0.02 * (index - 2))
        error_axes.errorbar(x, values, high - values, fmt="o-", ms=4, lw=1, label=label)
    error_axes.axhline(1, color=GREY, lw=0.8, label="zero")
    error_axes.set(title="Error in cascades", xscale="log", xlabel="training runs")
    error_axes.set_ylabel("MAE over the zero forecast's (interquartile mean)")
    error_axes.set_xticks(sizes, map(str, sizes))
    error_axes.minorticks_off()
    error_axes.legend(ncols=3, loc="upper center", bbox_to_anchor=(0.5, 0.95))

    labels = [label for label in scores[sizes[-1]] if label in HEADS and label != "geometry"]
    labels.sort(key=lambda label: -scores[sizes[-1]][label].value)
    for index, (size, by_label) in enumerate(scores.items()):
        gaps, _, high = np.array([(by_label[k] - by_label["geometry"]).estimate for k in labels]).T
        y = np.arange(len(labels)) + 0.25 * ((len(scores) - 1) / 2 - index)
        gap_axes.errorbar(gaps, y, xerr=high - gaps, fmt="o", ms=3, lw=0.8, label=f"{size} runs")
    gap_axes.axvline(0, color=GREY, lw=0.8)
    gap_axes.set_yticks(range(len(labels)), labels)
    for tick in gap_axes.get_yticklabels():
        tick.set_fontweight("bold" if tick.get_text() in CONTROLS else "normal")
    gap_axes.set_title("The same head with other conditioning signals")
    gap_axes.set_xlabel("error minus geometry's, with 95% intervals; negative is better")
    gap_axes.legend(loc="lower left")
