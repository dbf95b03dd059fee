"""What only a fresh interpreter shows: its streams, its locale and how it starts workers."""

import os
import subprocess
import sys

import pytest

UNGUARDED = """
import multiprocessing, herdlab

multiprocessing.set_start_method("spawn")
print("once")

class Mine(herdlab.Trader):
    def decide(self, view):
        return view.market.buy(1)

scenario = {"steps": 5, "agents": [{"archetype": Mine}]}
print(herdlab.sweep(scenario, seeds=1, workers=2, analyze=False).finished)
"""


def run_python(workspace, *arguments, stdout=subprocess.PIPE, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=workspace.directory,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(workspace.temp_directory)} | environment,
    )


@pytest.mark.parametrize("line", ["--help", "new scenario"])
def test_a_full_stdout_prints_one_line(workspace, line):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        process = run_python(workspace, "-m", "herdlab", *line.split(), stdout=full)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "the disk is full" in process.stderr


def test_a_closed_pipe_is_no_error(workspace):
    reader, writer = os.pipe()
    os.close(reader)
    process = run_python(workspace, "-m", "herdlab", "new", "scenario", stdout=writer)
    os.close(writer)
    assert (process.returncode, process.stderr) == (0, "")


def test_an_ascii_locale_escapes_other_characters(workspace):
    workspace.write_file(
        "accents.py", 'import herdlab\nclass Mine(herdlab.Trader):\n "Très ≈."\n decide = 0'
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    listing = "list", "archetypes", "--plugin", "accents.py"
    assert (
        r"Tr\xe8s \u2248." in run_python(workspace, "-m", "herdlab", *listing, **ascii_only).stdout
    )


def test_a_script_needs_no_main_guard(workspace):
    workspace.write_file("script.py", UNGUARDED)
    process = run_python(workspace, "script.py")
    assert (process.stdout, process.stderr) == ("once\n1\n", "")
    assert not list(workspace.temp_directory.iterdir())
