"""The `maker-cliff` study: hysteresis in makers' participation as riders' capital varies."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from herdlab.core import confidence_intervals as ci
from herdlab.report.style import BLUE, RED
from herdlab.studies.config import StudyConfig
from herdlab.studies.feedback import closed_forms, market_setup
from herdlab.studies.feedback.market_setup import (
    HERD,
    LOT,
    NEWS,
    POOL_UNITS,
    PRICE,
    MarketSeries,
    Table,
    build_fee_payer,
    build_group,
    build_makers,
    build_market,
    estimate_down_run,
)
from herdlab.studies.result import Row, Study, build_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEE, SPREAD, REBATE, TAKER_FEE = 0.12, 0.2, 0.005, 0.2
CLIFF = 0.51
"""The riders' capital at which makers exit in the paper."""
BRACKET = (0.15, 0.25, 0.35)
"""Net riding capitals around the makers' break-even point."""
PEAK_CAPITAL = 1.2
"""In a hysteresis loop, riders' capital goes from 0 to this value and back."""
PAPER_MODEL = "learning makers"

Runs = dict[object, MarketSeries]


class Variant(NamedTuple):
    """An extension of the paper's model: additional trader groups and scenario tables."""

    groups: tuple[Table, ...] = ()
    tables: tuple[tuple[str, Any], ...] = ()
    spread: float = SPREAD

    def build_market(self, seed: int, steps: int, *groups: Table, **tables: Any) -> Table:
        return build_market(seed, steps, HERD, *groups, *self.groups, **dict(self.tables), **tables)


def _build_arbitrage_variant(strength: float, spread: float = SPREAD) -> Variant:
    # The arbitrageur transmits its share of the news to the price, and the news trader the rest.
    arbitrageur = build_group("arbitrageur", edge=0, strength=strength)
    return Variant((arbitrageur,), (("news_share", 1 - strength),), spread)


_PROVIDER = build_group("liquidity-provider", holdings=POOL_UNITS / 4)
_PROVIDER |= {"leave_above": 1.15 * NEWS, "return_below": 0.95, "memory": 500}
_PROVIDER_ASSET = {"price": PRICE, "pool_units": POOL_UNITS * 3 / 4, "volatility": NEWS}
VARIANTS = {
    PAPER_MODEL: Variant(),
    "weak arbitrage (2%)": _build_arbitrage_variant(0.02),
    "strong arbitrage (20%)": _build_arbitrage_variant(0.2),
    "weak arbitrage, spread 0.18": _build_arbitrage_variant(0.02, spread=0.18),
    "providers who leave": Variant((_PROVIDER,), (("assets", [_PROVIDER_ASSET]),)),
    "clustered volatility": Variant((), (("news", {"clustering": 0.1, "persistence": 0.98}),)),
}


def run_study(config: StudyConfig) -> Study:
    steps, loop_steps, seed_count = (3_000, 3_000, 1) if config.quick else (100_000, 40_000, 6)
    memory, seed, replicates = loop_steps // 20, 100 * config.seed, range(seed_count)
    makers, cliff_riders = build_makers(SPREAD, leaves=False), build_group("rider", CLIFF)
    jobs: dict[object, Table] = {}
    for capital in BRACKET:
        riders, rules = build_group("rider", capital + HERD), {"maker_rebate": REBATE * NEWS}
        jobs["in", capital] = build_market(seed, steps, HERD, riders, makers, market=rules)
        jobs["out", capital] = build_market(seed + 1, steps, HERD, build_group("rider", capital))
    for name, variant in VARIANTS.items():
        jobs[name, "in"] = variant.build_market(seed + 2, steps, cliff_riders, makers)
        jobs[name, "out"] = variant.build_market(seed + 2, steps, cliff_riders)
        for n in replicates:
            jobs[name, n] = _build_loop_market(variant, seed + 10 + n, loop_steps, memory)
    riders = build_fee_payer("rider", CLIFF, FEE)
    learner = build_fee_payer("learning-rider", 1, FEE, riding=0.4)
    for taker_fee in (0, TAKER_FEE):
        rules = {"taker_fee": taker_fee * NEWS}
        jobs["fee", taker_fee] = build_market(seed + 3, steps, HERD, riders, market=rules)
        for n in replicates:
            scenario = build_market(seed + 20 + n, steps // 2, HERD, learner, market=rules)
            jobs["learners", taker_fee, n] = scenario
    runs = config.run_jobs(market_setup.simulate_market, jobs)

    rows = [*_iter_threshold_rows(runs), *_iter_taker_fee_rows(runs, replicates)]
    for name in VARIANTS:
        rows += _iter_loop_rows(name, [runs[name, n] for n in replicates])
        rows.append(_build_jump_row(name, runs))
    notes = [
        f"Herd {HERD}, riders' fee {FEE}, spread {SPREAD}. Fixed markets ran {steps:,} steps.",
        f"Learning makers average their profit over {memory:,} steps while riders' capital "
        f"goes from 0 to {PEAK_CAPITAL} and back in a run of {loop_steps:,}. Their overshoot "
        f"depends on both lengths. Seeds: {seed_count}.",
        f"A jump is the mean down-run without makers minus that with them, at capital {CLIFF}.",
    ]
    title = "The makers' cliff"
    return Study(title, rows, notes, lambda figure: _draw_figure(figure, runs, replicates))


def _build_loop_market(variant: Variant, seed: int, step_count: int, memory: int) -> Table:
    """Return a hysteresis loop. Riders' capital is 0 in the first and last tenth of the run."""
    start, peak, end = (round(fraction * step_count) for fraction in (0.1, 0.5, 0.9))
    events = [
        {"at": at, "until": until, "set": {"agents.rider.size": capital * LOT}}
        for at, until, capital in ((start, peak, PEAK_CAPITAL), (peak, end, 0))
    ]
    makers = build_makers(variant.spread, memory=memory)
    return variant.build_market(seed, step_count, build_group("rider", 0), makers, events=events)


def _iter_threshold_rows(runs: Runs) -> Iterator[Row]:
    with_makers, without_makers = runs[PAPER_MODEL, "in"], runs[PAPER_MODEL, "out"]
    for prefix, spread, income_run in (
        ("", SPREAD, with_makers),
        (f"rebate of {REBATE}: ", SPREAD + REBATE, runs["in", BRACKET[0]]),
    ):
        income = income_run.maker_income[1:].mean() / HERD
        for label, state, absorbed, paper in (
            ("makers leave above", "in", HERD, 0.510),
            ("makers return below", "out", 0, 0.210),
        ):
            margins = [income - runs[state, capital].midpoint_earnings for capital in BRACKET]
            estimate = market_setup.estimate_break_even([x + absorbed for x in BRACKET], margins)
            theory = closed_forms.solve_break_even(HERD, spread) + absorbed
            yield build_row(prefix + label, estimate, None if prefix else paper, theory)
    estimate = ci.estimate_time_average(with_makers.profit["absorber"] / HERD)
    theory = SPREAD - closed_forms.compute_rider_earnings(HERD, CLIFF - HERD)
    yield build_row("at the cliff: maker earns", estimate, theory=theory)
    for label, run, paper, net_capital in (
        ("mean down-run with makers", with_makers, 3.000, CLIFF - HERD),
        ("mean down-run without", without_makers, 3.373, CLIFF),
    ):
        theory = closed_forms.compute_down_run(HERD, net_capital)
        yield build_row(f"at the cliff: {label}", estimate_down_run(run), paper, theory)


def _iter_taker_fee_rows(runs: Runs, replicates: range) -> Iterator[Row]:
    reversal_rate = 1 - closed_forms.compute_repeat_rate(HERD, CLIFF)
    for fee in (0, TAKER_FEE):
        # A rider trades two units at each reversal of the sign.
        theory = closed_forms.compute_rider_earnings(HERD, CLIFF) - FEE - 2 * fee * reversal_rate
        estimate = ci.estimate_time_average(runs["fee", fee].profit["rider"] / CLIFF)
        yield build_row(f"taker fee of {fee}: rider earns", estimate, theory=theory)
        shares = [abs(runs["learners", fee, n].position["learning-rider"][-1]) for n in replicates]
        estimate = ci.estimate_logit_mean(shares)
        yield build_row(f"taker fee of {fee}: learners from 40% end at", estimate)


def _iter_loop_rows(name: str, loops: list[MarketSeries]) -> Iterator[Row]:
    """Report the capital at the makers' last exit before the peak and first entry after it."""
    exits, entries = [], []
    for run in loops:
        peak, maker_steps = len(run.returns) // 2, np.flatnonzero(run.has_makers)
        if not run.has_makers[peak]:
            capital = np.abs(run.position["rider"])
            exits.append(capital[maker_steps[maker_steps < peak].max()])
            entries += list(capital[maker_steps[maker_steps > peak][:1]])
    paper_exit, paper_entry = (0.6, 0.1) if name == PAPER_MODEL else (None, None)
    exit_rate = ci.estimate_proportion(len(exits), len(loops))
    entry_rate = ci.estimate_proportion(len(entries), len(exits)) if exits else None
    yield build_row(f"{name}: runs with makers out at the top", exit_rate)
    yield build_row(f"{name}: they left at", ci.estimate_mean(exits), paper_exit)
    yield build_row(f"{name}: runs in which they came back", entry_rate)
    yield build_row(f"{name}: they came back at", ci.estimate_mean(entries), paper_entry)


def _build_jump_row(name: str, runs: Runs) -> Row:
    """Estimate the mean down-run without makers minus that with them."""
    falls = [runs[name, state].returns < 0 for state in ("out", "in")]
    starts = map(market_setup.mark_episode_starts, falls)
    estimate = ci.estimate_by_jackknife(lambda a, b, c, d: a / c - b / d, *falls, *starts)
    high, low = (closed_forms.compute_down_run(HERD, x) for x in (CLIFF, CLIFF - HERD))
    paper, theory = (0.373, high - low) if name == PAPER_MODEL else (None, None)
    return build_row(f"{name}: jump in the mean down-run", estimate, paper, theory)


def _draw_figure(figure: "Figure", runs: Runs, replicates: range) -> None:
    state_axes, loop_axes = figure.subplots(1, 2)
    break_even, grid = closed_forms.solve_break_even(HERD, SPREAD), np.linspace(0, 1, 101)
    for state, absorbed, color in (("in", HERD, BLUE), ("out", 0, RED)):
        theory = np.array([closed_forms.compute_down_run(HERD, x - absorbed) for x in grid])
        is_stable = (grid - absorbed < break_even) == (state == "in")
        label = f"makers {state}"
        state_axes.plot(grid, theory, ":", color=color)
        state_axes.plot(grid[is_stable], theory[is_stable], color=color, label=f"{label}: theory")
        points = {x + absorbed: runs[state, x] for x in BRACKET} | {CLIFF: runs[PAPER_MODEL, state]}
        mean, low, _ = np.array([estimate_down_run(run) for run in points.values()]).T
        label += ": measured"
        state_axes.errorbar(list(points), mean, mean - low, fmt="o", color=color, label=label)
    state_axes.axvspan(break_even, break_even + HERD, color="0.92", zorder=0, label="bistable")
    state_axes.set_title("Two states at the same capital")
    state_axes.set(xlabel="riders' capital", ylabel="mean down-run")
    for name in VARIANTS:
        blocks = ci.split_into_blocks(np.mean([runs[name, n].has_makers for n in replicates], 0))
        block_centers = (np.arange(len(blocks)) + 0.5) * blocks.shape[1]
        loop_axes.plot(block_centers, blocks.mean(axis=1), label=name)
    capital = np.abs(runs[PAPER_MODEL, 0].position["rider"])
    loop_axes.plot(capital, color="grey", ls="--", label="riders' capital")
    loop_axes.set(title="Capital rises and falls", xlabel="step", ylabel="makers' participation")
    state_axes.legend()
    loop_axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
