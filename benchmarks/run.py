"""Time every command and Python entry point, then compare with the peers. Prints Markdown tables.

    python benchmarks/run.py [WORD ...]    # with words, only the cases and peers that have one

Each figure is one fresh process, by wall clock, with numba's cache warm and the forecaster's cold.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from cases import CASES

DIRECTORY = Path(__file__).resolve().parent
INPUT_NAME = re.compile(r"\b(?:market|run|crowded|half|tape|bars|graph|other)\.[a-z]+\b(?!\()")
TWO_CALLS = """
import time
for _ in range(2):
    {setup}
    start = time.perf_counter()
    import herdlab
    {code}
    print(time.perf_counter() - start)
"""
SERVER = """
import sys
sys.path.insert(0, sys.argv[1])
from helpers.fake_llm_server import FakeLlmServer
with FakeLlmServer() as server:
    print(server.get_address(), flush=True)
    sys.stdin.read()
"""


def time_process(arguments, directory, *, first_line_only=False):
    """A process's seconds, peak megabytes and output."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=directory,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        output = process.stdout.readline() if first_line_only else process.stdout.read()
        seconds = time.perf_counter() - start
        if first_line_only:
            process.terminate()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = 0 if first_line_only else os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {shlex.join(map(str, arguments))}")
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output


class CaseRunner:
    """Runs a case in a new directory with copies of the inputs that it names."""

    def __init__(self, directory, server):
        self._directory, self._server = Path(directory), server

    def measure_case(self, case, scale):
        """Seconds of the command, of a first and of a later call, and peak megabytes."""
        seconds, peaks = [None, None, None], []
        if case.command:
            command = shlex.split(self._fill_placeholders(case.command, scale))
            with self._prepare_directory(case, scale) as case_directory:
                seconds[0], peak, _ = time_process(
                    ["-m", "herdlab", *command], case_directory, first_line_only=case.is_server
                )
            peaks.append(peak)
        if case.code:
            code = TWO_CALLS.format(
                setup=case.setup, code=self._fill_placeholders(case.code, scale)
            )
            with self._prepare_directory(case, scale) as case_directory:
                _, peak, output = time_process(["-c", code], case_directory)
            seconds[1:] = map(float, output.split()[-2:])
            peaks.append(peak)
        return [*("" if s is None else f"{s:.2f}" for s in seconds), f"{max(peaks):.0f}"]

    def _fill_placeholders(self, text, scale):
        text = text.replace("{server}", self._server)
        return re.sub(r"\{(\d+)\}", lambda number: str(int(number[1]) * scale), text)

    def _prepare_directory(self, case, scale):
        input_directory, case_directory = (
            self._directory / str(scale),
            TemporaryDirectory(dir=self._directory),
        )
        input_directory.mkdir(exist_ok=True)
        shutil.rmtree(self._directory / "cache" / "herdlab", ignore_errors=True)
        for name in set(INPUT_NAME.findall(f"{case.command} {case.code} {case.setup}")):
            if not (input_directory / name).exists():
                time_process([DIRECTORY / "inputs.py", str(scale), name], input_directory)
            shutil.copy(input_directory / name, case_directory.name)
        return case_directory


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def time_cases(cases):
    # A process starts with its parent's peak memory, so this one imports nothing heavy.
    serve = [sys.executable, "-c", SERVER, DIRECTORY.parent / "tests"]
    with (
        subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server,
        TemporaryDirectory() as directory,
    ):
        runner = CaseRunner(directory, server.stdout.readline().strip())
        os.environ["XDG_CACHE_HOME"] = str(Path(directory, "cache"))
        time_process(["-m", "herdlab", "demo"], directory)
        time_process(["-c", "import matplotlib.font_manager"], directory)
        columns = ("Command", "First call", "Later call", "MB")
        print_header("", "Usual input", *columns, *(f"x10: {name}" for name in columns))
        for case in cases:
            cells = runner.measure_case(case, 1)
            print_row(
                case.name,
                case.input_size,
                *cells,
                *(runner.measure_case(case, 10) if "*" in case.input_size else 4 * [""]),
            )


def compare_peers(modules):
    print_header("Task", "Peer", "herdlab, s", "Peer, s", "Ratio")
    for module in modules:
        try:
            for task, peer, our_seconds, peer_seconds in import_module(module).iter_ratios():
                print_row(
                    task,
                    peer,
                    f"{our_seconds:.3g}",
                    f"{peer_seconds:.3g}",
                    f"{peer_seconds / our_seconds:.2f}",
                )
        except ModuleNotFoundError as error:
            print(f"{module} needs {error.name}; `make benchmark` installs it", file=sys.stderr)


def is_selected(name):
    return any(word in name for word in sys.argv[1:] or [""])


if __name__ == "__main__":
    if selected := [case for case in CASES if is_selected(case.name)]:
        time_cases(selected)
    if peers := sorted(
        file.stem for file in DIRECTORY.glob("against_*.py") if is_selected(file.stem)
    ):
        compare_peers(peers)
