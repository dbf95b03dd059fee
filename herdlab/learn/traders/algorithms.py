"""DQN and REINFORCE, built from TorchRL's losses, actors and replay buffer."""

# ruff: noqa: E402

import logging
import multiprocessing
from collections.abc import Iterator
from typing import Any

_START_METHOD = multiprocessing.get_start_method(allow_none=True)

import numpy as np
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.data import Categorical, LazyTensorStorage, ReplayBuffer
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import MLP, EGreedyModule, ProbabilisticActor, QValueActor, ValueOperator
from torchrl.objectives import DQNLoss, ReinforceLoss, SoftUpdate
from torchrl.objectives.value import TD1Estimator

from herdlab.core.progress import Progress, ignore_progress
from herdlab.core.rng import derive_seed
from herdlab.learn.torch_utils import select_device, use_seeded_rng
from herdlab.learn.traders.environment import EPISODE_BARS, TradingVectorEnv
from herdlab.learn.traders.observations import FEATURES, LEVEL_CHANGES, OTHERS, SECONDS_PER_DAY
from herdlab.learn.traders.policy import Policy, PolicyMetadata, rescale_layers
from herdlab.learn.traders.task import Task

HIDDEN_WIDTHS = (32, 32)
DISCOUNT = 0.9
LEARNING_RATE = 0.01
EPISODE_COUNT, UPDATE_COUNT = 256, 6
"""Per round. The update count is DQN's."""
BATCH_SIZE, REPLAY_CAPACITY = 1024, 40 * EPISODE_COUNT * EPISODE_BARS
"""In transitions, for DQN."""

Losses = Iterator[torch.Tensor]

# TorchRL sets the process's start method to spawn, and logs each new buffer to stdout.
multiprocessing.set_start_method(_START_METHOD, force=True)
logging.getLogger("torchrl").setLevel(logging.WARNING)


def train_policy(task: Task, progress: Progress = ignore_progress) -> Policy:
    """Train on the task's training bars. On one machine, a recipe always gives the same policy."""
    recipe, device = task.recipe, select_device()
    labels = recipe.archetype, recipe.algorithm
    progress("Training", 0, recipe.rounds)
    environment = TradingVectorEnv(task, EPISODE_COUNT)
    environment.reset(seed=derive_seed(recipe.seed, *labels, "episodes"))
    with use_seeded_rng(recipe.seed, *labels):
        network = _build_network(len(LEVEL_CHANGES), device)
        learner_type = _Dqn if recipe.algorithm == "dqn" else _Reinforce
        learner = learner_type(network, recipe.rounds, device)
        optimizer = torch.optim.Adam(learner.loss.parameters(), LEARNING_RATE)
        # Rewards are mostly noise, which only a decaying learning rate averages out.
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, recipe.rounds)
        for round_index in range(recipe.rounds):
            for loss in learner.iter_losses(_collect_episodes(environment, learner.actor, device)):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            schedule.step()
            progress("Training", round_index + 1, recipe.rounds)
    return _export_policy(task, network)


class _Dqn:
    """Mnih et al. 2015, with soft updates of the target network."""

    def __init__(self, network: MLP, rounds: int, device: str) -> None:
        actions = Categorical(len(LEVEL_CHANGES), device=device)
        greedy = QValueActor(network, in_keys=["observation"], spec=actions)
        self._exploration = EGreedyModule(actions, 1.0, 0.1, rounds // 2 + 1, device=device)
        self.actor = TensorDictSequential(greedy, self._exploration)
        # The Huber loss would downweight the rare large losses that the penalty targets.
        self.loss = DQNLoss(greedy, action_space=actions, loss_function="l2", delay_value=True)
        self.loss.make_value_estimator(gamma=DISCOUNT)
        self._target = SoftUpdate(self.loss, tau=0.05)
        storage = LazyTensorStorage(REPLAY_CAPACITY, device=device)
        self._replay_buffer = ReplayBuffer(storage=storage, batch_size=BATCH_SIZE)

    def iter_losses(self, episodes: TensorDict) -> Losses:
        self._replay_buffer.extend(episodes.reshape(-1))
        self._exploration.step()
        for _ in range(UPDATE_COUNT):
            yield self.loss(self._replay_buffer.sample())["loss"]
            self._target.step()


class _Reinforce:
    """Williams 1992: Monte Carlo returns minus a learned baseline."""

    def __init__(self, network: MLP, rounds: int, device: str) -> None:
        self.actor = ProbabilisticActor(
            TensorDictModule(network, ["observation"], ["logits"]),
            in_keys=["logits"],
            distribution_class=torch.distributions.Categorical,
        )
        baseline = ValueOperator(_build_network(1, device), in_keys=["observation"])
        self._advantage = TD1Estimator(gamma=DISCOUNT, value_network=baseline)
        self.loss = ReinforceLoss(self.actor, baseline, loss_critic_type="l2", functional=False)

    def iter_losses(self, episodes: TensorDict) -> Losses:
        # Otherwise the baseline would bootstrap the rewards after the episode's end.
        episodes["next", "terminated"] = episodes["next", "done"]
        with torch.no_grad():
            self._advantage(episodes)
        parts = self.loss(episodes)
        yield parts["loss_actor"] + parts["loss_value"]


def _build_network(width: int, device: str) -> MLP:
    relu = torch.nn.ReLU
    return MLP(len(FEATURES), width, num_cells=HIDDEN_WIDTHS, activation_class=relu, device=device)


def _collect_episodes(environment: TradingVectorEnv, actor: Any, device: str) -> TensorDict:
    """One episode in each environment, as (episodes, bars) in TorchRL's layout."""
    states, _ = environment.reset()
    steps = []
    with torch.no_grad(), set_exploration_type(ExplorationType.RANDOM):
        for _ in range(EPISODE_BARS):
            inputs = TensorDict(observation=states, batch_size=[len(states)], device=device)
            actions = actor(inputs)["action"].cpu().numpy()
            next_states, rewards, terminal, truncated, _ = environment.step(actions)
            steps.append((states, actions, next_states, rewards, terminal, terminal | truncated))
            states = next_states
    columns = zip(*steps, strict=True)
    before, action, after, reward, terminal, done = (np.stack(c, axis=1) for c in columns)
    outcome = {
        "observation": after,
        "reward": reward[..., None].astype(np.float32),
        "terminated": terminal[..., None],
        "done": done[..., None],
    }
    transitions = {"observation": before, "action": action, "next": outcome}
    return TensorDict(transitions, batch_size=action.shape, device=device)


def _export_policy(task: Task, network: MLP) -> Policy:
    layers = [
        (layer.weight.numpy(force=True).copy(), layer.bias.numpy(force=True).copy())
        for layer in network
        if isinstance(layer, torch.nn.Linear)
    ]
    if task.asset_count == 1:
        # These weights were never trained, and would act at random among several assets.
        layers[0][0][:, OTHERS] = 0
    seconds = task.prices.seconds[: len(task.training) + 1]
    metadata = PolicyMetadata(
        recipe=task.recipe,
        bars=len(seconds),
        assets=task.asset_count,
        first_second=int(seconds[0] % SECONDS_PER_DAY),
        bar_seconds=int(np.quantile(np.diff(seconds), 0.5, method="lower")),
    )
    return Policy(metadata, rescale_layers(layers))
