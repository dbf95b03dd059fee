"""The `blind-dashboard` study: risk metrics cannot tell herding from arbitrage, but signs can."""

from collections.abc import Iterator
from math import pi, sqrt
from typing import TYPE_CHECKING

import numpy as np

from herdlab.core import confidence_intervals as ci
from herdlab.core.array_types import BoolArray, IntArray
from herdlab.report.style import BLUE, GREEN, RED
from herdlab.studies.config import StudyConfig
from herdlab.studies.feedback import closed_forms, market_setup
from herdlab.studies.feedback.market_setup import MarketSeries, estimate_mean_episode
from herdlab.studies.result import Row, Study, build_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STRONG, MILD, WEAK = 1.0, 0.8, 0.3
"""Feedback strengths."""
REGIMES = {"herding": MILD, "arbitrage": -MILD}
STRESS_THRESHOLD = 1.0
FOLLOWER_SIZE = 1e-4
ERROR_RATE = 0.05
PERIOD_BOUNDS = {
    "fewest possible": closed_forms.compute_necessary_periods(WEAK, ERROR_RATE),
    "sufficient": closed_forms.compute_sufficient_periods(WEAK, ERROR_RATE),
}


def run_study(config: StudyConfig) -> Study:
    step_count = 10_000 if config.quick else 300_000
    follower = market_setup.build_group("half-step", FOLLOWER_SIZE)
    # Each market has its own seed. With shared news, their metrics would be equal by construction.
    jobs = {
        feedback: market_setup.build_market(10 * config.seed + n, step_count, feedback, follower)
        for n, feedback in enumerate((STRONG, -STRONG, MILD, -MILD, WEAK))
    }
    runs = config.run_jobs(market_setup.simulate_market, jobs)
    rows = [*_iter_risk_rows(runs), *_iter_episode_rows(runs), *_iter_sign_rows(runs)]
    notes = [
        f"Each market ran {step_count:,} steps. Returns are in standard deviations of the news.",
        f"Feedback is +{MILD} or -{MILD}, and stress is a return below -{STRESS_THRESHOLD:g}.",
        f"Strong feedback is +{STRONG:g} or -{STRONG:g}.",
        f"The sign test has feedback {WEAK}, and both bounds are for an error of {ERROR_RATE}.",
    ]
    title = "What the dashboard cannot see"
    return Study(title, rows, notes, lambda figure: _draw_figure(figure, runs))


def _iter_risk_rows(runs: dict[float, MarketSeries]) -> Iterator[Row]:
    for name, feedback in REGIMES.items():
        returns = runs[feedback].returns
        variance = ci.estimate_time_average(returns**2)
        yield build_row(f"{name}: variance", variance, 1.640, 1 + feedback**2)
        losses = -np.quantile(ci.split_into_blocks(returns), 0.05, axis=1, method="median_unbiased")
        theory = closed_forms.compute_value_at_risk(feedback, 0.05)
        yield build_row(f"{name}: 95% value at risk", ci.estimate_mean(losses), theory=theory)
        frequency = ci.estimate_time_average(returns < -STRESS_THRESHOLD)
        theory = closed_forms.compute_stress_frequency(feedback, STRESS_THRESHOLD)
        yield build_row(f"{name}: stress frequency", frequency, 0.2283, theory)
        turnover = ci.estimate_time_average(runs[feedback].volume)
        yield build_row(f"{name}: turnover", turnover, theory=abs(feedback) + sqrt(2 / pi))


def _iter_episode_rows(runs: dict[float, MarketSeries]) -> Iterator[Row]:
    for name, feedback, threshold, paper in (
        ("herding", MILD, STRESS_THRESHOLD, 1.726),
        ("arbitrage", -MILD, STRESS_THRESHOLD, 1.037),
        ("strong herding, any loss", STRONG, 0, 6.303),
        ("strong arbitrage, any loss", -STRONG, 0, 1.189),
    ):
        estimate = estimate_mean_episode(runs[feedback].returns < -threshold)
        theory = closed_forms.compute_mean_episode(feedback, threshold)
        yield build_row(f"{name}: mean episode", estimate, paper, theory)
    exposure = runs[MILD].position["half-step"] / FOLLOWER_SIZE
    is_stressed = exposure * runs[MILD].returns < -STRESS_THRESHOLD
    estimate = estimate_mean_episode(is_stressed)
    theory = closed_forms.compute_follower_episode(MILD, STRESS_THRESHOLD)
    yield build_row("half-step follower: mean episode", estimate, 1.08, theory)
    max_length = int(_compute_episode_lengths(is_stressed).max())
    yield Row("half-step follower: longest episode", max_length, paper=2, theory=2)


def _iter_sign_rows(runs: dict[float, MarketSeries]) -> Iterator[Row]:
    for name, feedback in REGIMES.items():
        estimate = ci.estimate_time_average(_mark_sign_repeats(runs[feedback]))
        yield build_row(f"{name}: signs that repeat", estimate, theory=closed_forms.phi(feedback))
    for name, count in PERIOD_BOUNDS.items():
        estimate = _estimate_sign_test_error(runs[WEAK], count)
        theory = closed_forms.compute_sign_test_error(WEAK, count)
        yield build_row(f"sign test: error with {count} periods ({name})", estimate, theory=theory)


def _mark_sign_repeats(run: MarketSeries) -> BoolArray:
    return np.asarray(run.returns[1:] * run.returns[:-1] > 0)


def _compute_episode_lengths(is_stressed: BoolArray) -> IntArray:
    return np.bincount(np.cumsum(market_setup.mark_episode_starts(is_stressed))[is_stressed])[1:]


def _estimate_sign_test_error(run: MarketSeries, period_count: int) -> ci.Estimate:
    repeats = _mark_sign_repeats(run)
    windows = repeats[len(repeats) % period_count :].reshape(-1, period_count)
    return ci.estimate_rate(windows.mean(axis=1) <= 0.5)


def _draw_figure(figure: "Figure", runs: dict[float, MarketSeries]) -> None:
    return_axes, episode_axes, test_axes = figure.subplots(1, 3)
    for name, feedback in REGIMES.items():
        returns = runs[feedback].returns
        return_axes.hist(returns, np.linspace(-5, 5, 61), density=True, histtype="step", label=name)
        counts = np.bincount(_compute_episode_lengths(returns < -STRESS_THRESHOLD))[1:]
        lengths = np.arange(1, len(counts) + 1)
        p_end = 1 / closed_forms.compute_mean_episode(feedback, STRESS_THRESHOLD)
        (line,) = episode_axes.semilogy(lengths, counts / counts.sum(), "o", label=name)
        episode_axes.plot(lengths, p_end * (1 - p_end) ** (lengths - 1), c=line.get_color(), lw=1)
    return_axes.set(title="The same returns", xlabel="return", ylabel="density")
    episode_axes.set_title("Different episodes (lines: theory)")
    episode_axes.set(xlabel="length of a stress episode", ylabel="share of episodes")
    period_counts = [3, 5, 9, 15, 25, 45, 75, 125, 201, 301]
    measured = [_estimate_sign_test_error(runs[WEAK], n).measured for n in period_counts]
    theory = [closed_forms.compute_sign_test_error(WEAK, n) for n in period_counts]
    test_axes.semilogx(period_counts, measured, "o", label="measured")
    test_axes.semilogx(period_counts, theory, color=BLUE, lw=1, label="theory")
    for (name, bound), color in zip(PERIOD_BOUNDS.items(), (RED, GREEN), strict=True):
        test_axes.axvline(bound, color=color, ls="--", label=name)
    test_axes.axhline(ERROR_RATE, color="grey", lw=0.8)
    test_axes.set(title="The sign test", xlabel="periods observed", ylabel="miss rate")
    for axes in figure.axes:
        axes.legend()
