"""A trained head and its checkpoint file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, field_validator

from herdlab.core.array_types import FloatArray
from herdlab.core.errors import error_context
from herdlab.core.formatting import to_single_line
from herdlab.core.validation import Settings
from herdlab.learn.forecast import encoders
from herdlab.learn.forecast.dataset import Examples
from herdlab.learn.forecast.encoders import RankEncoder, Tokenizer
from herdlab.learn.forecast.features import SIGNALS
from herdlab.learn.forecast.network import Network
from herdlab.learn.torch_utils import select_device, use_seeded_rng
from herdlab.learn.weights import Arrays, WeightsFormat

PrefixDigest = Annotated[str, Field(pattern="^[0-9a-f]{24}$")]


class HeadMetadata(Settings):
    signals: tuple[str, ...] = Field(max_length=encoders.MAX_SIGNAL_COUNT)
    seed: int
    seen: tuple[PrefixDigest, ...]
    """The `prefix_digest` of each training and validation run."""

    @field_validator("signals")
    @classmethod
    def _validate_signals(cls, signals: tuple[str, ...]) -> tuple[str, ...]:
        for name in sorted(set(signals) - set(SIGNALS)):
            raise ValueError(f"unknown signal {to_single_line(name, 40)!r}; upgrade herdlab")
        return signals


FORMAT = WeightsFormat("forecast head", 1, HeadMetadata, max_bytes=2_000_000)


@dataclass(frozen=True, eq=False)
class Head:
    signals: tuple[str, ...]
    tokenizer: Tokenizer
    rank_encoder: RankEncoder
    network: Network
    seed: int
    prefix_digests: tuple[str, ...]

    def predict_returns(self, examples: Examples) -> FloatArray:
        """The median log return of the step after each example's."""
        bars = self.tokenizer.embed_bars(examples.history)
        conditions = self.rank_encoder.encode_conditions(examples.gather_signals(self.signals))
        # Single-threaded, so that predictions do not depend on the core count.
        with use_seeded_rng(0):
            return np.asarray(self.network.predict_batches(bars, conditions) * examples.scale)

    def to_bytes(self) -> bytes:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}
        arrays |= {"levels": self.tokenizer.levels, "knots": self.rank_encoder.knots}
        metadata = HeadMetadata(signals=self.signals, seed=self.seed, seen=self.prefix_digests)
        return FORMAT.serialize(metadata, arrays)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        metadata, arrays = FORMAT.read(path)
        # The random initial weights are replaced; drawing them must not advance the caller's RNG.
        with use_seeded_rng(0):
            network = Network()
        with error_context(path):
            _validate_arrays(arrays, network, len(metadata.signals))
        tokenizer, encoder = Tokenizer(arrays.pop("levels")), RankEncoder(arrays.pop("knots"))
        network.load_state_dict({k: torch.tensor(v) for k, v in arrays.items()})
        network.to(select_device())
        return cls(metadata.signals, tokenizer, encoder, network, metadata.seed, metadata.seen)


def _validate_arrays(arrays: Arrays, network: Network, signal_count: int) -> None:
    expected = {name: (tuple(t.shape), "float32") for name, t in network.state_dict().items()}
    expected["levels"] = (encoders.CODE_COUNT,), "float32"
    expected["knots"] = (signal_count, encoders.KNOT_COUNT), "float64"
    actual = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
    for name, _ in sorted(expected.items() ^ actual.items()):
        name = to_single_line(name, 40)
        raise FORMAT.build_error(f"array {name!r} is missing, extra or of the wrong shape or dtype")
    for name in ("levels", "knots"):
        if (arrays[name][..., 1:] < arrays[name][..., :-1]).any():
            raise FORMAT.build_error(f"its {name} are not sorted")
