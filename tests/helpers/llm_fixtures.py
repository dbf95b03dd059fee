"""Fixtures for tests that call a model: a fake server, and isolation from keys and the network."""

import os
import socket

import pytest

from helpers.fake_llm_server import FakeLlmServer


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """An empty working directory, and no real API key or server address."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def allowed_ports(request, monkeypatch):
    """The loopback ports that a test may reach. Any other connection is blocked and fails it."""
    ports, blocked_addresses = set(), []
    if request.node.get_closest_marker("local_model"):
        yield ports
        return
    connect, getaddrinfo = socket.socket.connect, socket.getaddrinfo

    def block_address(address):
        blocked_addresses.append(address)
        raise ConnectionRefusedError

    def connect_if_allowed(self, address):
        # A path is a Unix socket, through which multiprocessing reaches its child processes.
        is_allowed = isinstance(address, str) or (address[0] == "127.0.0.1" and address[1] in ports)
        return connect(self, address) if is_allowed else block_address(address)

    def resolve_if_allowed(host, *args, **kwargs):
        return getaddrinfo(host, *args, **kwargs) if host == "127.0.0.1" else block_address(host)

    monkeypatch.setattr(socket.socket, "connect", connect_if_allowed)
    monkeypatch.setattr(socket, "getaddrinfo", resolve_if_allowed)
    yield ports
    assert blocked_addresses == []


@pytest.fixture
def server(allowed_ports):
    with FakeLlmServer() as fake_server:
        allowed_ports.add(fake_server.port)
        yield fake_server


@pytest.fixture
def paid_server(server, monkeypatch):
    """The fake server, treated as a remote and therefore paid one."""
    monkeypatch.setattr("herdlab.llm.endpoint.Endpoint.is_local", False)
    return server
