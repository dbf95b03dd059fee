"""Running a command in a process of its own, with injected faults.

The processes are forked from one that has done the imports, so each starts in milliseconds.
"""

import ctypes
import multiprocessing
import os
import resource
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import herdlab

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *(getattr(herdlab, name).__module__ for name in dir(herdlab) if name != "__version__"),
        *("herdlab.cli", "matplotlib.backends.backend_agg", "matplotlib.figure", "scipy.stats"),
    ]
)


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    def assert_success(self):
        assert (self.exit_code, self.stderr) == (0, ""), self.stderr
        return self.stdout

    def assert_error_line(self, *exit_codes):
        assert self.exit_code in (exit_codes or (1, 2)), self.stderr
        assert self.stderr.startswith("herdlab: ") and self.stderr.count("\n") == 1, self.stderr
        return self.stderr


class CommandProcess:
    """`herdlab ARGUMENTS` in `directory`, as an ordinary user.

    file_size: the maximum size of any file, in bytes.
    extra_memory: the bytes that it may map beyond what its imports took.
    signal_when_written: sent when an output is complete but not yet renamed.
    """

    def __init__(self, directory, temp_directory, arguments, **faults):
        self._streams = tempfile.TemporaryDirectory()
        directories = directory, temp_directory, Path(self._streams.name)
        self.process = PROCESSES.Process(
            target=_execute_command, args=(*directories, list(map(str, arguments))), kwargs=faults
        )
        self.process.start()

    def wait(self):
        self.process.join(300)
        with self._streams as directory:
            if self.process.is_alive():
                self.process.kill()
                raise AssertionError("the command timed out")
            out, err = (Path(directory, name).read_text("utf-8") for name in ("out", "err"))
        return CommandResult(self.process.exitcode, out, err)


def _execute_command(
    directory,
    temp_directory,
    streams,
    arguments,
    file_size=None,
    extra_memory=None,
    signal_when_written=None,
    environment=(),
):
    from herdlab.cli import main

    os.setsid()
    os.chdir(directory)
    os.environ.update(environment, TMPDIR=str(temp_directory))
    tempfile.tempdir = None
    for name, stream in ("out", sys.stdout), ("err", sys.stderr):
        os.dup2(os.open(streams / name, os.O_WRONLY | os.O_CREAT), stream.fileno())
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    if extra_memory:
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + extra_memory,) * 2)
    if signal_when_written:

        def send_signal(event, details):
            if event == "os.rename" and Path(details[0]).name.startswith(".part."):
                os.kill(os.getpid(), signal_when_written)

        sys.addaudithook(send_signal)
    drop_privileges()
    sys.argv = ["herdlab", *arguments]
    main()


def drop_privileges():
    """Root without its capabilities is bound by permissions, as anyone else is."""
    if os.getuid() == 0:
        version_3, this_process = 0x20080522, 0
        header, capabilities = (
            (ctypes.c_uint32 * 2)(version_3, this_process),
            (ctypes.c_uint32 * 6)(),
        )
        assert ctypes.CDLL(None).capset(header, capabilities) == 0
