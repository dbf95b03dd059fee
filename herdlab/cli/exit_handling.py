"""Signals and exit codes: a failed command cleans up and prints one line."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from herdlab.cli.flags import render_message
from herdlab.core.errors import HerdlabError, InputError, translate_machine_errors
from herdlab.core.formatting import escape_control_characters


class _SignalInterrupt(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwinds the stack as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        self.number = number


def prepare_process() -> None:
    # Imports are most of a short command, and the collector would scan their objects many times.
    gc.set_threshold(50_000)
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # Under nohup, SIGHUP stays ignored.
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _raise_signal_interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.platform == "linux":
        import resource

        # OpenBLAS reserves memory for a thread on each core, and hangs if `ulimit -v` refuses it.
        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with 2 for invalid input, 1 for a failure, and 128 plus its number for a signal."""
    try:
        with translate_machine_errors():
            yield
    except HerdlabError as error:
        _exit_with_message(error.format_message(), error, 2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt as interrupt:
        _exit_with_message(
            "interrupted", interrupt, 128 + getattr(interrupt, "number", signal.SIGINT)
        )


def _raise_signal_interrupt(number: int, _: object) -> NoReturn:
    raise _SignalInterrupt(number)


def _exit_with_message(cause: str, error: BaseException, exit_code: int) -> NoReturn:
    """Print `cause` and the error's notes, which say how to resume."""
    line = "; ".join(map(render_message, [cause, *getattr(error, "__notes__", ())]))
    with suppress(OSError):
        print(f"herdlab: {escape_control_characters(line)}", file=sys.stderr)
    try:
        print(end="", flush=True)
    except OSError:
        discard_stdout()
    sys.exit(exit_code)


def discard_stdout() -> None:
    """Redirect stdout to the null device, or the flush at exit would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
