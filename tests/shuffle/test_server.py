"""What a host with the secret can and cannot get from a shuffle server."""

import os
from types import SimpleNamespace

import pytest
from msgspec import structs

from fastmr.shuffle import protocol
from fastmr.shuffle.client import Connections
from fastmr.shuffle.server import ShuffleServer
from fastmr.storage.names import kept_name
from fastmr.wire.auth import Refused
from fastmr.wire.messages import HostSettings, Peer, Read, Setup

SETUP = Setup(3, HostSettings("holder", address="127.0.0.1"), True, "127.0.0.1", None, 20.0, b"secret")


@pytest.fixture
def served(tmp_path):
    for name in ("input", "other"):
        (tmp_path / name).write_bytes(b"0123456789")
    allowed = os.fsencode(tmp_path / "input")
    holdings = SimpleNamespace(outputs={}, locate={allowed: allowed}.get)
    server, client = ShuffleServer(SETUP, holdings), Connections(SETUP)
    yield client, Peer(3, "holder", "127.0.0.1", server.port)
    client.close()
    server.close()


def test_only_the_jobs_input_is_served(tmp_path, served):
    client, peer = served

    def read(name, offset=2, size=3):
        return client.read_input(peer, Read(0, os.fsencode(tmp_path / name), offset, size))

    assert (read("input").data, read("input").file_size) == (b"234", 10)
    for refused in (read("other"), read("input", offset=-1), read("input", size=1 << 40)):
        assert (refused.data, bool(refused.error)) == (b"", True)


@pytest.mark.parametrize("rest", [b"/round-1/../../x", b"/lock", b"/round-1/part-1.pairs/x", b"x/round-1", b""])
def test_only_parts_are_served_from_the_kept_rounds(rest):
    assert kept_name(b"/kept/round-12/part-00003-7.pairs", b"/kept") == b"/round-12/part-00003-7.pairs"
    assert kept_name(b"/kept" + rest, b"/kept") is None


def test_unknown_map_output_is_reported_as_gone(served):
    client, peer = served
    with client.to(peer) as channel:
        channel.send(protocol.Fetch([(9, 0)]))
        assert int.from_bytes(channel.read(8), "little", signed=True) < 0


def test_an_oversized_request_ends_only_its_connection(served):
    client, peer = served
    with pytest.raises(ConnectionError), client.to(peer) as channel:
        channel.write(b"\xff" * 4)
        channel.read(1)
    assert client.read_input(peer, Read(0, b"", 0, 0)).error


@pytest.mark.parametrize(("secret", "host"), [(b"another run's", 3), (b"secret", 4)])
def test_a_wrong_secret_or_the_wrong_server_is_refused(served, secret, host):
    client = Connections(structs.replace(SETUP, secret=secret))
    with pytest.raises(Refused), client.to(structs.replace(served[1], id=host)):
        pass
