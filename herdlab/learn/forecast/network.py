"""A small transformer over bars, conditioned through AdaLN-Zero (Peebles and Xie, 2023)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from herdlab.core.array_types import Float32Array
from herdlab.learn.forecast.dataset import BAR_STEPS, BARS
from herdlab.learn.forecast.encoders import CONDITION_WIDTH

WIDTH, BLOCKS, ATTENTION_HEADS = 32, 2, 2
_INFERENCE_BATCH_SIZE = 1024


def _build_zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _apply_adaln(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(x, (WIDTH,)), 1 + scale)


class Block(nn.Module):
    """x + gate * f(norm(x) * (1 + scale) + shift), with f attention and then an MLP.

    Shift, scale and gate are linear in the condition and start at 0: a new block is the identity.
    """

    def __init__(self) -> None:
        super().__init__()
        self.modulation = _build_zero_linear(WIDTH, 6 * WIDTH)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.perceptron = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, condition: Tensor, output_bars: int = BARS) -> Tensor:
        """(rows, BARS, WIDTH) to the last `output_bars` bars. No causal mask is needed."""
        shift, scale, gate, *mlp_modulation = self.modulation(condition)[:, None].chunk(6, dim=2)
        normed = _apply_adaln(x, shift, scale)
        parts = self.query(normed[:, -output_bars:]), *self.key_value(normed).chunk(2, dim=2)
        heads = (part.unflatten(2, (ATTENTION_HEADS, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = torch.addcmul(x[:, -output_bars:], gate, self.merge(attended))
        shift, scale, gate = mlp_modulation
        return torch.addcmul(x, gate, self.perceptron(_apply_adaln(x, shift, scale)))


class Network(nn.Module):
    """Bars (rows, BARS, BAR_STEPS) and conditions (rows, CONDITION_WIDTH) to scaled returns."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Linear(BAR_STEPS, WIDTH)
        self.position = nn.Parameter(0.5 * torch.randn(BARS, WIDTH))
        self.condition = nn.Linear(CONDITION_WIDTH, WIDTH)
        # With zero weights, adding signals does not change a network trained on prices alone.
        nn.init.zeros_(self.condition.weight)
        nn.init.normal_(self.condition.bias)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCKS))
        self.modulation = _build_zero_linear(WIDTH, 2 * WIDTH)
        self.readout = _build_zero_linear(WIDTH, 1)

    def forward(self, bars: Tensor, conditions: Tensor) -> Tensor:
        x = self.embedding(bars) + self.position
        condition = functional.silu(self.condition(conditions))
        *hidden_blocks, last_block = self.blocks
        for block in hidden_blocks:
            x = block(x, condition)
        # Only the latest bar is read out, so the last block computes no other.
        x = last_block(x, condition, output_bars=1)[:, 0]
        return self.readout(_apply_adaln(x, *self.modulation(condition).chunk(2, dim=1)))[:, 0]

    def predict_batches(self, bars: Float32Array, conditions: Float32Array) -> Float32Array:
        batches = (torch.from_numpy(x).split(_INFERENCE_BATCH_SIZE) for x in (bars, conditions))
        device = self.position.device
        with torch.inference_mode():
            parts = [self(b.to(device), c.to(device)) for b, c in zip(*batches, strict=True)]
        return np.asarray(torch.cat(parts).cpu())
