"""A head's input features: a run's returns, and signals at each snapshot. Needs no torch.

A saved head was fitted to these definitions, so a change to one is a new version of its format.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.core.errors import InputError, suggest_name
from herdlab.detect.baselines.action_metrics import compute_negative_pinch_time
from herdlab.detect.baselines.registry import BASELINES
from herdlab.detect.order_parameter import ONSET_CONSECUTIVE_STEPS, OrderParameter
from herdlab.geometry.actions import Actions
from herdlab.geometry.settings import PRESETS, GeometrySettings
from herdlab.geometry.signals import vocabulary
from herdlab.geometry.snapshot import Snapshot, SnapshotBuilder

WINDOW, STRIDE = 100, 10
FIRST_STEP = WINDOW - 1
"""The step of the first snapshot and of the first forecast."""
FLOW_STRIDE = 50
"""A Ricci flow computes curvature up to 20 times, so its signals are held this many steps."""
CASCADE_STEPS = 150

CONDITIONINGS: dict[str, tuple[str, ...]] = {
    "geometry": ("mean-curvature", "pinch-time", "vocabulary"),
    "paper-geometry": ("paper-curvature", "tau-sing", "vocabulary"),
    "nothing": (),
    **{name: (name,) for name in BASELINES},
}
"""The signals that a head may be conditioned on."""
SIGNALS = tuple(sorted({name for names in CONDITIONINGS.values() for name in names}))

_FLOW_SIGNALS = ("pinch-time", "tau-sing", "price-flow")


@dataclass(frozen=True, eq=False)
class Features:
    returns: FloatArray
    """(steps, assets)."""
    signals: dict[str, FloatArray]
    """A value at each snapshot; NaN where it is undefined."""
    onset: int | None
    prefix_digest: str
    """A digest of the first window, which a run shares with its copies, forks and extensions."""

    @property
    def labeled_steps(self) -> range:
        """The steps whose forecast can be checked against the next step's return."""
        return range(FIRST_STEP, len(self.returns) - 1)

    @property
    def cascade_steps(self) -> range:
        """These start once the onset is confirmed, so that selecting them uses no outcome."""
        if self.onset is None:
            return range(0)
        first = self.onset + ONSET_CONSECUTIVE_STEPS - 1
        return range(max(first, FIRST_STEP), min(first + CASCADE_STEPS, len(self.returns) - 1))

    def stack_signals(self, signals: Sequence[str]) -> FloatArray:
        """(snapshots, signals)."""
        row_count = (len(self.returns) - WINDOW) // STRIDE + 1
        return np.reshape([self.signals[name] for name in signals], (len(signals), row_count)).T


def get_conditioning_signals(conditioning: str) -> tuple[str, ...]:
    if conditioning not in CONDITIONINGS:
        hint = suggest_name(conditioning, CONDITIONINGS)
        raise InputError("must name a signal set", parameter="on", value=conditioning, hint=hint)
    return CONDITIONINGS[conditioning]


def compute_features(chunks: Iterable[Actions], signals: Sequence[str]) -> Features:
    """Compute `signals` from all steps of a run, with one window of actions in memory."""
    order_parameter, digest = OrderParameter(), blake2b(digest_size=12)
    series: dict[str, list[float]] = {name: [] for name in signals}
    presets = sorted({_get_preset(name) for name in signals})
    builders: dict[str, SnapshotBuilder] = {}
    returns: list[FloatArray] = []
    for chunk in chunks:
        assert chunk.returns is not None
        builders = builders or {name: _create_builder(chunk, name) for name in presets}
        for preset, builder in builders.items():
            preset_series = {name: series[name] for name in signals if _get_preset(name) == preset}
            for snapshot in builder.add_steps(chunk):
                for name, values in preset_series.items():
                    is_held = name in _FLOW_SIGNALS and len(values) % (FLOW_STRIDE // STRIDE)
                    values.append(values[-1] if is_held else _compute_signal(name, snapshot))
        if chunk.steps[0] < WINDOW:
            digest.update(chunk.side[chunk.steps < WINDOW].tobytes())
        order_parameter.update(chunk)
        returns.append(chunk.returns)
    all_returns = np.concatenate(returns)
    digest.update(all_returns[:WINDOW].tobytes())
    arrays = {name: np.array(values, np.float64) for name, values in series.items()}
    return Features(all_returns, arrays, order_parameter.onset, digest.hexdigest())


def _get_preset(signal: str) -> str:
    if signal in BASELINES:
        return "paper" if BASELINES[signal].input_kind == "paper graph" else "default"
    return "paper" if "paper" in signal else "default"


def _create_builder(chunk: Actions, preset: str) -> SnapshotBuilder:
    _, asset_count, trader_count = chunk.side.shape
    settings = GeometrySettings(**PRESETS[preset], window=WINDOW, stride=STRIDE)
    return SnapshotBuilder(range(trader_count), asset_count, settings, 1)


def _compute_signal(signal: str, snapshot: Snapshot) -> float:
    if signal == "pinch-time":
        return -compute_negative_pinch_time(snapshot)
    if signal == "vocabulary":
        return vocabulary(snapshot) or np.nan
    return BASELINES[signal].measure(snapshot) if signal in BASELINES else snapshot.curvature.mean
