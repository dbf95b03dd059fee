"""The forecaster's dataset: herds on the simulated exchange, in randomized markets.

A head trained on one scenario would memorize its constants. Every parameter that shapes returns is
therefore randomized, so the head must infer the market from its recent history.
"""

from collections.abc import Sequence
from math import exp, log
from typing import Any

from herdlab.core.rng import create_rng
from herdlab.learn.forecast.feature_cache import load_or_compute_features
from herdlab.learn.forecast.features import Features, compute_features
from herdlab.simulation.scenario import Scenario
from herdlab.simulation.scenario_loader import load_scenario
from herdlab.studies.beds.amm import simulate_scenario

STEP_COUNT = 450
ASSETS = ("A", "B", "C")
"""Three is the minimum for the detectors that compare prices."""
_LARGE_ACCOUNT = {"cash": 10_000_000, "holdings": 100_000}


def sample_scenario(seed: int, *labels: object) -> Scenario:
    """Sample a market whose herders align, as one group or as two camps of which one reverses."""
    rng = create_rng(seed, "forecast market", *labels)

    def sample_log_uniform(low: float, high: float) -> float:
        # Rounded, because platforms differ in the last digit of exp.
        return float(f"{exp(rng.uniform(log(low), log(high))):.3g}")

    counts = {
        "noise": rng.randint(2, 6),
        "fundamentalist": rng.randint(1, 4),
        "trend-follower": rng.choice([0, 0, 2]),
        "leaner": rng.choice([0, 0, 3]),
    }
    herder = {
        "archetype": "herder",
        "count": rng.randint(12, 22),
        "coupling": rng.uniform(0, 0.7),
        "momentum": rng.choice([0, rng.uniform(-0.2, 0.2)]),
        "news": rng.choice([0, rng.uniform(0, 1)]),
        "size": sample_log_uniform(2, 12),
        **_LARGE_ACCOUNT,
    }
    background: dict[str, dict[str, Any]] = {
        "noise": {"size": sample_log_uniform(3, 60)},
        "fundamentalist": _LARGE_ACCOUNT,
        "trend-follower": {"cash": 20_000, "holdings": 200},
        "leaner": {"size": sample_log_uniform(3, 30)},
    }
    strength = sample_log_uniform(0.02, 1)
    agents = [
        *({"name": camp, **herder} for camp in ("bulls", "bears")),
        *({"archetype": name, "count": counts[name], **keys} for name, keys in background.items()),
        {"archetype": "arbitrageur", "count": 1, "strength": strength, **_LARGE_ACCOUNT},
        {"archetype": "maker", "count": rng.randint(0, 1)},
    ]
    start_step, ramp_steps = rng.randint(110, 170), rng.randint(30, 110)
    has_camps, coupling = rng.random() < 1 / 3, rng.uniform(1.6, 2.6)
    bias = 0.1 if has_camps else 0.0
    targets = {"bulls.bias": bias, "bears.bias": -bias}
    targets |= {"bulls.coupling": coupling, "bears.coupling": coupling}
    events = [_build_ramp(start_step, ramp_steps, targets)]
    if has_camps:
        reversing_camp, sign = rng.choice([("bears", 1), ("bulls", -1)])
        targets = {f"{reversing_camp}.bias": sign * 0.6 * coupling}
        events.append(_build_ramp(start_step + ramp_steps + 1, 50, targets))
    values = {
        "steps": STEP_COUNT,
        "seed": rng.getrandbits(39),
        "market": {"pool_fee": sample_log_uniform(0.0003, 0.01)},
        "assets": [{"name": a, "volatility": sample_log_uniform(0.0003, 0.003)} for a in ASSETS],
        "news": {"correlation": rng.uniform(0, 0.7), "clustering": rng.uniform(0, 0.1)},
        "network": {"kind": "blocks" if has_camps else "complete"},
        "agents": agents,
        "events": events,
    }
    return load_scenario(values).scenario


def _build_ramp(start_step: int, step_count: int, targets: dict[str, float]) -> dict[str, Any]:
    overrides = {f"agents.{key}": value for key, value in targets.items()}
    return {"at": start_step, "until": start_step + step_count, "set": overrides}


def simulate_features(job: tuple[Scenario, Sequence[str]]) -> Features:
    scenario, signals = job
    return load_or_compute_features(
        [scenario.model_dump(mode="json"), signals],
        lambda: compute_features([simulate_scenario(scenario).actions], signals),
    )
