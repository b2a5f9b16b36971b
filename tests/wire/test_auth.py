import socket
from concurrent.futures import ThreadPoolExecutor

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


def both(first, second):
    """What each of two calls, made at the same time, raises."""
    with ThreadPoolExecutor(2) as pool:
        return [future.exception() for future in [pool.submit(first), pool.submit(second)]]


def handshake(pair, callers, answerers):
    return both(
        lambda: auth.prove(pair[0], callers, calling=True), lambda: auth.prove(pair[1], answerers, calling=False)
    )


def test_the_same_secret_is_accepted(pair):
    assert handshake(pair, b"s", b"s") == [None, None]


def test_both_sides_learn_of_a_wrong_secret(pair):
    for error in handshake(pair, b"s", b"t"):
        assert isinstance(error, auth.Refused)
        assert "FASTMR_SECRET" in str(error)


def test_a_shuffle_secret_is_for_one_host_in_one_run():
    assert len({auth.derive(b"s", nonce, host) for nonce in (b"a" * 16, b"b" * 16) for host in (0, 1)}) == 4


def test_a_recorded_proof_is_of_no_use_later(pair, monkeypatch):
    said = []
    write = pair[0].write
    monkeypatch.setattr(pair[0], "write", lambda data: (said.append(data), write(data)))
    assert handshake(pair, b"s", b"s") == [None, None]
    assert b"s" * 8 not in b"".join(said)
    write(b"".join(said))
    with pytest.raises(auth.Refused):
        auth.prove(pair[1], b"s", calling=False)


def test_another_protocol_is_refused_at_its_first_bytes(pair):
    pair[0].write(b"GET / HTTP/1.1\r\n")
    with pytest.raises(auth.Refused, match="not fastmr"):
        auth.prove(pair[1], b"s", calling=False)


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
