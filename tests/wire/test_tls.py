"""The two ends of a connection, with everything between them in the test's hands."""

import os
import random
import shutil
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from threading import Thread

import pytest
from support.command import FASTMR
from support.relay import carry, flip

from fastmr.wire.auth import MAGIC, Refused, derive, stretch
from fastmr.wire.channel import Channel
from fastmr.wire.tls import Credentials

SECRET, OTHER = b"s" * 32, b"t" * 32
TEXT = b"a key of the job"


class Ends:
    """The channels of a caller and of the side that it called. `said` has what each has put on the wire."""

    def __init__(self, changes):
        self.said = [bytearray(), bytearray()]
        pairs = [socket.socketpair(), socket.socketpair()]
        self.sockets, self._middle = zip(*pairs, strict=True)
        self.caller, self.called = self.channels = [Channel(end.fileno(), end.fileno(), 20) for end in self.sockets]
        self._threads = [
            Thread(target=carry, args=(self._middle[side], self._middle[1 - side], partial(self._pass, side, changes)))
            for side in (0, 1)
        ]
        for thread in self._threads:
            thread.start()

    def _pass(self, side, changes, start, data):
        self.said[side] += data
        return changes[side](start, data) if side in changes else data

    def both(self, action):
        """What `action(side, channel)` raises on each side. A side that fails hangs up."""

        def run(side):
            try:
                action(side, self.channels[side])
            except OSError as error:
                self.sockets[side].shutdown(socket.SHUT_WR)
                return error

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(run, (0, 1)))

    def secure(self, secrets=(SECRET, SECRET), encrypt=(True, True)):
        return self.both(
            lambda side, end: Credentials(secrets[side], calling=not side, encrypt=encrypt[side]).secure(end)
        )

    def close(self):
        for each in self.sockets:
            each.close()
        for thread in self._threads:
            thread.join()
        for each in self._middle:
            each.close()


@pytest.fixture
def connect():
    with ExitStack() as cleanup:

        def connect(changes=None):
            ends = Ends(changes or {})
            cleanup.callback(ends.close)
            return ends

        yield connect


def test_both_ways_at_once_every_byte_arrives_and_none_can_be_read_on_the_way(connect, tmp_path):
    ends, chance = connect(), random.Random(1)
    assert ends.secure() == [None, None]
    frames = [TEXT + chance.randbytes(size) for size in (0, 16_363, 16_364, 16_365, 131_052, 3_000_000, *range(200))]
    (tmp_path / "file").write_bytes(content := b"".join(frames))

    def send(channel):
        for frame in frames:
            channel.send_frame(frame)
        with open(tmp_path / "file") as file:
            channel.write_file(file.fileno(), 3, len(content) - 5)

    def talk(_, channel):
        with ThreadPoolExecutor(1) as pool:
            sent = pool.submit(send, channel)
            assert [channel.receive_frame() for _ in frames] == frames
            assert channel.read(len(content) - 5) == content[3:-2]
            sent.result()

    assert ends.both(talk) == [None, None]
    assert not any(TEXT in said or SECRET in said for said in ends.said)
    assert ends.caller.transport._tls.version() == "TLSv1.3"


@pytest.mark.parametrize("encrypt", [True, False])
def test_a_file_that_has_shrunk_ends_the_connection(connect, tmp_path, encrypt):
    ends = connect()
    if encrypt:
        ends.secure()
    (tmp_path / "file").write_bytes(TEXT)
    with open(tmp_path / "file") as file, pytest.raises(ConnectionError, match="shrunk"):
        ends.caller.write_file(file.fileno(), 0, 100)


def test_without_encryption_only_what_follows_the_handshake_is_plain(connect):
    ends = connect()
    assert ends.secure(encrypt=(False, False)) == [None, None]

    def talk(_, channel):
        channel.send_frame(OTHER)
        assert channel.receive_frame() == OTHER
        channel.stop_encrypting()
        channel.send_frame(TEXT)
        assert channel.receive_frame() == TEXT

    assert ends.both(talk) == [None, None]
    assert all(TEXT in said and OTHER not in said for said in ends.said)


@pytest.mark.parametrize(("encrypt", "plain"), [((True, False), "driver"), ((False, True), "worker")])
def test_both_sides_learn_which_of_them_does_not_encrypt(connect, encrypt, plain):
    for error in connect().secure(encrypt=encrypt):
        assert isinstance(error, Refused)
        assert f"the {plain} has --no-encrypt" in str(error)


@pytest.mark.parametrize("encrypt", [(True, True), (False, False), (True, False)])
def test_both_sides_learn_of_a_wrong_secret(connect, encrypt):
    for error in connect().secure((SECRET, OTHER), encrypt):
        assert isinstance(error, Refused)
        assert "FASTMR_SECRET" in str(error)


def test_a_caller_without_the_secret_gets_nothing_to_test_guesses_against(connect):
    ends, stranger = connect(), Credentials(OTHER, calling=True, encrypt=True)
    stranger._context.verify_mode = ssl.CERT_NONE
    sides = stranger, Credentials(SECRET, calling=False, encrypt=True)
    assert all(ends.both(lambda side, channel: sides[side].secure(channel)))
    after_hello = ends.said[1][len(MAGIC) + 5 + int.from_bytes(ends.said[1][len(MAGIC) + 3 :][:2]) :]
    assert len(after_hello) < 40  # An alert, where a certificate takes hundreds of bytes.


@pytest.mark.parametrize("has_certificate", [True, False])
def test_a_false_driver_that_accepts_anyone_is_not_accepted(connect, has_certificate):
    ends, false = connect(), Credentials(OTHER, calling=False, encrypt=True)
    if not has_certificate:
        false._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        false._context.check_hostname = False
        false._context.set_alpn_protocols(["fastmr"])
    false._context.verify_mode = ssl.CERT_NONE
    sides = Credentials(SECRET, calling=True, encrypt=True), false
    assert isinstance(ends.both(lambda side, channel: sides[side].secure(channel))[0], ConnectionError)


@pytest.mark.parametrize("older", [0, 1])
def test_tls_1_2_is_refused_even_with_the_secret(connect, older):
    sides = [Credentials(SECRET, calling=not side, encrypt=True) for side in (0, 1)]
    sides[older]._context.minimum_version = sides[older]._context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert all(connect().both(lambda side, channel: sides[side].secure(channel)))


@pytest.mark.parametrize("encrypt", [True, False])
def test_the_choice_to_encrypt_cannot_be_changed_on_the_way(connect, encrypt):
    ends = connect({1: lambda _, data: data.replace(b"\x06fastmr", b"\x06fastmx").replace(b"-plain", b"-plaim")})
    errors = ends.secure(encrypt=(encrypt, encrypt))
    assert all(errors)
    assert not any("--no-encrypt" in str(error) for error in errors)


@pytest.mark.parametrize("side", [0, 1])
def test_no_altered_byte_is_accepted(connect, side):
    sides = [Credentials(SECRET, calling=not each, encrypt=True) for each in (0, 1)]

    def talk(ends, heard, own, channel):
        sides[own].secure(channel)
        if own == side:
            channel.send_frame(TEXT)
            ends.sockets[own].shutdown(socket.SHUT_WR)
        else:
            heard.append(channel.receive_frame())

    heard, whole = [], connect()
    assert whole.both(partial(talk, whole, heard)) == [None, None]
    assert heard == [TEXT]
    # From the end, as the certificate's length varies by a byte: the last record, and the two that end the handshake.
    size = len(whole.said[side])
    for position in [*range(size - 35, size - 2, 4), *range(size - 170, size - 110, 9), 0, 30, size - 400]:
        heard, ends = [], connect({side: partial(flip, position)})
        errors = ends.both(partial(talk, ends, heard))
        assert (heard, isinstance(errors[1 - side], ConnectionError)) == ([], True), position


def test_both_sides_learn_of_an_altered_byte(connect):
    armed = []
    ends = connect({1: lambda _, data: data[:-1] + bytes([data[-1] ^ len(armed)])})
    ends.secure()
    armed.append(True)
    ends.called.send_frame(TEXT)
    for channel in ends.channels:
        with pytest.raises(ConnectionError, match="altered on the way"):
            channel.receive_frame()


@pytest.mark.parametrize("side", [0, 1])
def test_a_recorded_handshake_is_of_no_use_later(connect, side):
    recorded, later = connect(), connect()
    assert recorded.secure() == [None, None]
    later.channels[side].write(recorded.said[side])
    with pytest.raises(ConnectionError):
        Credentials(SECRET, calling=bool(side), encrypt=True).secure(later.channels[1 - side])


@pytest.mark.parametrize(
    ("start", "cause"), [(b"GET / HTTP/1.1\r\n", "not fastmr"), (b"fastmr\0\1", r"fastmr 0\.1\.0")]
)
def test_another_protocol_is_refused_at_its_first_bytes(connect, start, cause):
    ends = connect()
    ends.caller.write(start)
    with pytest.raises(Refused, match=cause):
        Credentials(SECRET, calling=False, encrypt=True).secure(ends.called)


def test_silence_and_interruption_end_an_encrypted_channel(connect):
    ends = connect()
    ends.secure()
    ends.caller.timeout = 0.1
    with pytest.raises(TimeoutError):
        ends.caller.read(1)
    ends.called.interrupt("told to")
    with pytest.raises(ConnectionError, match="told to"):
        ends.called.read(1)


def test_a_shuffle_secret_is_for_one_host_in_one_run():
    assert len({derive(secret, host) for secret in (SECRET, OTHER) for host in (0, 1)}) == 4


def test_a_chosen_secret_of_any_length_counts_whole():
    assert {len(key) for key in map(stretch, (b"a", b"\xff" * 1000))} == {32}
    assert stretch(b"a" * 100) != stretch(b"a" * 99 + b"b")


CALLER = """
import time
from fastmr.wire.channel import Channel
from fastmr.wire.tls import Credentials
channel = Channel(0, 0, 20)
Credentials(b"s" * 32, calling=True, encrypt=True).secure(channel)
channel.send_frame(b"%d" % time.gmtime().tm_year)
"""


def hear_caller(*prefix, **settings):
    near, far = socket.socketpair()
    with near, far, subprocess.Popen([*prefix, sys.executable, "-c", CALLER], stdin=far, **settings):
        channel = Channel(near.fileno(), near.fileno(), 60)
        Credentials(SECRET, calling=False, encrypt=True).secure(channel)
        return int(channel.receive_frame())


@pytest.mark.skipif(not shutil.which("faketime"), reason="needs faketime")
@pytest.mark.parametrize("year", [1971, 2200])
def test_the_clocks_may_differ(year):
    assert hear_caller("faketime", f"{year}-06-01") == year


def test_no_key_is_written_to_a_file(tmp_path):
    places = dict.fromkeys(["HOME", "TMPDIR"], str(tmp_path)) | {"SSLKEYLOGFILE": str(tmp_path / "keys")}
    before = tmp_path.stat().st_mtime_ns
    hear_caller(env=os.environ | places, cwd=tmp_path)
    assert tmp_path.stat().st_mtime_ns == before


def test_no_process_of_a_local_run_imports_any_of_it(tmp_path):
    for name in ("ssl", "cryptography"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    job = "import fastmr; assert list(fastmr.Job(lambda _, n: [(0, n)], sum).collect(fastmr.Items([1, 2]))) == [(0, 3)]"
    for command in ([sys.executable, "-c", job], [*FASTMR, "wordcount", "ssl.py", "-o", "out", "--quiet"]):
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    assert not (tmp_path / "imported").exists()
