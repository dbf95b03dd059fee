"""A task as Gymnasium environments: single and vectorized."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from herdlab.core.array_types import Float32Array, IntArray
from herdlab.learn.traders import observations
from herdlab.learn.traders.observations import FEATURE_BOUND, FEATURES, LEVEL_CHANGES, LEVEL_COUNT
from herdlab.learn.traders.task import Task

EPISODE_BARS = 24


class TradingVectorEnv(VectorEnv):
    """Price takers, each on a random window of a random asset's training bars.

    An episode starts at a random exposure, and is truncated after `EPISODE_BARS`, in lockstep.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, task: Task, num_envs: int = 1) -> None:
        self.task, self.num_envs = task, num_envs
        shape = (len(FEATURES),)
        self.single_observation_space = Box(-FEATURE_BOUND, FEATURE_BOUND, shape, np.float32)
        self.single_action_space = Discrete(len(LEVEL_CHANGES))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float32Array, dict[str, Any]]:
        super().reset(seed=seed)
        choices = len(self.task.training) - EPISODE_BARS + 1, self.task.asset_count, LEVEL_COUNT
        self._bars, self._assets, self._levels = (
            self.np_random.integers(count, size=self.num_envs) for count in choices
        )
        self._bars_left = EPISODE_BARS
        return self._build_states(), {}

    def step(self, actions: IntArray) -> tuple[Float32Array, Any, Any, Any, dict[str, Any]]:
        terminated = np.zeros(self.num_envs, bool)
        if not self._bars_left:
            return self.reset()[0], np.zeros(self.num_envs), terminated, terminated.copy(), {}
        after = observations.apply_actions(self._levels, actions)
        rewards = self.task.compute_rewards(self._bars, self._assets, self._levels, after)
        self._bars, self._levels = self._bars + 1, after
        self._bars_left -= 1
        truncated = np.full(self.num_envs, not self._bars_left)
        return self._build_states(), rewards, terminated, truncated, {}

    def _build_states(self) -> Float32Array:
        features = self.task.prices.observations[self._bars, self._assets]
        return observations.build_states(features, self._levels).astype(np.float32)


class TradingEnv(gymnasium.Env):
    """A single price taker. Actions 0, 1 and 2 hold, sell half and buy half."""

    def __init__(self, task: Task) -> None:
        self._vector_env = TradingVectorEnv(task)
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float32Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._vector_env.np_random = self.np_random
        return self._vector_env.reset()[0][0], {}

    def step(self, action: int) -> tuple[Float32Array, float, bool, bool, dict[str, Any]]:
        states, rewards, _, truncated, _ = self._vector_env.step(np.array([action]))
        return states[0], float(rewards[0]), False, bool(truncated[0]), {}


gymnasium.register(
    "herdlab/Trading-v1",
    entry_point=f"{__name__}:TradingEnv",
    vector_entry_point=f"{__name__}:TradingVectorEnv",
)
