"""The trained traders in one pool, where their orders move the price that they observe.

The only other flow is news, which enters the price directly, so any feedback is theirs.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from herdlab.agents.input_store import InputStore
from herdlab.core.array_types import FloatArray
from herdlab.core.confidence_intervals import Estimate, estimate_mean
from herdlab.diagnostics.result import compute_diagnostics
from herdlab.learn.traders.observations import LONG_SPAN
from herdlab.learn.traders.policy_runner import encode_policy_inputs
from herdlab.runner.executor import simulate_in_memory
from herdlab.simulation.scenario import Scenario

NEWS_VOLATILITY = 0.001
POOL_UNITS = 1_000_000
STRESS_THRESHOLD = 2 * NEWS_VOLATILITY
_LARGE_ACCOUNT = {"cash": 1e10, "holdings": 1e8}


class PoolJob(NamedTuple):
    """`impact` is the price move of one trader's half step, in standard deviations of the news."""

    policies: Mapping[str, bytes]
    impact: float
    seed: int
    step_count: int


class PoolMetrics(NamedTuple):
    sign_agreement: float | None
    variance_ratio: float | None
    volatility: float
    mean_stress_run: float | None
    feedback: str


class PoolResult(NamedTuple):
    """The metrics of a run, and of its blind control.

    The control shifts the traders' price impact by half a run, which preserves their flow and
    removes their reaction to the price.
    """

    live: PoolMetrics
    blind: PoolMetrics


def simulate_pool(job: PoolJob) -> PoolResult:
    # The log price moves by twice the flow as a fraction of the pool, and a step is half the size.
    size = job.impact * NEWS_VOLATILITY * POOL_UNITS
    groups: list[dict[str, object]] = [{"archetype": "news-trader"}]
    groups += [{"archetype": "learned", "policy": name, "size": size} for name in job.policies]
    scenario = {
        "seed": job.seed,
        "steps": LONG_SPAN + job.step_count + 1,
        "market": {"pool_fee": 0},
        "assets": [{"pool_units": POOL_UNITS, "volatility": NEWS_VOLATILITY}],
        "agents": [group | _LARGE_ACCOUNT for group in groups],
    }
    inputs = InputStore(stored=encode_policy_inputs(job.policies))
    with simulate_in_memory(Scenario.model_validate(scenario), inputs=inputs) as model:
        pool = model.exchange.engines[0].pool
        rows = [(pool.cash / pool.units, model.world.news[0]) for _ in model.iter_steps()]
    prices, news = np.array(rows[LONG_SPAN:]).T
    returns = np.diff(np.log(prices))
    blind_returns = news[1:] + np.roll(returns - news[1:], job.step_count // 2)
    return PoolResult(_compute_metrics(returns), _compute_metrics(blind_returns))


def _compute_metrics(returns: FloatArray) -> PoolMetrics:
    result = compute_diagnostics(pd.Series(np.exp(np.cumsum(returns))), stress=STRESS_THRESHOLD)
    return PoolMetrics(
        result.sign_agreement,
        result.variance_ratio,
        result.risk.volatility / NEWS_VOLATILITY,
        result.mean_stress_run,
        result.feedback,
    )


def estimate_level(runs: Sequence[PoolMetrics], metric: str) -> Estimate | None:
    return estimate_mean([value for run in runs if (value := getattr(run, metric)) is not None])


def estimate_difference(
    runs: Sequence[PoolMetrics], controls: Sequence[PoolMetrics], metric: str
) -> Estimate | None:
    """Estimate the mean of `runs` minus `controls`. They are paired by seed, and so by news."""
    pairs = ((getattr(a, metric), getattr(b, metric)) for a, b in zip(runs, controls, strict=True))
    return estimate_mean([a - b for a, b in pairs if None not in (a, b)])
