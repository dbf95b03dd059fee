"""Damaged files, unusual names and excessive sizes, given to every command that takes them."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

import herdlab

READERS = {
    "replay": herdlab.replay,
    "resume": herdlab.resume,
    "fork": lambda file: herdlab.fork(file, 100),
    "analyze": herdlab.analyze,
    "diagnose": herdlab.diagnose,
    "export": lambda file: herdlab.export(file, "tables"),
    "report": herdlab.Report,
    "watch": herdlab.watch,
    "open": herdlab.Run.open,
}


@pytest.mark.parametrize("read", READERS.values(), ids=list(READERS))
def test_a_run_that_is_truncated_or_has_a_hole_is_refused(workspace, monkeypatch, read):
    monkeypatch.chdir(workspace.directory)
    content = (workspace / "run.db").read_bytes()
    cuts = [0, 15, 100, 8192, *range(9000, len(content), 30_011), len(content) - 1]
    # In a leaf page, a hole leaves the page's header standing, and SQLite would read on.
    leaves = [page for page in range(8192, len(content), 8192) if content[page] in (10, 13)]
    full = [page for page in leaves if int.from_bytes(content[page + 3 : page + 5]) > 200]
    holes = [content[: page + 4096] + bytes(4096) + content[page + 8192 :] for page in full[::3]]
    assert holes
    for damaged in [*(content[:cut] for cut in cuts), *holes]:
        (workspace / "damaged.db").write_bytes(damaged)
        with pytest.raises(herdlab.InputError, match=r"damaged\.db is (damaged|not a herdlab)"):
            read("damaged.db")
    assert workspace.list_new_files() == {"damaged.db"}


def test_a_damaged_sweep_is_refused(workspace, monkeypatch):
    monkeypatch.chdir(workspace.directory)
    options = {"seeds": 1, "analyze": False, "workers": 1, "out": "swept"}
    herdlab.sweep("small.toml", **options)
    content = (workspace / "swept/sweep.db").read_bytes()
    for cut in 50, 5000, len(content) - 4096, len(content) - 1:
        (workspace / "swept/sweep.db").write_bytes(content[:cut])
        with pytest.raises(herdlab.InputError, match=r"sweep\.db is "):
            herdlab.sweep("small.toml", **options)
        with pytest.raises(herdlab.InputError, match=r"sweep\.db is "):
            herdlab.Report("swept")


def test_a_file_that_may_not_be_read_or_is_locked_is_not_called_damaged(workspace, monkeypatch):
    shutil.copy(workspace / "run.db", workspace / "secret.db")
    (workspace / "secret.db").chmod(0)
    assert "is not readable" in workspace.run("replay secret.db").stderr

    connect = sqlite3.connect
    monkeypatch.setattr("sqlite3.connect", lambda *a, **k: connect(*a, **k | {"timeout": 0}))
    with closing(connect(workspace / "run.db")) as browser:
        browser.execute("BEGIN EXCLUSIVE")
        with pytest.raises(herdlab.HerdlabError, match="another program has locked it"):
            herdlab.replay(workspace / "run.db")


def test_any_file_name_is_accepted(workspace):
    stem = "a b é?#%41 $(x) " + os.fsdecode(b"latin-\xe9")
    shutil.copy(workspace / "small.toml", workspace / f"{stem}.toml")
    for arguments in (
        ["run", f"{stem}.toml"],
        ["fork", f"{stem}.db", "--at", "9"],
        ["export", f"{stem}.db", "--table", "actions", "--out", f"{stem}.csv"],
        ["export", f"{stem}.db", "--table", "actions", "--out", f"{stem}.parquet"],
        ["analyze", f"{stem}.csv", "--no-flow", "--out", f"{stem}.json"],
        ["analyze", f"{stem}.parquet", "--no-flow"],
        ["report", f"{stem}.db", "--no-flow", "--figure", f"{stem}/raster.svg"],
        ["sweep", f"{stem}.toml", "--seeds", "1", "--workers", "1", "--no-analyze"],
    ):
        workspace.run(arguments).assert_success()


@pytest.mark.parametrize(
    "line",
    [
        "run small.toml --steps 1000000000000",
        "run small.toml --set agents.herder.count=1000000000",
        "run small.toml --set agents.herder.count=100000 --set network.kind=complete",
        "fork run.db --at 100000000000000000000",
        "analyze run.db --window 1000000000",
        "analyze run.db --threads 1000000000",
        "diagnose run.db --window 100000000000000000000",
        "sweep small.toml --seeds 1000000000000",
        "sweep small.toml --set seed=9223372036854775807",
        "sweep small.toml --workers 1000000",
    ],
)
def test_an_excessive_size_under_a_memory_cap_prints_one_line(workspace, line):
    workspace.run(line, extra_memory=50_000_000).assert_error_line()
    assert not workspace.list_new_files()


def test_running_out_of_memory_prints_one_line(workspace):
    line = "run small.toml --set agents.herder.count=99000"
    assert "out of memory" in workspace.run(line, extra_memory=30_000_000).assert_error_line(1)
    assert not workspace.list_new_files()
