import socket

import pytest
from msgspec import msgpack

from fastmr.wire import auth
from fastmr.wire.channel import Channel, Outbox


@pytest.fixture
def pair():
    sockets = socket.socketpair()
    yield [Channel(each.fileno(), each.fileno(), 20) for each in sockets]
    for each in sockets:
        each.close()


def test_other_versions_are_refused_by_name(pair):
    pair[0].send({**auth.versions(), "Python": "3.4"})
    with pytest.raises(auth.Refused, match=r"the worker has Python 3\.4 and the driver has 3\."):
        auth.check_versions(pair[1], driver=True)


def test_an_oversized_frame_is_refused_before_it_is_read(pair):
    pair[0].write(b"\xff\xff\xff\xff")
    with pytest.raises(ConnectionError, match="over the limit"):
        pair[1].receive_frame(1000)


def test_a_malformed_message_ends_the_channel(pair):
    pair[0].send("text")
    with pytest.raises(ConnectionError, match="malformed"):
        pair[1].receive(msgpack.Decoder(int))


def test_silence_ends_the_channel(pair):
    pair[1].timeout = 0.1
    with pytest.raises(TimeoutError):
        pair[1].read(1)


def test_an_idle_outbox_sends_signs_of_life(pair):
    outbox = Outbox(pair[0], lambda: "alive", 0.01)
    assert pair[1].receive(msgpack.Decoder(str)) == "alive"
    outbox.close()


def test_a_peer_that_does_not_read_holds_up_neither_sending_nor_closing(pair):
    outbox = Outbox(pair[0], lambda: "alive", 10)
    for _ in range(20):
        outbox.send(bytes(1 << 20))
    outbox.close()
    assert pair[0].interrupted
