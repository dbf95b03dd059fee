"""Rollouts of a policy or a baseline rule as a price taker, and their scores."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.learn.traders.observations import DOWN, HOLD, LEVEL_COUNT, MOMENTUM, UP, apply_actions
from herdlab.learn.traders.recipe import Archetype
from herdlab.learn.traders.task import Task

Rule = Callable[[FloatArray], IntArray]
"""Maps observations (..., 6) to the next level from each level (..., 3), as a policy does."""

_CHUNK_BARS = 4_096
SCORE_NAMES = ("reward", "exposure", "turnover", "stress_frequency", "mean_episode")


class Rollout(NamedTuple):
    """A value for each bar, averaged over the assets."""

    reward: FloatArray
    exposure: FloatArray
    turnover: FloatArray
    stressed: FloatArray
    episode_starts: FloatArray
    """Of stress episodes."""


def compute_rollout(task: Task, rule: Rule, bar_range: range) -> Rollout:
    """Start with no exposure, and apply `rule` after each bar of `bar_range`."""
    levels = np.zeros((len(bar_range) + 1, task.asset_count), np.int64)
    for asset in range(task.asset_count):
        features, path = task.prices.observations[bar_range, asset], [0]
        for start in range(0, len(features), _CHUNK_BARS):
            for next_level in rule(features[start : start + _CHUNK_BARS]).tolist():
                path.append(next_level[path[-1]])
        levels[:, asset] = path
    bars, assets = np.arange(bar_range.start, bar_range.stop)[:, None], np.arange(task.asset_count)
    before, after = levels[:-1], levels[1:]
    stressed = task.compute_stress_flags(bars, assets, after)
    columns = (
        task.compute_rewards(bars, assets, before, after),
        after / 2,
        np.abs(after - before) / 2,
        stressed,
        np.diff(stressed, axis=0, prepend=0) > 0,
    )
    return Rollout(*(column.mean(axis=1) for column in columns))


def build_constant_rule(*next_levels: int) -> Rule:
    """A rule that ignores the market."""
    return lambda features: np.broadcast_to(next_levels, (*features.shape[:-1], LEVEL_COUNT))


def follow_momentum(features: FloatArray) -> IntArray:
    momentum = features[..., MOMENTUM, None]
    actions = np.select([momentum > 0, momentum < 0], [UP, DOWN], HOLD)
    return apply_actions(np.arange(LEVEL_COUNT), actions)


BASELINE_RULES: dict[Archetype, tuple[str, Rule]] = {
    "herd-follower": ("step with momentum", follow_momentum),
    "manipulator": ("half in, out, half in", build_constant_rule(1, 0, 1)),
    "rational": ("stay out", build_constant_rule(0, 0, 1)),
}
"""The optimal rule for each archetype's reward if returns are unpredictable."""


def compute_scores(task: Task, policy: Rule) -> dict[str, dict[str, float | None]]:
    """`SCORE_NAMES` for `policy` and the baseline rule, on the training and held-out bars."""
    name, baseline = BASELINE_RULES[task.recipe.archetype]
    scores = {}
    for split, bars in (("training", task.training), ("held out", task.held_out)):
        for label, rule in (("policy", policy), (f'rule "{name}"', baseline)) if bars else ():
            *means, stressed, starts = (float(x.mean()) for x in compute_rollout(task, rule, bars))
            values = (*means, stressed, stressed / starts if starts else None)
            scores[f"{split}: {label}"] = dict(zip(SCORE_NAMES, values, strict=True))
    return scores
