"""Every kind of output, with each fault injected while it is written."""

import os
import signal

import pytest

from herdlab.core.output_files import lock_output

WRITERS = {
    "new.db": "run small.toml --out new.db",
    "fork.db": "fork run.db --at 50 --shock 0.1 --out fork.db",
    "fills.csv": "export run.db --out fills.csv",
    "fills.parquet": "export run.db --out fills.parquet",
    "analysis.json": "analyze run.db --no-flow --out analysis.json",
    "page.html": "report run.db --no-flow --out page.html",
    "my-scenario.toml": "new scenario",
}
parametrize_writers = pytest.mark.parametrize(("name", "line"), WRITERS.items(), ids=list(WRITERS))


@parametrize_writers
def test_a_signal_keeps_the_old_file_and_leaves_nothing(workspace, name, line):
    (workspace / name).write_text("original")
    signal_number = signal.SIGINT if name.startswith("f") else signal.SIGTERM
    result = workspace.run(f"{line} --overwrite", signal_when_written=signal_number)
    assert "interrupted" in result.assert_error_line(128 + signal_number)
    assert (workspace / name).read_text() == "original"
    assert workspace.list_new_files() == {name}


@parametrize_writers
def test_files_left_by_a_kill_are_deleted_by_the_next_attempt(workspace, name, line):
    assert workspace.run(line, signal_when_written=signal.SIGKILL).exit_code == -signal.SIGKILL
    assert workspace.list_new_files() == {f".part.{name}", f".{name}.lock"}
    workspace.run(line).assert_success()
    assert workspace.list_new_files() == {name}


@parametrize_writers
def test_a_full_disk_keeps_the_old_file_and_leaves_nothing(workspace, name, line):
    (workspace / name).write_text("original")
    message = workspace.run(f"{line} --overwrite", file_size=400).assert_error_line(1)
    assert message.startswith(f"herdlab: {name} could not be written: ")
    assert (workspace / name).read_text() == "original"
    assert workspace.list_new_files() == {name}


@parametrize_writers
def test_a_read_only_directory_is_refused(workspace, name, line):
    workspace.directory.chmod(0o555)
    assert "is read-only" in workspace.run(line).assert_error_line(2)


@parametrize_writers
def test_a_second_writer_is_refused(workspace, name, line):
    with lock_output(workspace / name):
        assert "being written by another command" in workspace.run(line).assert_error_line(2)
    assert not workspace.list_new_files()


def test_of_several_commands_that_race_for_one_name_one_wins(workspace):
    commands = [workspace.start(f"run small.toml --seed {seed} --out new.db") for seed in range(4)]
    failures = [result for command in commands if (result := command.wait()).exit_code]
    assert len([result.assert_error_line(2) for result in failures]) == 3
    assert "matches the run file" in workspace.run("replay new.db").assert_success()
    assert workspace.list_new_files() == {"new.db"}


@pytest.mark.parametrize(
    "line",
    [
        "run small.toml --out small.toml",
        "fork run.db --at 5 --out run.db",
        "fork run.db --at 5 --out link.db",
        "analyze run.db --out run.db",
        "analyze run.db --graphml link.db",
        "analyze packed.db.xz --no-flow --out run.db",
        "report run.db --out ./run.db",
        "diagnose run.db --out run.db",
        "export run.db --table fills --out link.csv",
    ],
)
def test_overwrite_never_replaces_an_input_or_a_run(workspace, original_directory, line):
    for link in "link.db", "link.csv":
        (workspace / link).symlink_to("run.db")
    workspace.run(f"{line} --overwrite").assert_error_line(2)
    for file in original_directory.iterdir():
        assert (workspace / file.name).read_bytes() == file.read_bytes()


def test_overwrite_follows_a_link_and_keeps_a_private_file_private(workspace):
    (workspace / "private.csv").touch(0o600)
    (workspace / "fills.csv").symlink_to("private.csv")
    workspace.run("export run.db --out fills.csv --overwrite").assert_success()
    assert (workspace / "private.csv").read_text().startswith('"step"')
    assert (workspace / "private.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("pipe.csv", "is a pipe or a device"),
        ("kept.csv", "is read-only"),
        ("run.db/fills.csv", "run.db is not a directory"),
        ("closed/deeper/fills.csv", "permission denied"),
        ("x" * 300 + ".csv", "the name is too long"),
    ],
    ids=lambda text: text[:20],
)
def test_an_output_that_cannot_be_a_file_is_refused(workspace, out, message):
    os.mkfifo(workspace / "pipe.csv")
    (workspace / "kept.csv").touch(0o444)
    (workspace / "closed").mkdir(0o500)
    assert (
        message
        in workspace.run(f"export run.db --table fills --out {out} --overwrite").assert_error_line()
    )
