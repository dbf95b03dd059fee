"""Policies and prices for the tests of learned traders."""

from pathlib import Path

import numpy as np
import pandas as pd

from herdlab.learn.traders.policy import Policy, PolicyMetadata
from herdlab.learn.traders.prices import Prices
from herdlab.learn.traders.recipe import Recipe
from herdlab.learn.traders.task import Task

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
FOLLOWER_POLICY_PATH = FIXTURE_DIRECTORY / "policy-1.safetensors"
POLICY_METADATA = PolicyMetadata(
    recipe=Recipe(archetype="rational"), bars=100, assets=2, first_second=7_200, bar_seconds=3_600
)


def build_random_policy(seed, widths=(7, 16, 3)):
    """A policy whose action depends on every feature."""
    rng = np.random.default_rng(seed)
    shapes = list(zip(widths[1:], widths, strict=False))
    return Policy(
        POLICY_METADATA,
        [(rng.normal(size=s).astype(np.float32), np.zeros(s[0], np.float32)) for s in shapes],
    )


def build_linear_policy(weight=0.0, bias=(0, 0, 0)):
    weight = np.broadcast_to(np.float32(weight), (3, 7))
    return Policy(POLICY_METADATA, [(weight, np.array(bias, np.float32))])


def build_prices(returns):
    returns = np.asarray(returns, float).reshape(len(returns), -1)
    closes = np.exp(np.cumsum(np.vstack([np.zeros(returns.shape[1]), returns]), axis=0))
    return Prices.from_frame(pd.DataFrame(100 * closes), "test bars")


def generate_gaussian_returns(seed, bars=600, assets=1):
    return np.random.default_rng(seed).normal(0, 0.01, (bars, assets))


def build_task(returns, archetype="rational", **options):
    return Task(build_prices(returns), Recipe(archetype=archetype, **options))
