"""A trained policy: its file, and its decisions in exact arithmetic, with no torch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from herdlab.core.array_types import Float32Array, IntArray
from herdlab.core.validation import Settings
from herdlab.learn.traders import observations
from herdlab.learn.traders.observations import FEATURES, LEVEL_CHANGES, LEVEL_COUNT, SECONDS_PER_DAY
from herdlab.learn.traders.recipe import Recipe
from herdlab.learn.weights import Arrays, WeightsFormat

Layer = tuple[Float32Array, Float32Array]
"""Weights (outputs, inputs) and biases (outputs,)."""

MAX_LAYERS = 8
# With these limits no sum of fixed-point products reaches 2**63.
MAX_WIDTH, MAX_WEIGHT, MAX_ACTIVATION, FRACTION_BITS = 256, 128, 2**30, 16


class PolicyMetadata(Settings):
    recipe: Recipe
    bars: int = Field(ge=1)
    assets: int = Field(ge=1)
    """The numbers of bars and assets in the training data."""
    first_second: int = Field(ge=0, lt=SECONDS_PER_DAY)
    bar_seconds: int = Field(ge=0, lt=2**63)
    """The time of day of the first bar, and a bar's length. A market's clock copies both."""


FORMAT = WeightsFormat("policy", 1, PolicyMetadata, max_bytes=2_000_000)


class Policy:
    """A network of ReLU layers that scores the actions. The trader takes the best."""

    def __init__(self, metadata: PolicyMetadata, layers: Sequence[Layer]) -> None:
        _validate_layers(layers)
        self.metadata = metadata
        self.layers = layers

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        metadata, arrays = FORMAT.deserialize(data)
        names = [(f"{n}.weight", f"{n}.bias") for n in range(len(arrays) // 2)]
        if arrays.keys() != {name for pair in names for name in pair}:
            raise FORMAT.build_error("its arrays are not the weights and biases of numbered layers")
        return cls(metadata, [(arrays[weight], arrays[bias]) for weight, bias in names])

    def to_bytes(self) -> bytes:
        return FORMAT.serialize(self.metadata, self.arrays)

    @property
    def arrays(self) -> Arrays:
        return {
            f"{index}.{part}": array
            for index, layer in enumerate(self.layers)
            for part, array in zip(("weight", "bias"), layer, strict=True)
        }

    def select_actions(self, states: ArrayLike) -> IntArray:
        """The best action in each state, (..., 7) to (...).

        In floating point, BLAS's summation order could flip a near tie and so change the rest of
        a run. The network therefore uses fixed-point integers.
        """
        values = _to_fixed_point(states)
        *hidden, (weight, bias) = self._fixed_point_layers
        for hidden_weight, hidden_bias in hidden:
            values = (values @ hidden_weight >> FRACTION_BITS) + hidden_bias
            values = np.minimum(np.maximum(values, 0), MAX_ACTIVATION)
        best: IntArray = ((values @ weight >> FRACTION_BITS) + bias).argmax(axis=-1)
        return best

    def compute_next_levels(self, features: ArrayLike) -> IntArray:
        """Map observations (..., 6) to the next level from each level (..., 3)."""
        levels = np.arange(LEVEL_COUNT)
        states = observations.build_states(np.asarray(features)[..., None, :], levels)
        return observations.apply_actions(levels, self.select_actions(states))

    @cached_property
    def _fixed_point_layers(self) -> list[tuple[IntArray, IntArray]]:
        return [(_to_fixed_point(w).T, _to_fixed_point(b)) for w, b in self.layers]


def rescale_layers(layers: Sequence[Layer]) -> list[Layer]:
    """Shrink layers whose weights are too large. Scaling a ReLU layer changes no decision."""
    rescaled, total_scale = [], 1.0
    for weight, bias in layers:
        largest = max(np.abs(weight).max(), total_scale * np.abs(bias).max(), MAX_WEIGHT / 2)
        scale = MAX_WEIGHT / 2 / float(largest)
        total_scale *= scale
        rescaled.append((weight * np.float32(scale), bias * np.float32(total_scale)))
    return rescaled


def _to_fixed_point(values: ArrayLike) -> IntArray:
    return np.asarray(np.rint(np.asarray(values, np.float64) * 2**FRACTION_BITS), np.int64)


def _validate_layers(layers: Sequence[Layer]) -> None:
    if not 1 <= len(layers) <= MAX_LAYERS:
        raise FORMAT.build_error(f"a policy has 1 to {MAX_LAYERS} layers, not {len(layers)}")
    width = len(FEATURES)
    for index, (weight, bias) in enumerate(layers):
        if weight.dtype != np.float32 or bias.dtype != np.float32:
            raise FORMAT.build_error(f"layer {index} is not of 32-bit floats")
        if bias.ndim != 1 or weight.shape != (len(bias), width):
            raise FORMAT.build_error(f"the shape of layer {index} does not fit its {width} inputs")
        width = len(bias)
        if not 1 <= width <= MAX_WIDTH:
            raise FORMAT.build_error(f"layer {index} has {width} outputs, not 1 to {MAX_WIDTH}")
        if not ((np.abs(weight) <= MAX_WEIGHT).all() and (np.abs(bias) <= MAX_WEIGHT).all()):
            raise FORMAT.build_error(f"layer {index} has a weight beyond {MAX_WEIGHT}")
    if width != len(LEVEL_CHANGES):
        raise FORMAT.build_error(f"it scores {width} actions, not {len(LEVEL_CHANGES)}")
