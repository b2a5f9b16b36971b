import socket
from contextlib import closing
from queue import SimpleQueue

import pytest

from fastmr.wire.server import ThreadingServer, listen, resolve


def test_a_silent_or_failing_connection_holds_up_no_other_and_outlives_the_server():
    arrived = SimpleQueue()

    def echo(connection):
        arrived.put(None)
        if (data := connection.recv(4)) == b"fail":
            raise ConnectionError
        connection.sendall(data)

    with closing(server := ThreadingServer(listen("127.0.0.1", 0), echo, "echo")):
        server.start()
        silent, failing, other = (socket.create_connection(("127.0.0.1", server.port), 30) for _ in range(3))
        for connection, sent, answer in [(failing, b"fail", b""), (other, b"ping", b"ping")]:
            with connection:
                connection.sendall(sent)
                assert connection.recv(4) == answer
        for _ in range(3):
            arrived.get(timeout=30)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.port), 30)
    with silent:
        silent.sendall(b"late")
        assert silent.recv(4) == b"late"


@pytest.mark.parametrize(
    ("host", "resolved", "expected"),
    [
        ("node1", "127.0.1.1", "0.0.0.0"),
        ("node1", "10.0.0.1", "10.0.0.1"),
        ("localhost", "127.0.0.1", "127.0.0.1"),
        ("127.0.1.1", "127.0.1.1", "127.0.1.1"),
    ],
)
def test_only_a_name_that_others_resolve_differently_opens_every_interface(monkeypatch, host, resolved, expected):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, 0, 0, "", (resolved, 7))])
    assert resolve(host, 7) == (socket.AF_INET, (expected, 7))
