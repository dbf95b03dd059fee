"""Device selection and deterministic execution for torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from herdlab.core.rng import derive_seed


def select_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@contextmanager
def use_seeded_rng(seed: int, *labels: object) -> Iterator[None]:
    """Use the RNG stream `labels` and one thread, then restore the caller's state.

    Summation order depends on the thread count, and the networks are too small to gain from more.
    """
    thread_count = torch.get_num_threads()
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(derive_seed(seed, *labels) % 2**63)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
