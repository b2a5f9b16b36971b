"""What a host with the secret can and cannot get from a shuffle server."""

import os
from types import SimpleNamespace

import pytest
from msgspec import structs

from fastmr.shuffle import protocol
from fastmr.shuffle.client import Connections
from fastmr.shuffle.server import Server
from fastmr.wire.auth import Refused
from fastmr.wire.messages import HostSettings, Peer, Read, Setup

SETUP = Setup(3, HostSettings("holder", address="127.0.0.1"), True, "127.0.0.1", None, 20.0, b"nonce")


@pytest.fixture
def served(tmp_path):
    for name in ("input", "other"):
        (tmp_path / name).write_bytes(b"0123456789")
    holdings = SimpleNamespace(number=1, outputs={}, inputs={os.fsencode(tmp_path / "input")})
    server, client = Server(SETUP, b"secret", lambda: holdings), Connections(SETUP, b"secret")
    yield client, Peer(3, "holder", "127.0.0.1", server.port)
    client.close()
    server.close()


def test_only_the_jobs_input_is_served(tmp_path, served):
    client, peer = served

    def read(name, offset=2, size=3):
        return client.read_input(peer, 1, Read(0, os.fsencode(tmp_path / name), offset, size))

    assert (read("input").data, read("input").file_size) == (b"234", 10)
    for refused in (read("other"), read("input", offset=-1), read("input", size=1 << 40)):
        assert (refused.data, bool(refused.error)) == (b"", True)


def test_another_round_gets_nothing(tmp_path, served):
    client, peer = served
    with pytest.raises(ConnectionError):
        client.read_input(peer, 2, Read(0, os.fsencode(tmp_path / "input"), 0, 1))


def test_unknown_map_output_is_reported_as_gone(served):
    client, peer = served
    with client.to(peer) as channel:
        channel.send(protocol.Fetch(1, [(9, 0)]))
        assert int.from_bytes(channel.read(8), "little", signed=True) < 0


def test_an_oversized_request_ends_only_its_connection(served):
    client, peer = served
    with pytest.raises(ConnectionError), client.to(peer) as channel:
        channel.write(b"\xff" * 4)
        channel.read(1)
    assert client.read_input(peer, 1, Read(0, b"", 0, 0)).error


@pytest.mark.parametrize(
    ("secret", "nonce", "host"), [(b"wrong", b"nonce", 3), (b"secret", b"stale", 3), (b"secret", b"nonce", 4)]
)
def test_a_wrong_or_stale_secret_or_the_wrong_server_is_refused(served, secret, nonce, host):
    client = Connections(structs.replace(SETUP, nonce=nonce), secret)
    with pytest.raises(Refused), client.to(structs.replace(served[1], id=host)):
        pass
