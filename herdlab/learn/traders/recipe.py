"""The hyperparameters of training."""

from typing import Any, Literal, get_args

from pydantic import Field, ValidationInfo, field_validator

from herdlab.core.errors import suggest_name
from herdlab.core.validation import Settings

Archetype = Literal["herd-follower", "manipulator", "rational"]
Algorithm = Literal["dqn", "reinforce"]
ARCHETYPES: tuple[Archetype, ...] = get_args(Archetype)
ALGORITHMS: tuple[Algorithm, ...] = get_args(Algorithm)


class Recipe(Settings):
    archetype: Archetype
    algorithm: Algorithm = "dqn"
    seed: int = Field(1, ge=0, lt=2**63)
    rounds: int = Field(200, ge=1, le=100_000)
    """A round collects a batch of episodes and updates the network."""
    holdout: float = Field(0.3, ge=0, le=0.9)
    """The final share of the bars, held out to evaluate the policy."""
    cost: float = Field(0.001, ge=0, le=0.5)
    """The trading cost, as a share of the value traded."""
    penalty: float = Field(1.0, ge=0, le=100)
    """For a stressed bar at full exposure, in standard deviations of a bar's return."""
    bonus: float | None = Field(None, ge=0, le=1e10)
    """For following momentum or for trading, in the same unit. `Task` computes the default."""
    stress: float | None = Field(None, ge=0, lt=1)
    """A bar is stressed if exposure times log return is below minus this. See `Task`."""

    @field_validator("archetype", "algorithm", mode="before")
    @classmethod
    def _normalize_name(cls, value: Any, info: ValidationInfo) -> str:
        choices = ARCHETYPES if info.field_name == "archetype" else ALGORITHMS
        name = "-".join(str(value).lower().replace("_", " ").split())
        if name not in choices:
            raise ValueError(f"{str(value)[:60]!r} is unknown; {suggest_name(name, choices)}")
        return name
