"""Random streams derived from a seed and a stable label, independent of each other."""

from hashlib import blake2b
from random import Random


def derive_seed(seed: int, *label: object) -> int:
    """A 128-bit seed for the stream identified by `label`, the same on every platform."""
    key = "\0".join(map(str, (seed, *label))).encode()
    return int.from_bytes(blake2b(key, digest_size=16).digest(), "big")


def create_rng(seed: int, *label: object) -> Random:
    """The stream identified by `label`. Single draws cost a fraction of NumPy's."""
    return Random(derive_seed(seed, *label))
