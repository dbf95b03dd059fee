import os
import socket

import pytest
from helpers.fake_llm_server import FakeLlmServer


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def open_ports(request, monkeypatch):
    """The loopback ports that a test may reach. Any other connection is stopped and fails it."""
    ports, strays = set(), []
    if request.node.get_closest_marker("local_model"):
        yield ports
        return
    connect, look_up = socket.socket.connect, socket.getaddrinfo

    def stop(where):
        strays.append(where)
        raise ConnectionRefusedError

    def guarded_connect(self, address):
        # A path is multiprocessing's way to its own children.
        ours = isinstance(address, str) or (address[0] == "127.0.0.1" and address[1] in ports)
        return connect(self, address) if ours else stop(address)

    def guarded_look_up(host, *arguments, **options):
        return look_up(host, *arguments, **options) if host == "127.0.0.1" else stop(host)

    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    monkeypatch.setattr(socket, "getaddrinfo", guarded_look_up)
    yield ports
    assert not strays


@pytest.fixture
def server(open_ports):
    with FakeLlmServer() as running:
        open_ports.add(running.port)
        yield running


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def far_away(server, monkeypatch):
    """The stand-in server, taken for one on another machine."""
    monkeypatch.setattr("herdlab.llm.endpoint.Endpoint.own_machine", False)
    return server
