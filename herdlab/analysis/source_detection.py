"""Whether an argument is a run file or a saved analysis. Anything else is a table."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from herdlab.core.errors import InputError
from herdlab.core.messages import Command, Message
from herdlab.core.output_files import is_run_file

ANALYSIS_FORMAT = "herdlab analysis"
_HEADER_SIZE = 2**20


def unwrap_source(source: object) -> object:
    """Return the only item of a one-item list or tuple, and anything else unchanged."""
    return source[0] if isinstance(source, list | tuple) and len(source) == 1 else source


def find_path(source: object) -> Path | None:
    """Return the single path that `source` names. A `Run` is path-like."""
    return Path(item) if isinstance(item := unwrap_source(source), str | PathLike) else None


def find_run_path(source: object) -> Path | None:
    """Return the path of the run file that `source` names, or None if it is something else."""
    return path if (path := find_path(source)) and is_run_file(path) else None


def find_analysis_path(source: object) -> Path | None:
    """Return the path of the saved analysis that `source` names, or None."""
    if (path := find_path(source)) and path.suffix.lower() == ".json":
        # A tape can be JSON too. The table reader reports a file that cannot be opened.
        with suppress(OSError), path.open("rb") as file:
            return path if f'"{ANALYSIS_FORMAT}"'.encode() in file.read(_HEADER_SIZE) else None
    return None


def require_run_path(source: object) -> Path:
    """Return the run file's path. A missing file passes, so that its reader reports it."""
    if not (path := find_path(source)):
        hint = "pass a Run or a run file's path"
        raise InputError(f"a {type(source).__name__} is not a run", hint=hint)
    if path.exists() and not is_run_file(path):
        hint = Message("give one that ", Command("run"), " wrote")
        raise InputError(f"{path} is not a run file", hint=hint)
    return path
