"""The settings that affect signal values. They are stored with the results."""

from typing import Any, Literal, Self

from pydantic import Field

from herdlab.core.errors import InputError, suggest_name
from herdlab.core.validation import Settings, validate_settings

MAX_TRADERS = 10_000
MAX_WINDOW_CELLS = 20_000_000

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"graph": "agreement", "lengths": "weight"},
}


class GeometrySettings(Settings):
    graph: Literal["excess", "agreement", "nearest", "lagged", "holdings", "correlation"] = "excess"
    """The rule that links two traders."""
    window: int = Field(100, ge=1, le=100_000)
    """Number of steps in each snapshot."""
    stride: int = Field(10, ge=1, le=100_000)
    """Number of steps between snapshots."""
    lengths: Literal["hops", "weight"] = "hops"
    """The length of an edge: 1, or its weight."""
    idleness: float = Field(0.5, ge=0, lt=1)
    """Probability that the random walk stays at its node."""
    threshold: float = Field(0.5, ge=0, lt=1)
    """`agreement` and `holdings`: the weight that an edge must exceed."""
    chance_links: float = Field(0.2, gt=0, le=100)
    """`excess` and `lagged`: expected number of edges of an independent trader."""
    correlation: float = Field(0.85, ge=-1, le=1)
    """`correlation`: minimum correlation of an edge outside the spanning tree."""
    neighbours: int = Field(10, ge=1)
    """`nearest`: number of nearest traders to which each trader is linked."""
    lag: int = Field(1, ge=1, le=1000)
    """`lagged`: number of steps between a leader's action and a follower's."""
    flow: Literal["alarms", "everywhere", "never"] = "alarms"
    """The snapshots at which the Ricci flow runs. `alarms` includes the last snapshot."""
    flow_step: float = Field(0.5, gt=0, lt=1)
    """Flow time per iteration."""
    flow_iterations: int = Field(20, ge=1, le=10_000)
    """Maximum number of flow iterations. A flow with no pinch by then is censored."""
    pinch: float = Field(3.0, gt=1)
    """An edge is cut at this multiple of its component's mean length."""
    exact: bool = False
    """Never sample edges or traders, regardless of the graph's size."""

    @classmethod
    def from_preset(
        cls, preset: str, source_defaults: dict[str, Any], overrides: dict[str, Any]
    ) -> Self:
        """Merge a preset, `source_defaults` and the user's `overrides`, in increasing priority."""
        if preset not in PRESETS:
            raise InputError(f"unknown preset {preset!r}", hint=suggest_name(preset, PRESETS))
        return validate_settings(cls, PRESETS[preset] | source_defaults | overrides)
