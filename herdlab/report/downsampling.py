"""Evenly spaced samples of actions and graphs, in bounded memory."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from herdlab.analysis.result import GraphSample
from herdlab.analysis.sources import ActionSource
from herdlab.core.array_types import AnyArray, Float32Array, FloatArray
from herdlab.geometry.actions import Actions
from herdlab.geometry.snapshot import Snapshot

UNDECIDED, SELL, HOLD, BUY, FAILED = range(5)
MAX_ASSETS = 32
MAX_STEPS = 50_000
MAX_ACTIONS = 16_000_000
MAX_POSITIONS = 500_000
MAX_FRAMES = 300
_MAX_ORDER_PARAMETER_ROWS = 20_000


class RowSampler:
    """Keeps every `stride`-th row of parallel arrays. The stride doubles to fit `max_row_count`."""

    def __init__(self, max_row_count: int) -> None:
        self.stride = 1
        self._max_row_count = max(1, min(max_row_count, MAX_STEPS))
        self._input_count = self._row_count = 0
        self._parts: list[Sequence[AnyArray]] = []

    def add(self, *arrays: AnyArray) -> None:
        part = [array[-self._input_count % self.stride :: self.stride].copy() for array in arrays]
        self._input_count += len(arrays[0])
        self._row_count += len(part[0])
        if len(part[0]) or not self._parts:
            self._parts.append(part)
        while self._row_count > self._max_row_count:
            self._parts = [[array[::2].copy() for array in self.arrays]]
            self._row_count = len(self._parts[0][0])
            self.stride *= 2

    @property
    def arrays(self) -> Sequence[AnyArray]:
        if self._parts[1:]:
            self._parts = [[np.concatenate(parts) for parts in zip(*self._parts, strict=True)]]
        return self._parts[0]


class Raster:
    """Each trader's action, size and position at the sampled steps."""

    def __init__(self, source: ActionSource) -> None:
        self._asset_indices = source.rank_assets()[:MAX_ASSETS]
        self.assets = [str(source.assets[index]) for index in self._asset_indices]
        self.total_asset_count = len(source.assets)
        cell_count = len(self.assets) * len(source.traders)
        self.actions = RowSampler(MAX_ACTIONS // cell_count)
        """Steps, and action codes of shape (steps, assets, traders)."""
        self.accounts = RowSampler(MAX_POSITIONS // cell_count)
        """Steps, then signed sizes and positions of that shape."""
        self.order_parameter = RowSampler(_MAX_ORDER_PARAMETER_ROWS)
        """Steps and values. An analysis keeps them only at snapshots."""

    def add(self, actions: Actions, order_parameter: FloatArray) -> None:
        assets = self._asset_indices
        codes = (actions.side + HOLD) * actions.decided + FAILED * actions.failed
        self.actions.add(actions.steps, codes[:, assets].astype(np.uint8))
        self.accounts.add(actions.steps, actions.size[:, assets], actions.position[:, assets])
        self.order_parameter.add(actions.steps, order_parameter)


class Frame(NamedTuple):
    """The drawn edges of one snapshot."""

    step: int
    total_edge_count: int
    edges: NDArray[np.uint16]
    curvature: Float32Array

    @classmethod
    def from_sample(cls, sample: GraphSample) -> Self:
        rows = np.array(sample.drawn, float).reshape(-1, 3)
        # In this order, the few negative edges are drawn over the many edges inside a herd.
        rows = rows[np.argsort(-rows[:, 2], kind="stable")]
        edges, curvature = rows[:, :2].astype(np.uint16), rows[:, 2].astype(np.float32)
        return cls(sample.step, sample.edges, edges, curvature)


class FrameSampler:
    """Keeps at most `MAX_FRAMES` evenly spaced snapshots.

    If `snapshot_count` is known in advance, no frame is computed and later dropped.
    """

    def __init__(self, snapshot_count: int = 0) -> None:
        self._frames: list[Frame] = []
        self._input_count, self._stride = 0, 1 + snapshot_count // MAX_FRAMES

    def add(self, snapshot: Snapshot) -> None:
        if not self._input_count % self._stride:
            self._frames.append(Frame.from_sample(GraphSample.from_snapshot(snapshot)))
        self._input_count += 1
        if len(self._frames) > MAX_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride

    def merge_frames(self, samples: Iterable[GraphSample]) -> list[Frame]:
        """Return the frames and the analysis's own `samples`, in step order."""
        by_step = {frame.step: frame for frame in [*self._frames, *map(Frame.from_sample, samples)]}
        return [by_step[step] for step in sorted(by_step)]
