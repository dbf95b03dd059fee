"""The `tipping` study: riding the herd is profitable only above a threshold of riding capital."""

from typing import TYPE_CHECKING

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.core.confidence_intervals import estimate_logit_mean, estimate_time_average
from herdlab.report.style import COLOR_CYCLE
from herdlab.studies.config import StudyConfig
from herdlab.studies.feedback import closed_forms, market_setup
from herdlab.studies.feedback.market_setup import (
    HERD,
    MarketSeries,
    Table,
    build_fee_payer,
    build_group,
    build_market,
)
from herdlab.studies.result import Row, Study, build_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEE = 0.2
PROBE_SIZE = 0.1
PAPER_VALUES = {
    -0.3: (2.000, 0.1500),
    0: (2.617, 0.1854),
    0.21: (3.000, 0.2000),
    0.51: (3.373, 0.2111),
    1: (3.589, 0.2164),
}
"""Mean down-run and rider's gross earnings, by net riding capital."""
BRACKET = (0.1, 0.2, 0.3)
"""Riding capitals around the break-even point."""
PAPER_FINAL_SHARES = {0.15: 0.009, 0.40: 0.98}
"""The share of learners who ride at the end, by the initial share."""


def run_study(config: StudyConfig) -> Study:
    step_count, learning_steps, seed_count, rate = (
        (5_000, 8_000, 2, 0.5) if config.quick else (150_000, 150_000, 6, 0.1)
    )
    seed = 100 * config.seed
    jobs: dict[object, Table] = {}
    for n, capital in enumerate(PAPER_VALUES):
        jobs[capital] = _build_fixed_market(seed + n, step_count, capital)
    # The bracket shares one seed: common random numbers reduce the variance of the slope.
    for capital in BRACKET:
        riders = build_group("rider", capital)
        jobs["bracket", capital] = build_market(seed + 10, step_count, HERD, riders)
    for share in PAPER_FINAL_SHARES:
        learner = build_fee_payer("learning-rider", 1, FEE, riding=share, learning_rate=rate)
        for n in range(seed_count):
            jobs[share, n] = build_market(seed + 20 + n, learning_steps, HERD, learner)
    runs = config.run_jobs(market_setup.simulate_market, jobs)

    rows = [row for capital in PAPER_VALUES for row in _build_fixed_rows(capital, runs[capital])]
    margins = [runs["bracket", capital].midpoint_earnings - FEE for capital in BRACKET]
    estimate = market_setup.estimate_break_even(BRACKET, margins)
    theory = closed_forms.solve_break_even(HERD, FEE)
    rows.append(build_row("capital above which riding pays", estimate, 0.210, theory))
    paths = {}
    for share, paper in PAPER_FINAL_SHARES.items():
        positions = (runs[share, n].position["learning-rider"] for n in range(seed_count))
        paths[share] = [np.abs(position[1:]) for position in positions]
        final = estimate_logit_mean([path[-1] for path in paths[share]])
        rows.append(build_row(f"learners from {share:.0%}: share riding at the end", final, paper))
    notes = [
        f"Each market ran {step_count:,} steps, with a herd of {HERD} and a fee of {FEE}.",
        "Earnings come from the ledger. The boundary uses an estimator with far lower variance: "
        "earnings at batch midpoints, with the news term subtracted.",
        f"Learners: {seed_count} seeds of {learning_steps:,} steps at a learning rate of {rate}, "
        "averaged on the logit scale. The paper's rate is not known.",
    ]
    title = "Riders tip the market"
    return Study(title, rows, notes, lambda figure: _draw_figure(figure, runs, paths))


def _build_fixed_market(seed: int, step_count: int, net_capital: float) -> Table:
    """Add a small rider and an equal leaner, which measure earnings and have zero net flow."""
    rider = build_group("rider", PROBE_SIZE, name="probe")
    leaner = build_fee_payer("leaner", PROBE_SIZE, FEE)
    if net_capital < 0:
        group = market_setup.build_makers(FEE, leaves=False, share=-net_capital / HERD)
    else:
        group = build_group("rider", net_capital)
    return build_market(seed, step_count, HERD, rider, leaner, group)


def _build_fixed_rows(capital: float, run: MarketSeries) -> list[Row]:
    label, (paper_down_run, paper_earnings) = f"riding {capital}", PAPER_VALUES[capital]
    down_run = market_setup.estimate_down_run(run)
    theory_down_run = closed_forms.compute_down_run(HERD, capital)
    earnings = closed_forms.compute_rider_earnings(HERD, capital)
    rider, leaner = (estimate_time_average(run.profit[g] / PROBE_SIZE) for g in ("probe", "leaner"))
    return [
        build_row(f"{label}: mean down-run", down_run, paper_down_run, theory_down_run),
        build_row(f"{label}: rider earns, before the fee", rider, paper_earnings, earnings),
        build_row(f"{label}: leaner earns, after the fee", leaner, theory=-earnings - FEE),
    ]


def _draw_figure(
    figure: "Figure", runs: dict[object, MarketSeries], paths: dict[float, list[FloatArray]]
) -> None:
    earnings_axes, learner_axes = figure.subplots(1, 2)
    grid, capitals = np.linspace(-0.3, 1, 100), list(PAPER_VALUES)
    theory = [closed_forms.compute_rider_earnings(HERD, capital) for capital in grid]
    earnings_axes.plot(grid, theory, label="theory")
    estimates = [estimate_time_average(runs[x].profit["probe"] / PROBE_SIZE) for x in capitals]
    mean, low, _ = np.array(estimates).T
    earnings_axes.errorbar(capitals, mean, mean - low, fmt="o", label="ledger, with 95% interval")
    midpoint_means = [runs[capital].midpoint_earnings.mean() for capital in capitals]
    earnings_axes.plot(capitals, midpoint_means, "x", label="at midpoints, news subtracted")
    earnings_axes.axhline(FEE, color="grey", lw=0.8, label="the fee")
    earnings_axes.set_title("Riding pays more the more others ride")
    earnings_axes.set(xlabel="net riding capital", ylabel="rider's gross earnings")
    for color, (share, seed_paths) in zip(COLOR_CYCLE, paths.items(), strict=False):
        for index, path in enumerate(seed_paths):
            label = None if index else f"from {share:.0%}"
            learner_axes.plot(range(0, len(path), 50), path[::50], color=color, lw=1, label=label)
    boundary = closed_forms.solve_break_even(HERD, FEE)
    learner_axes.axhline(boundary, color="grey", ls="--", label=f"boundary, {boundary:.2f}")
    learner_axes.set(title="Learners", xlabel="step", ylabel="share riding", ylim=(0, 1))
    for axes in figure.axes:
        axes.legend()
