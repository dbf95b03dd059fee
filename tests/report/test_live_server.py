import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from hashlib import sha256
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from helpers.synthetic_actions import iter_step_rows, start_run

import herdlab
from herdlab.report.payload import build_payload
from herdlab.storage.reader import RunReader


def send_request(url, path=None, method="GET", host=None):
    address = urlsplit(url)
    connection = HTTPConnection(address.hostname, address.port, timeout=30)
    connection.request(method, path or address.path, headers={"Host": host or address.netloc})
    response = connection.getresponse()
    return response.status, response.read()


def wait_for_status(live_view, status):
    for _ in range(600):
        data = json.loads(send_request(f"{live_view.url}data/0")[1])
        if data["live"]["status"] == status:
            return data
        time.sleep(0.1)
    raise AssertionError(f"never {status}: {data['live']}")


def test_server_accepts_only_its_routes_on_loopback(herd_run):
    digest = sha256(herd_run.read_bytes()).digest()
    with herdlab.watch(herd_run) as live_view:
        url, base_path = live_view.url, urlsplit(live_view.url).path
        assert urlsplit(url).hostname == "127.0.0.1"
        assert send_request(url)[0] == send_request(url, host="localhost:8000")[0] == 200
        for host in ("herd.test", "localhost.herd.test", "127.0.0.1.herd.test:80"):
            assert send_request(url, host=host)[0] == 403
        for path in (
            "/",
            "/data/0",
            f"/{herd_run.name}",
            f"{base_path}../herd.db",
            f"{base_path}calls/1/x",
        ):
            assert send_request(url, path)[0] == 404
        assert send_request(url, method="POST")[0] == 501
        version = wait_for_status(live_view, "finished")["live"]["version"]
        assert send_request(f"{url}data/{version}") == (200, b"null")
    assert sha256(herd_run.read_bytes()).digest() == digest
    assert list(herd_run.parent.iterdir()) == [herd_run]


def test_resumed_run_ends_with_report_payload(tmp_path, sides, herd_report):
    path, rows = tmp_path / "herd.db", list(iter_step_rows(sides))
    with start_run(path, 14) as writer, herdlab.watch(path) as live_view:
        for status, steps in (("stopped", rows[:333]), ("finished", rows[333:])):
            for step in steps:
                writer.append_step(step)
            writer.commit()
            writer.write_metadata(status=status, stop_reason="out of money")
            (data := wait_for_status(live_view, status)).pop("live")
            stop = {
                "label": "Stopped",
                "reason": "out of money",
                "command": "herdlab resume herd.db",
            }
            assert data["reports"][0]["run"]["stop"] == (stop if status == "stopped" else None)
    expected = build_payload(herd_report._reports) | {"transcripts": [None]}
    assert data == json.loads(json.dumps(expected))


def test_watched_run_leaves_single_complete_file(tmp_path, sides):
    path = tmp_path / "run.db"
    writer = start_run(path, 14)
    with herdlab.watch(path) as live_view:
        with writer:
            for step in iter_step_rows(sides[:150]):
                writer.append_step(step)
            writer.commit()
            writer.write_metadata(status="finished")
        wait_for_status(live_view, "finished")
    assert list(tmp_path.iterdir()) == [path]
    with RunReader(shutil.copy(path, tmp_path / "copy.db")) as reader:
        assert (reader.step_count, reader.read_metadata("status")) == (150, "finished")


def test_live_layout_groups_current_herd(tmp_path, sides):
    with start_run(tmp_path / "run.db", 14) as writer:
        for step in iter_step_rows(sides[550:]):
            writer.append_step(step)
    with herdlab.watch(tmp_path / "run.db", detector="paper") as live_view:
        (report,) = wait_for_status(live_view, "running")["reports"]
    assert report["groupings"]["graph"]["rows"][0]["members"] == [*range(2, 13)]


def test_moved_file_sets_failed_status(tmp_path):
    path = tmp_path / "run.db"
    start_run(path, 3).close()
    with herdlab.watch(path) as live_view:
        wait_for_status(live_view, "running")
        path.rename(tmp_path / "other.db")
        assert "moved or replaced" in wait_for_status(live_view, "failed")["live"]["reason"]


def test_invalid_arguments_are_rejected(herd_run, tmp_path):
    with pytest.raises(herdlab.InputError, match="no such file"):
        herdlab.watch(tmp_path / "none.db")
    with pytest.raises(herdlab.InputError, match="not a run file"):
        herdlab.watch(tmp_path / "tape.csv")
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied,
        pytest.raises(herdlab.InputError, match="choose another"),
    ):
        herdlab.watch(herd_run, port=occupied.getsockname()[1])


def test_command_prints_url_and_exits_on_sigint(market):
    command = [sys.executable, "-m", "herdlab", "watch", market.path]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert b"Herding in parent.db" in send_request(process.stdout.readline().split()[1])[1]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()
