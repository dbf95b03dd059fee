"""Stress statistics of each archetype as a price taker, compared with the companion study."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from herdlab.core import confidence_intervals as ci
from herdlab.core.array_types import FloatArray, IntArray
from herdlab.core.rng import derive_seed
from herdlab.learn.traders.evaluation import (
    BASELINE_RULES,
    Rollout,
    Rule,
    build_constant_rule,
    compute_rollout,
)
from herdlab.learn.traders.observations import LEVEL_CHANGES, LEVEL_COUNT, apply_actions
from herdlab.learn.traders.recipe import ALGORITHMS, ARCHETYPES, Algorithm, Archetype
from herdlab.learn.traders.task import Task
from herdlab.studies.result import Row, build_row

RESAMPLE_COUNT = 4_000
FREQUENCY, EPISODE = "stress frequency", "mean episode"
CLAIMS: dict[str, tuple[Archetype, str, int]] = {
    "followers are stressed most often": ("herd-follower", FREQUENCY, 1),
    "followers' episodes are the shortest": ("herd-follower", EPISODE, -1),
    "manipulators are stressed least often": ("manipulator", FREQUENCY, -1),
    "manipulators' episodes are the longest": ("manipulator", EPISODE, 1),
}
"""The companion study's findings: an archetype has the highest (1) or lowest (-1) metric."""

PolicyKind = tuple[Algorithm, Archetype]

# With few episodes, their mean length is undefined in many resamples and has no valid interval.
estimate_metric = partial(ci.estimate_from_resamples, max_undefined_fraction=0.025)


class TrainedPolicy(NamedTuple):
    policy: bytes
    held_out: Rollout
    training_reward: float


def train_and_evaluate(task: Task) -> TrainedPolicy:
    from herdlab.learn.traders.algorithms import train_policy

    policy = train_policy(task)
    reward = float(compute_rollout(task, policy.compute_next_levels, task.training).reward.mean())
    return TrainedPolicy(policy.to_bytes(), evaluate_rule(task, policy.compute_next_levels), reward)


def evaluate_rule(task: Task, rule: Rule) -> Rollout:
    """Return the rollout on the held-out bars as block means, each of shape (BLOCK_COUNT,)."""
    rollout = compute_rollout(task, rule, task.held_out)
    return Rollout(*(ci.split_into_blocks(series).mean(axis=1) for series in rollout))


class PolicyComparison:
    """Means over seeds and held-out bars, as bootstrap statistics of shape (1 + RESAMPLE_COUNT,).

    Both the seeds and the time blocks are resampled, since both are random. All policies and rules
    share the block weights, so their differences are paired.
    """

    def __init__(
        self,
        tasks: Mapping[Archetype, Task],
        trained: Mapping[PolicyKind, Sequence[TrainedPolicy]],
        seed: int,
    ) -> None:
        self._rng = np.random.default_rng(derive_seed(seed, "bootstrap"))
        self._block_weights = self._draw_weights(ci.BLOCK_COUNT)
        self._trained = trained
        self.learned = {
            kind: self._resample([policy.held_out for policy in policies])
            for kind, policies in trained.items()
        }
        self._baselines = {
            archetype: self._resample([evaluate_rule(task, BASELINE_RULES[archetype][1])])
            for archetype, task in tasks.items()
        }
        task, seeds = tasks["rational"], range(len(next(iter(trained.values()))))
        self.rules = {
            "fully in": self._resample([evaluate_rule(task, build_constant_rule(1, 2, 2))]),
            "random steps": self._resample([evaluate_rule(task, self._draw_levels) for _ in seeds]),
            **{BASELINE_RULES[name][0]: self._baselines[name] for name in ARCHETYPES[:2]},
        }

    def iter_rows(self) -> Iterator[Row]:
        for (algorithm, archetype), means in self.learned.items():
            rewards = [policy.training_reward for policy in self._trained[algorithm, archetype]]
            statistics = {
                **{name: metric(means) for name, metric in METRICS.items()},
                "exposure": means.exposure,
                "reward in training": self._draw_weights(len(rewards)) @ rewards,
                "reward": means.reward,
                "reward, less its rule's": means.reward - self._baselines[archetype].reward,
            }
            for name, statistic in statistics.items():
                yield build_row(f"{algorithm} {archetype}: {name}", estimate_metric(statistic))
        for label, means in self.rules.items():
            for name, metric in METRICS.items():
                yield build_row(f"rule, {label}: {name}", estimate_metric(metric(means)))
        for algorithm in ALGORITHMS:
            for name in METRICS:
                gap = self._estimate_gap(algorithm, name, "herd-follower", "manipulator")
                yield build_row(f"{algorithm} herd-follower less manipulator: {name}", gap)

    def format_verdicts(self) -> list[str]:
        return [
            f"The companion study found that {text}. Here: "
            + ", ".join(f"{self._test_claim(a, *claim)} by {a.upper()}" for a in ALGORITHMS)
            + "."
            for text, claim in CLAIMS.items()
        ]

    def _test_claim(self, algorithm: Algorithm, archetype: Archetype, name: str, sign: int) -> str:
        """Confirm if both gaps significantly have `sign`; contradict if either has the opposite."""
        pairs = [(archetype, other)[::sign] for other in ARCHETYPES if other != archetype]
        gaps = [self._estimate_gap(algorithm, name, *pair) for pair in pairs]
        if any(gap and gap.high is not None and gap.high < 0 for gap in gaps):
            return "contradicted"
        if all(gap and gap.low is not None and gap.low > 0 for gap in gaps):
            return "confirmed"
        return "undecided"

    def _estimate_gap(self, algorithm: Algorithm, key: str, *pair: Archetype) -> ci.Estimate | None:
        first, second = (METRICS[key](self.learned[algorithm, archetype]) for archetype in pair)
        return estimate_metric(first - second)

    def _draw_weights(self, size: int) -> FloatArray:
        return ci.draw_resample_weights(size, RESAMPLE_COUNT, self._rng)

    def _resample(self, rollouts: Sequence[Rollout]) -> Rollout:
        # Axes: r resample, s seed, f field, b block.
        by_seed = np.einsum("rb,sfb->rsf", self._block_weights, np.array(rollouts))
        return Rollout(*np.einsum("rs,rsf->fr", self._draw_weights(len(rollouts)), by_seed))

    def _draw_levels(self, observations: FloatArray) -> IntArray:
        actions = self._rng.integers(len(LEVEL_CHANGES), size=(len(observations), 1))
        return apply_actions(np.arange(LEVEL_COUNT), actions)


def _compute_mean_episode(means: Rollout) -> FloatArray:
    with np.errstate(invalid="ignore", divide="ignore"):
        lengths = np.where(means.episode_starts > 0, means.stressed / means.episode_starts, np.nan)
    # Without rounding, two policies whose episodes all last one bar would differ by float error.
    return lengths.round(9)


METRICS: dict[str, Callable[[Rollout], FloatArray]] = {
    FREQUENCY: lambda means: means.stressed,
    EPISODE: _compute_mean_episode,
}
