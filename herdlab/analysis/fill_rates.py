"""How much of what a herd ordered was executed."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from herdlab.geometry.snapshot import Snapshot


def compute_fill_rate(snapshot: Snapshot, herd: Iterable[Any]) -> float | None:
    """Return the quantity traded in the snapshot's window over that ordered, averaged over `herd`.

    None if no member ordered anything.
    """
    names = set(herd)
    columns = [index for index, name in enumerate(snapshot.graph.nodes) if name in names]
    ordered = np.abs(snapshot.actions.size[1:, :, columns]).sum(axis=(0, 1))
    traded = np.abs(np.diff(snapshot.actions.position[..., columns], axis=0)).sum(axis=(0, 1))
    rates = np.minimum(traded[ordered > 0] / ordered[ordered > 0], 1)
    return float(rates.mean()) if len(rates) else None
