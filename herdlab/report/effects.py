"""The result of `explain`, as the page of the explained run shows it."""

from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from herdlab.core.errors import InputError
from herdlab.core.messages import Command, Message

_FILE_NAME = "explanation.json"


class Effect(BaseModel):
    source: str
    effect: FiniteFloat | None
    low: FiniteFloat | None
    high: FiniteFloat | None


class Effects(BaseModel):
    """The keys of an explanation's JSON that a page uses."""

    parent_digest: str
    at: int
    measure: str
    replicates: int
    sentence: str
    effects: list[Effect]
    runs: int
    finished: int


def load_effects(explanation: Any) -> Effects:
    """`explanation` is an `Explanation`, its directory or its JSON file."""
    hint = Message("give the output of ", Command("explain"))
    try:
        if not isinstance(explanation, str | PathLike):
            return Effects.model_validate(getattr(explanation, "to_dict", dict)())
        path = Path(explanation)
        return Effects.model_validate_json(
            (path / _FILE_NAME if path.is_dir() else path).read_bytes()
        )
    except OSError as error:
        message = f"cannot be read ({error.strerror})"
    except ValidationError:
        message = "is not an explanation"
    raise InputError(message, parameter="explanation", value=str(explanation)[:200], hint=hint)


def find_effects(run_path: Path, digest: str) -> Effects | None:
    """Look for this run's explanation under its default name, beside the run and here."""
    name = f"{run_path.name.removesuffix('.xz').removesuffix('.db')}-explain"
    for directory in (run_path.parent / name, Path(name)):
        try:
            effects = load_effects(directory)
        except InputError:
            continue
        if effects.parent_digest == digest:
            return effects
    return None
