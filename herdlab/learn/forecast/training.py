"""Training in two stages: the whole network on prices, then its conditioning on signals."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch

from herdlab.core.array_types import Float32Array
from herdlab.core.errors import InputError
from herdlab.core.progress import Progress, ignore_progress
from herdlab.learn.forecast.checkpoint import Head
from herdlab.learn.forecast.dataset import Examples, build_examples
from herdlab.learn.forecast.encoders import RankEncoder, Tokenizer
from herdlab.learn.forecast.features import Features
from herdlab.learn.forecast.network import Network
from herdlab.learn.forecast.results import Skill
from herdlab.learn.torch_utils import select_device, use_seeded_rng

_MAX_TRAINING_ROWS, _MAX_VALIDATION_ROWS = 200_000, 20_000
_BATCH_SIZE, _WARMUP_UPDATES = 256, 20
_MIN_EPOCH, _MAX_EPOCH = 10, 300
"""Bounds on the updates between two validations, which are otherwise one epoch apart."""
_MAX_EPOCH_COUNT = 30


@dataclass(frozen=True)
class Stage:
    label: str
    """Shown as progress, and hashed into the stage's seed."""
    update_count: int
    learning_rate: float


PRICE_STAGE = Stage("Learning from prices", 2000, 5e-3)
SIGNAL_STAGE = Stage("Learning from signals", 300, 1e-2)


class Trainer:
    """Trains on prices once, then fits heads that differ only in their conditioning signals.

    The heads share the first stage and the batch order, which allows paired comparisons.
    """

    def __init__(
        self,
        training: Sequence[Features],
        validation: Sequence[Features],
        seed: int,
        progress: Progress = ignore_progress,
        stages: tuple[Stage, Stage] = (PRICE_STAGE, SIGNAL_STAGE),
    ) -> None:
        self.training = build_examples(training, limit=_MAX_TRAINING_ROWS)
        self.validation = build_examples(validation, limit=_MAX_VALIDATION_ROWS)
        is_varying = self.training.scale > 0
        if not is_varying.any():
            raise InputError("the price is constant in the training runs", hint="give other runs")
        self.tokenizer = Tokenizer.fit(self.training.history[is_varying])
        self._seed, self._progress = seed, progress
        self._digests = tuple(sorted({run.prefix_digest for run in (*training, *validation)}))
        self._row_indices = torch.from_numpy(np.flatnonzero(is_varying))
        self._bars = self.tokenizer.embed_bars(self.training.history)
        self._validation_bars = self.tokenizer.embed_bars(self.validation.history)
        price_stage, self._signal_stage = stages
        with use_seeded_rng(seed, "forecast", "weights"):
            self._price_network = Network().to(select_device())
        self._fit_stage(self._price_network, (), price_stage)

    def fit_head(self, signals: Sequence[str]) -> Head:
        """If `signals` do not help on the validation runs, the head has none."""
        network = deepcopy(self._price_network)
        for name, weights in network.named_parameters():
            weights.requires_grad_("modulation" in name or "condition" in name)
        encoder = self._fit_stage(network, signals, self._signal_stage)
        if not network.condition.weight.any():
            signals, encoder = (), RankEncoder(encoder.knots[:0])
        return Head(tuple(signals), self.tokenizer, encoder, network, self._seed, self._digests)

    def evaluate_head(self, head: Head) -> Skill:
        """The errors of `head` on the validation examples."""
        examples = self.validation
        previous = examples.history[:, -1] * examples.scale
        compared = head.predict_returns(examples), examples.actual, previous
        return Skill.from_forecasts(*(each[:, None] for each in compared))

    def _fit_stage(self, network: Network, signals: Sequence[str], stage: Stage) -> RankEncoder:
        """Minimize the absolute error, and keep the weights with the lowest validation loss."""
        values = self.training.gather_signals(signals)
        encoder = RankEncoder.fit(values)
        arrays = self._bars, encoder.encode_conditions(values), self.training.target
        bars, conditions, target = (torch.from_numpy(each).to(select_device()) for each in arrays)
        held_out = encoder.encode_conditions(self.validation.gather_signals(signals))

        def create_checkpoint() -> tuple[float, dict[str, torch.Tensor]]:
            predictions = network.predict_batches(self._validation_bars, held_out)
            return _compute_loss(predictions, self.validation), deepcopy(network.state_dict())

        epoch_size = min(max(len(self._row_indices) // _BATCH_SIZE, _MIN_EPOCH), _MAX_EPOCH)
        update_count = min(stage.update_count, _MAX_EPOCH_COUNT * epoch_size)
        params = [weights for weights in network.parameters() if weights.requires_grad]
        optimizer = torch.optim.AdamW(params, stage.learning_rate, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda update: min((update + 1) / _WARMUP_UPDATES, 1 - update / update_count)
        )
        with use_seeded_rng(self._seed, "forecast", stage.label):
            checkpoints = [create_checkpoint()]
            for update in range(1, update_count + 1):
                rows = self._row_indices[torch.randint(len(self._row_indices), (_BATCH_SIZE,))]
                optimizer.zero_grad()
                (network(bars[rows], conditions[rows]) - target[rows]).abs().mean().backward()
                optimizer.step()
                schedule.step()
                if (update_count - update) % epoch_size == 0:
                    checkpoints.append(create_checkpoint())
                self._progress(stage.label, update, update_count)
        network.load_state_dict(min(checkpoints, key=lambda checkpoint: checkpoint[0])[1])
        return encoder


def _compute_loss(predictions: Float32Array, examples: Examples) -> float:
    # In float64, since a jump after a constant period can be a million times its scale.
    errors = np.abs(predictions.astype(np.float64) - examples.target)
    return float((errors * (examples.scale > 0)).mean())
