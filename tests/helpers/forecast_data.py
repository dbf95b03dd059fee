"""Runs for the tests of the forecaster."""

from pathlib import Path

import numpy as np
import pytest

from herdlab.geometry.actions import Actions
from herdlab.learn.forecast.features import FIRST_STEP, STRIDE, WINDOW, Features

STORED_HEAD = Path(__file__).parents[1] / "fixtures" / "head-1.safetensors"


def generate_herding_actions(seed, steps=220, traders=20, assets=5):
    """Two camps that each follow a leader, one trader who alternates, and the returns."""
    rng = np.random.default_rng(seed)
    leaders = rng.integers(-1, 2, (steps, assets, 2))[:, :, np.arange(traders) % 2]
    follows_second = rng.random((steps, assets)) < 0.5
    leaders[follows_second, 0] = leaders[follows_second, 1]
    independent = rng.integers(-1, 2, leaders.shape)
    side = np.where(
        rng.random(independent.shape) < rng.uniform(0.5, 0.95, traders), leaders, independent
    )
    sectors = rng.normal(size=(steps, 2))[:, np.arange(assets) % 2]
    returns = 0.001 * (side.mean(axis=2) + sectors + rng.normal(0, 0.5, (steps, assets)))
    size = side * rng.uniform(1, 2, side.shape)
    return Actions.from_sides(side.astype(np.int8), size=size, returns=returns)


def generate_planted_features(seed, steps=400, assets=3):
    """`lsv` is the returns' AR(1) coefficient, redrawn at each snapshot.

    `vocabulary` is noise. Prices alone reveal the coefficient only some steps after a snapshot.
    """
    rng = np.random.default_rng(seed)
    snapshot_count = (steps - WINDOW) // STRIDE + 1
    slopes = rng.choice([-0.8, 0.8], snapshot_count)
    returns = rng.normal(0, 0.001, (steps, assets))
    for step in range(FIRST_STEP, steps - 1):
        returns[step + 1] += slopes[(step - FIRST_STEP) // STRIDE] * returns[step]
    signals = {"lsv": slopes, "vocabulary": rng.normal(size=snapshot_count)}
    return Features(returns, signals, None, f"{seed:024x}")


def build_herder_scenario(seed, steps=260):
    herders = {"archetype": "herder", "count": 12, "coupling": 0.9, "cash": 1e6, "holdings": 1e4}
    return {
        "seed": seed,
        "steps": steps,
        "assets": [{"name": "=GOLD"}],
        "agents": [herders],
        "events": [{"at": 120, "set": {"agents.herder.coupling": 1.15}}],
    }


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Redirect the feature cache to a temporary directory."""
    directory = tmp_path / "cache"
    monkeypatch.setattr(
        "herdlab.learn.forecast.feature_cache.user_cache_path", lambda name: directory
    )
    return directory / "features"
