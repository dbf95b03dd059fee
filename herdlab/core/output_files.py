"""Output files: written atomically, by one writer, and overwritten only on request."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from herdlab.core.errors import InputError, describe_machine_error, translate_machine_errors
from herdlab.core.messages import Message, Option

_SQLITE_HEADER = b"SQLite format 3\0"


def is_run_file(path: Path) -> bool:
    """Whether `path` has a run file's extension or is an SQLite database."""
    if path.name.lower().endswith((".db", ".db.xz")):
        return True
    # The reader reports why a file cannot be opened.
    with suppress(OSError):
        # A database in use is not opened here: closing it would drop this process's locks on it.
        if Path(f"{path}-shm").exists():
            return True
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return False


def find_unused_path(stem: str, suffix: str) -> Path:
    """An unused name in the current directory: run.db, then run-2.db and so on."""
    names = (Path(f"{stem}-{n}{suffix}" if n > 1 else stem + suffix) for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def check_output(path: str | os.PathLike[str], *, overwrite: bool) -> Path:
    """Refuse a path that exists or cannot be written, before any work is done."""
    target = Path(path)
    try:
        if target.exists():
            _check_replaceable(target, overwrite)
        directory = _resolve_path(target).parent
        directory.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(
            f"{target.parent} is not a directory", hint="choose another path"
        ) from None
    except OSError as error:
        cause = describe_machine_error(error)
        assert cause
        context = f"{target} cannot be written"
        raise InputError(cause.message, hint=cause.hint, context=context) from None
    if not os.access(directory, os.W_OK):
        raise InputError(f"{directory} is read-only", hint="choose another directory")
    return target


def check_outputs(
    sources: Iterable[Path], outputs: Iterable[Path | None], *, overwrite: bool
) -> None:
    """Even with `overwrite`, no output may replace an input or another output."""
    identities = {_get_file_identity(source) for source in sources}
    for output in filter(None, outputs):
        if _get_file_identity(output) in identities:
            raise InputError(f"{output} is named twice", hint="use a separate file for each output")
        identities.add(_get_file_identity(output))
        check_output(output, overwrite=overwrite)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` only if the block finishes.

    For any output but a run file, which may hold replies that were paid for.
    """
    with lock_output(target):
        if target.exists() and is_run_file(target):
            raise InputError(
                f"{target} is a run file, which only a run can replace", hint="use another name"
            )
        with replace_on_success(target) as temp_path:
            yield temp_path


@contextmanager
def lock_output(target: Path) -> Iterator[None]:
    """Take the write lock on `target`. The system releases it if the process is killed."""
    from filelock import FileLock, Timeout

    resolved_path = _resolve_path(target)
    lock = FileLock(
        resolved_path.with_name(f".{resolved_path.name}.lock"), blocking=False, thread_local=False
    )
    with translate_machine_errors(f"{target} could not be written"):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"{target} is being written by another command", hint="wait for it, or stop it"
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


@contextmanager
def replace_on_success(target: Path) -> Iterator[Path]:
    """`write_atomically`, for a caller that already holds the lock."""
    resolved_path = _resolve_path(target)
    # Always the same name, so that the next attempt deletes the file of a killed one.
    temp_path = resolved_path.with_name(f".part.{target.name}")
    with translate_machine_errors(f"{target} could not be written"):
        temp_path.unlink(missing_ok=True)
        try:
            yield temp_path
            with suppress(OSError):
                shutil.copymode(resolved_path, temp_path)
            temp_path.replace(resolved_path)
        finally:
            temp_path.unlink(missing_ok=True)


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """A directory under TMPDIR that is deleted when the block ends."""
    with translate_machine_errors("no temporary directory could be created (TMPDIR)"):
        directory = TemporaryDirectory(prefix="herdlab-", ignore_cleanup_errors=True)
    with directory:
        yield Path(directory.name)


def _check_replaceable(target: Path, overwrite: bool) -> None:
    if not target.is_file():
        kind = "a directory" if target.is_dir() else "a pipe or a device"
        raise InputError(f"{target} is {kind}", hint="name a file")
    if not overwrite:
        hint = Message("choose another name, or pass ", Option("overwrite", True), " to replace it")
        raise InputError(f"{target} exists", hint=hint)
    if not os.access(target, os.W_OK):
        raise InputError(f"{target} is read-only", hint="choose another name")


def _resolve_path(path: Path) -> Path:
    """Follow symbolic links. `Path.resolve` raises on a loop before Python 3.13."""
    return Path(os.path.realpath(path))


def _get_file_identity(path: Path) -> object:
    """The same for two names of one file, also on a disk that ignores letter case."""
    try:
        status = path.stat()
    except OSError:
        return _resolve_path(path)
    return status.st_dev, status.st_ino
