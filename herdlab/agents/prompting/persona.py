"""A persona: the TOML description of an LLM trader's strategy and traits."""

from collections.abc import Callable
from functools import lru_cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from herdlab.agents.prompting.cues import LEVELS, Action, Cue, normalize_keywords
from herdlab.core.errors import InputError, error_context, suggest_name
from herdlab.core.validation import Settings, parse_toml, validate_settings

BUILTIN_DIRECTORY = files("herdlab.personas")

TextReader = Callable[[str, Traversable | None], str]
"""Returns the text of the built-in file if it exists, else of the named file."""


class Example(Settings):
    when: dict[str, str]
    """The level of each cue that the trader sees."""
    action: Action
    reason: str = Field("", max_length=500)

    _normalize = field_validator("when", "action", mode="before")(normalize_keywords)

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        for cue, name in self.when.items():
            if cue not in LEVELS:
                raise ValueError(f"unknown cue {cue!r}; {suggest_name(cue, LEVELS)}")
            if name not in LEVELS[cue]:
                raise ValueError(f"{cue} cannot be {name!r}; choose from {', '.join(LEVELS[cue])}")
        return self

    def get_levels(self) -> dict[Cue, int]:
        return {cue: names[self.when[cue]] for cue, names in LEVELS.items() if cue in self.when}


class Persona(Settings):
    description: str = Field(min_length=1, max_length=10_000)
    """Prose addressed to the model."""
    risk_appetite: float = Field(0.5, gt=0, le=1)
    """Scales the size of a trade."""
    momentum_horizon: int = Field(10, ge=1, le=100_000)
    """Number of steps over which the trend is measured."""
    herding: float = Field(0.5, ge=0, le=1)
    """Probability that a prompt includes the neighbours' actions and posts."""
    attends: dict[str, Literal["follow", "oppose", "watch"]] = Field(
        default={"trend": "watch", "value": "watch", "news": "watch"}
    )
    """The cues in its prompts, each with the reaction that the probe expects."""
    examples: tuple[Example, ...] = Field((), max_length=50)

    _normalize = field_validator("attends", mode="before")(normalize_keywords)

    @model_validator(mode="after")
    def _check_cues(self) -> Self:
        for cue in self.attends:
            if cue not in LEVELS:
                raise ValueError(f"attends: unknown cue {cue!r}; {suggest_name(cue, LEVELS)}")
        return self

    def __hash__(self) -> int:
        return hash(self.description)


def list_toml_names(directory: Traversable) -> list[str]:
    file_names = (file.name for file in directory.iterdir())
    return sorted(name.removesuffix(".toml") for name in file_names if name.endswith(".toml"))


def list_builtin_personas() -> list[str]:
    return list_toml_names(BUILTIN_DIRECTORY)


def read_named_file(kind: str, name: str, directory: Traversable, read_text: TextReader) -> str:
    """Read a built-in file in `directory` by its bare name, or a user's file by its path."""
    if any(character in name for character in "./\\"):
        return read_text(name, None)
    # The laboratory scenarios' files are kept apart, so that they are neither listed nor probed.
    subdirectory = directory / "laboratory" if name.startswith("lab-") else directory
    try:
        return read_text(name, subdirectory / f"{name}.toml")
    except InputError:
        hint = suggest_name(name, list_toml_names(directory))
        raise InputError(f"unknown {kind} {name!r} (a path ends in .toml)", hint=hint) from None


def load_persona(name: str, read_text: TextReader) -> Persona:
    text = read_named_file("persona", name, BUILTIN_DIRECTORY, read_text)
    with error_context(name):
        return _parse_persona(text)


@lru_cache(maxsize=1024)
def _parse_persona(text: str) -> Persona:
    return validate_settings(Persona, parse_toml(text))
