"""Fits the built-in scenario `realistic` to returns, by the method of simulated moments.

The shape of returns is fitted first, at the scenario's own scale. Order sizes and news are then
rescaled to the real volatility, which leaves the shape almost unchanged.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import ceil, log
from typing import Any

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.core.confidence_intervals import Estimate, estimate_mean
from herdlab.core.progress import Progress
from herdlab.core.rng import derive_seed
from herdlab.core.validation import parse_toml, validate_settings
from herdlab.core.worker_pool import WorkerPool
from herdlab.diagnostics.stylized_facts import (
    FactTest,
    check_stylized_facts,
    compute_autocorrelations,
)
from herdlab.runner.executor import simulate_in_memory
from herdlab.simulation.scenario import Scenario
from herdlab.simulation.scenario_loader import list_builtin_scenarios

PARAMETERS = {
    # Name: initial value, lower bound, upper bound, finite difference.
    "feedback": (0.92, 0.0, 0.99, 0.03),
    "dispersion": (0.85, 0.0, 1.6, 0.1),
    "log_memory": (0.0, -0.69, 2.0, 0.3),
    "fear": (0.2, -0.8, 0.8, 0.15),
    "panic": (0.05, -0.3, 0.3, 0.08),
    "momentum": (0.0, -0.3, 0.3, 0.06),
}
MOMENT_TOLERANCES = {
    # The error of each moment that counts as 1 in the loss. Volatility is matched by rescaling.
    "lag-1 autocorrelation": 0.01,
    "mean absolute return over volatility": 0.02,
    "log kurtosis": 0.2,
    "lag-1 autocorrelation of abs(r)": 0.04,
    "lag-10 autocorrelation of abs(r)": 0.02,
    "lag-50 autocorrelation of abs(r)": 0.03,
    "leverage": 0.02,
    "tail asymmetry": 0.05,
}
ABLATIONS = {
    "without volatility feedback": {"feedback": 0.0},
    "without size dispersion": {"dispersion": 0.0},
    "without either": {"feedback": 0.0, "dispersion": 0.0},
}
BASE_IMPACT = 0.002
MAX_IMPACT = 0.1
MAX_ITERATION_COUNT = 4
VALIDATION_SEED_COUNT = 6
_STEP_COUNT_RANGE = 2_000, 15_000
_STEPS_PER_EVALUATION = 30_000

Series = tuple[FloatArray, FloatArray]
"""The log returns and volumes of one simulation."""


@dataclass(frozen=True, repr=False)
class CalibrationResult:
    """A fitted scenario, and its fit on seeds that the search did not use.

    Attributes:
        scenario: The fitted scenario, which `herdlab.run` accepts.
        parameters: The fitted parameters of its speculators.
        real: The moments of the real returns.
        simulated: The mean of each moment over the validation seeds, with a 95% interval.
        ablations: The mean moments when a source of fat tails is switched off.
        real_facts: The stylized facts of the real returns.
        fact_pass_counts: For each fact, the number of validation seeds on which it holds.
    """

    scenario: dict[str, Any]
    parameters: dict[str, float]
    real: dict[str, float]
    simulated: dict[str, Estimate]
    ablations: dict[str, dict[str, float]]
    real_facts: list[FactTest]
    fact_pass_counts: list[int]


def compute_moments(returns: FloatArray) -> dict[str, float]:
    """The volatility, excess kurtosis and fitted moments of log returns, shape (n,)."""
    scaled = (returns - returns.mean()) / returns.std()
    magnitudes, kurtosis = np.abs(scaled), np.mean(scaled**4)
    clustering = compute_autocorrelations(magnitudes, 60)
    loss, gain = np.quantile(scaled, [0.01, 0.99])
    values = (
        compute_autocorrelations(scaled, 1)[0],
        magnitudes.mean(),
        log(kurtosis),
        clustering[0],
        # Neighbouring lags are averaged, which reduces noise and skips a daily cycle's peak.
        clustering[7:12].mean(),
        clustering[39:60].mean(),
        np.corrcoef(scaled[:-5], np.convolve(magnitudes[1:], np.ones(5), "valid"))[0, 1],
        (gain + loss) / (gain - loss) * 2,
    )
    moments = {"volatility": returns.std(), "excess kurtosis": kurtosis - 3}
    moments |= zip(MOMENT_TOLERANCES, values, strict=True)
    return {name: float(value) for name, value in moments.items()}


def build_scenario(parameters: Mapping[str, float], step_count: int) -> dict[str, Any]:
    """`realistic` with these speculator parameters. News volatility is scaled with `impact`."""
    scenario = parse_toml(list_builtin_scenarios()["realistic"].read_text("utf-8"))
    values = dict(parameters)
    memory_factor = float(np.exp(values.pop("log_memory", 0.0)))
    for group in scenario["agents"]:
        if group["archetype"] == "speculator":
            group |= values | {"memory": round(group["memory"] * memory_factor, 2)}
    scenario["assets"][0]["volatility"] *= values.get("impact", BASE_IMPACT) / BASE_IMPACT
    return scenario | {"steps": step_count}


def simulate_series(scenario: Mapping[str, Any]) -> Series:
    with simulate_in_memory(validate_settings(Scenario, scenario)) as model:
        engine = model.exchange.engines[0]
        rows = [(engine.pool.cash / engine.pool.units, 0)]
        rows += [(engine.pool.cash / engine.pool.units, engine.volume) for _ in model.iter_steps()]
    prices, volumes = np.array(rows, dtype=float).T
    return np.diff(np.log(prices)), volumes[1:]


def format_scenario(scenario: Mapping[str, Any]) -> str:
    """Write a scenario whose tables hold only numbers and text as TOML."""
    lines = []
    for key, value in sorted(scenario.items(), key=lambda item: isinstance(item[1], dict | list)):
        if not isinstance(value, dict | list):
            lines.append(f"{key} = {json.dumps(value)}")
            continue
        header, tables = (f"[{key}]", [value]) if isinstance(value, dict) else (f"[[{key}]]", value)
        for table in tables:
            lines += ["", header, *(f"{k} = {json.dumps(v)}" for k, v in table.items())]
    return "\n".join([*lines, ""])


class Calibrator:
    """Runs one calibration. Every candidate is simulated on the same seeds."""

    def __init__(
        self, returns: FloatArray, seed: int, pool: WorkerPool, progress: Progress
    ) -> None:
        self._returns, self._seed, self._pool, self._progress = returns, seed, pool, progress
        self._real = compute_moments(returns)
        self._step_count = int(np.clip(len(returns), *_STEP_COUNT_RANGE))
        self._seed_count = ceil(_STEPS_PER_EVALUATION / self._step_count)

    def run(self) -> CalibrationResult:
        parameters = {name: round(value, 3) for name, value in self._fit_shape().items()}
        parameters["impact"] = BASE_IMPACT
        # Twice, because the cap on an order's impact does not scale.
        for _ in range(2):
            (series,) = self._simulate("Scaling", [parameters], "fit", 2 * self._seed_count)
            ratio = self._real["volatility"] / _average_moments(series)["volatility"]
            parameters["impact"] = min(float(f"{parameters['impact'] * ratio:.3g}"), MAX_IMPACT)
        (series,) = self._simulate("Validating", [parameters], "validation", VALIDATION_SEED_COUNT)
        ablated = [parameters | overrides for overrides in ABLATIONS.values()]
        ablations = map(_average_moments, self._simulate("Ablating", ablated, "validation", 2))
        moments = [compute_moments(returns) for returns, _ in series]
        passed = [[test.passed for test in check_stylized_facts(*each)] for each in series]
        estimates = {name: estimate_mean([each[name] for each in moments]) for name in self._real}
        return CalibrationResult(
            build_scenario(parameters, self._step_count),
            parameters,
            self._real,
            {name: estimate for name, estimate in estimates.items() if estimate},
            dict(zip(ABLATIONS, ablations, strict=True)),
            check_stylized_facts(self._returns),
            np.sum(passed, axis=0).tolist(),
        )

    def _fit_shape(self) -> dict[str, float]:
        """Gauss-Newton with bounds, a trust region of four finite differences and a line search."""
        from scipy.optimize import lsq_linear

        point, lower, upper, differences = np.array(list(PARAMETERS.values())).T
        (errors,) = self._compute_errors("Starting", [point])
        for iteration in range(1, MAX_ITERATION_COUNT + 1):
            task = f"Fitting, iteration {iteration} of at most {MAX_ITERATION_COUNT}"
            steps = np.where(point + differences > upper, -differences, differences)
            jacobian = (self._compute_errors(task, point + np.diag(steps)) - errors).T / steps
            radius = 4 * differences
            bounds = np.maximum(lower - point, -radius), np.minimum(upper - point, radius)
            candidates = point + np.outer([1, 0.4], lsq_linear(jacobian, -errors, bounds).x)
            candidate_errors = self._compute_errors(f"{task}: line search", candidates)
            losses, previous_loss = (candidate_errors**2).sum(axis=1), (errors**2).sum()
            if losses.min() < previous_loss:
                point, errors = candidates[losses.argmin()], candidate_errors[losses.argmin()]
            if losses.min() > previous_loss - 1:
                break
        return dict(zip(PARAMETERS, point.tolist(), strict=True))

    def _compute_errors(self, task: str, points: Iterable[FloatArray]) -> FloatArray:
        """Moment errors in tolerances, shape (point_count, moment_count)."""
        candidates = [dict(zip(PARAMETERS, point.tolist(), strict=True)) for point in points]
        moments = map(_average_moments, self._simulate(task, candidates, "fit", self._seed_count))
        tolerances = MOMENT_TOLERANCES.items()
        return np.array(
            [[(m[k] - self._real[k]) / unit for k, unit in tolerances] for m in moments]
        )

    def _simulate(
        self, task: str, candidates: list[dict[str, float]], label: str, seed_count: int
    ) -> list[list[Series]]:
        seeds = [derive_seed(self._seed, label, index) % 2**32 for index in range(seed_count)]
        scenarios = [build_scenario(candidate, self._step_count) for candidate in candidates]
        jobs = [scenario | {"seed": seed} for scenario in scenarios for seed in seeds]
        results: dict[int, Series] = {}
        self._progress(task, 0, len(jobs))
        for index, result in self._pool.run_jobs(simulate_series, enumerate(jobs)):
            if isinstance(result, Exception):
                raise result
            results[index] = result
            self._progress(task, len(results), len(jobs))
        starts = range(0, len(jobs), seed_count)
        return [[results[start + index] for index in range(seed_count)] for start in starts]


def _average_moments(series: list[Series]) -> dict[str, float]:
    moments = [compute_moments(returns) for returns, _ in series]
    return {name: float(np.mean([each[name] for each in moments])) for name in moments[0]}
