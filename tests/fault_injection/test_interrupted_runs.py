"""A run or a sweep that is stopped, by whatever means, resumes to the unbroken result."""

import json
import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import herdlab

SIGNAL_PLUGIN = """
import os, time
from herdlab import Trader
from herdlab.storage import writer

writer.COMMIT_SECONDS = -1
writer.CHECKPOINT_SECONDS = float(os.environ.get("CHECKPOINT_SECONDS", 1e9))

class SignalSender(Trader):
    def decide(self, view):
        if view.step == 60 and (signal_number := os.environ.get("SIGNAL")):
            open(f"{os.environ['PIDS']}/{os.getpid()}", "w").close()
            leader = os.getpgid(0)
            os.kill(-leader if os.environ["WHOLE_GROUP"] else leader, int(signal_number))
            time.sleep(600)
"""
SWEEP = "sweep signal.toml --seeds 2 --no-analyze --out swept --json"
RESULTS = {"sweep.db", "results.csv", "runs.csv", "figure.png"}


@pytest.fixture
def signal_faults(workspace, tmp_path):
    """Returns a function that builds the faults for a signal at step 60 of signal.toml."""
    workspace.write_file("signal_sender.py", SIGNAL_PLUGIN)
    workspace.write_file(
        "signal.toml",
        (workspace / "small.toml").read_text() + '[[agents]]\narchetype = "signal-sender"',
    )
    (tmp_path / "pids").mkdir()

    def build_faults(signal_number, whole_group=False, **environment):
        environment |= {"SIGNAL": str(int(signal_number)), "WHOLE_GROUP": "yes" * whole_group}
        return {"environment": environment | {"PIDS": str(tmp_path / "pids")}}

    return build_faults


def parse_digest(result):
    return json.loads(result.assert_success())["digest"]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
)
def test_a_run_resumes_after_a_signal(workspace, signal_faults, signal_number):
    result = workspace.run("run signal.toml --out new.db", **signal_faults(signal_number))
    if signal_number != signal.SIGKILL:
        assert "continue with `herdlab resume new.db`" in result.assert_error_line(
            128 + signal_number
        )
        assert workspace.list_new_files() == {"new.db"}
    assert herdlab.Run.open(workspace / "new.db").steps == 60
    resumed = parse_digest(workspace.run("resume new.db --plugin signal_sender.py --json"))
    assert workspace.list_new_files() == {"new.db"}
    assert resumed == parse_digest(workspace.run("run signal.toml --json"))


def test_a_killed_fork_resumes(workspace, signal_faults):
    workspace.run("run signal.toml --out parent.db").assert_success()
    fork = "fork parent.db --at 90 --shock 0.1 --plugin signal_sender.py --json --out"
    assert (
        workspace.run(f"{fork} killed.db", **signal_faults(signal.SIGKILL)).exit_code
        == -signal.SIGKILL
    )
    resumed = parse_digest(workspace.run("resume killed.db --plugin signal_sender.py --json"))
    assert resumed == parse_digest(workspace.run(f"{fork} content.db"))


@pytest.mark.parametrize(("checkpoint_seconds", "steps"), [("1e9", 0), ("-1", 60)])
def test_a_copy_without_its_log_is_a_shorter_run(
    workspace, signal_faults, checkpoint_seconds, steps
):
    faults = signal_faults(signal.SIGKILL, CHECKPOINT_SECONDS=checkpoint_seconds)
    workspace.run("run signal.toml --out new.db", **faults)
    shutil.copy(workspace / "new.db", workspace / "copy.db")
    before = workspace.list_new_files()
    assert f"{steps} of 130 steps" in workspace.run("replay copy.db").assert_success()
    assert workspace.list_new_files() == before
    resumed = parse_digest(workspace.run("resume copy.db --plugin signal_sender.py --json"))
    assert resumed == parse_digest(workspace.run("run signal.toml --json"))


@pytest.mark.parametrize(
    ("deleted_suffixes", "steps"), [([], 60), (["-shm"], 60), (["-shm", "-wal"], 0)]
)
def test_a_killed_run_is_read_in_a_read_only_directory(
    workspace, signal_faults, deleted_suffixes, steps
):
    workspace.run("run signal.toml --out new.db", **signal_faults(signal.SIGKILL))
    for suffix in deleted_suffixes:
        (workspace / f"new.db{suffix}").unlink()
    for file in workspace.directory.iterdir():
        file.chmod(0o444)
    workspace.directory.chmod(0o555)
    assert f"{steps} of 130 steps" in workspace.run("replay new.db").assert_success()
    assert "permission denied" in workspace.run("resume new.db").assert_error_line()


def test_a_commit_interrupted_by_a_kill_is_rolled_back(workspace, digest):
    with closing(sqlite3.connect(workspace / "run.db")) as db:
        db.execute("PRAGMA cache_size = 1")
        db.execute("UPDATE action_rows SET cash = 0")
        for suffix in "", "-journal":
            shutil.copy(workspace / f"run.db{suffix}", workspace / f"killed.db{suffix}")
    assert parse_digest(workspace.run("replay killed.db --json")) == digest
    assert workspace.list_new_files() == {"killed.db"}


def test_a_run_resumes_after_the_disk_was_full(workspace, digest):
    message = workspace.run("run small.toml --out new.db", file_size=200_000).assert_error_line(1)
    assert "`herdlab resume new.db`" in message
    assert parse_digest(workspace.run("resume new.db --json")) == digest
    assert workspace.list_new_files() == {"new.db"}


def test_a_full_temporary_directory_is_named(workspace):
    assert "(TMPDIR)" in workspace.run("replay packed.db.xz", file_size=50_000).assert_error_line(1)
    assert not workspace.list_new_files()


def test_a_full_disk_stops_a_sweep_at_once(workspace, signal_faults):
    message = workspace.run(f"{SWEEP} --workers 1", file_size=100_000).assert_error_line(1)
    assert "repeat the command to resume" in message
    assert len(herdlab.Sweep.open(workspace / "swept").runs) == 1
    assert json.loads(workspace.run(f"{SWEEP} --workers 1").assert_success())["finished"] == 2
    assert workspace.list_new_files() == RESULTS


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_sweeps_workers_end_with_it(workspace, signal_faults, tmp_path, signal_number):
    # A terminal sends Ctrl-C to the workers too.
    faults = signal_faults(signal_number, whole_group=signal_number == signal.SIGINT)
    result = workspace.run(f"{SWEEP} --seeds 1 --workers 2", **faults)
    if signal_number == signal.SIGINT:
        assert "repeat the command to resume" in result.assert_error_line(130)
    (worker,) = os.listdir(tmp_path / "pids")  # noqa: PTH208
    for _ in range(600):
        if not is_alive(worker):
            break
        time.sleep(0.1)
    assert not is_alive(worker)
    assert json.loads(workspace.run(f"{SWEEP} --workers 1").assert_success())["finished"] == 2
    assert workspace.list_new_files() == RESULTS


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
