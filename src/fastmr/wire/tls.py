"""TLS 1.3 between two sides that know the same secret. Only runs with more than one host import this.

The secret is the private key of a certificate authority. Each side makes that authority for itself, issues itself a
certificate for a new random key, and accepts no certificate from any other.

Both sides first send `MAGIC`. Then the side that was called is TLS's client, as in RFC 8071: a TLS server shows its
certificate to anyone, and one certificate is enough to test guesses at the secret. This way a port tells a stranger
nothing. ALPN settles whether the connection stays encrypted, so nobody between the two can change that.
"""

import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from threading import Lock

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fastmr.wire.auth import MAGIC, Refused
from fastmr.wire.channel import Channel
from fastmr.wire.transport import Bytes, Transport

_MAGIC_OF_RELEASE_1 = b"fastmr\x00\x01"
_PIECE = 256 << 10
"""Bytes that are encrypted, or read to be decrypted, at a time."""
_ALWAYS = datetime(1950, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
"""The widest dates that X.509 has, so that no host's clock matters."""
_WRONG_SECRET = ("CERTIFICATE_VERIFY_FAILED", "TLSV1_ALERT_UNKNOWN_CA", "TLSV1_ALERT_DECRYPT_ERROR")


class Credentials:
    """What one side of a connection shows and accepts. `secret` is 32 bytes. Any thread may use it.

    The caller is the agent on its link to the driver, and the fetching host on a shuffle connection.
    """

    def __init__(self, secret: bytes, *, calling: bool, encrypt: bool) -> None:
        self._calling, self._encrypt = calling, encrypt
        authority, own = Ed25519PrivateKey.from_private_bytes(secret), Ed25519PrivateKey.generate()
        # Not create_default_context, which trusts the system's authorities and writes keys to SSLKEYLOGFILE.
        self._context = context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if calling else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.set_alpn_protocols(["fastmr" if encrypt else "fastmr-plain"])
        if calling:
            context.num_tickets = 0
        context.load_verify_locations(cadata=_certificate(authority, authority).decode())
        key = own.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        with _in_a_pipe(_certificate(own, authority)) as certificate_path, _in_a_pipe(key) as key_path:
            context.load_cert_chain(certificate_path, key_path)

    def secure(self, channel: Channel) -> None:
        """Authenticate both ways, and encrypt the channel. Without `encrypt`, both sides `stop_encrypting` later."""
        channel.write(MAGIC)
        if (start := bytes(channel.read(len(MAGIC)))) == _MAGIC_OF_RELEASE_1:
            raise Refused("the other side has fastmr 0.1.0, which cannot encrypt: install the same version on both")
        if start != MAGIC:
            raise Refused(f"the other side is not fastmr: it began with {start!r}")
        transport = _TlsTransport(channel.transport, self._context, server=self._calling)
        try:
            agreed = transport.shake_hands(channel.timeout)
        except ssl.SSLError as error:
            if error.reason in _WRONG_SECRET:
                raise Refused("the secret is wrong: the two sides must have the same FASTMR_SECRET") from None
            raise _failure(error) from None
        if not agreed:
            plain, other = ("driver", "worker") if self._calling == self._encrypt else ("worker", "driver")
            raise Refused(f"the {plain} has --no-encrypt and the {other} has not: give it to both or to neither")
        channel.transport = transport


def _certificate(subject: Ed25519PrivateKey, authority: Ed25519PrivateKey) -> bytes:
    is_authority = subject is authority
    names = [x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]) for name in ("fastmr run", "fastmr host")]
    builder = x509.CertificateBuilder(
        names[0], names[not is_authority], subject.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(_ALWAYS[0]).not_valid_after(_ALWAYS[1])
    builder = builder.add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
    return builder.sign(authority, None).public_bytes(Encoding.PEM)


@contextmanager
def _in_a_pipe(data: bytes) -> Iterator[str]:
    """A path from which a little data can be read once, since `ssl` takes keys only by path.

    Python as conda builds it has no `os.memfd_create`.
    """
    read_fd, write_fd = os.pipe()
    try:
        with open(write_fd, "wb") as pipe:
            pipe.write(data)
        yield f"/proc/self/fd/{read_fd}"
    finally:
        os.close(read_fd)


def _failure(error: ssl.SSLError) -> ConnectionError:
    return ConnectionError(f"TLS failed, as when bytes are altered on the way ({error.reason or error})")


class _TlsTransport:
    """OpenSSL works on memory here, so one system call moves many records, and no thread waits with the lock held."""

    def __init__(self, below: Transport, context: ssl.SSLContext, *, server: bool) -> None:
        self._below = below
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=server)
        self._lock = Lock()
        """OpenSSL does not let one thread read a connection while another writes it."""
        self._buffer = memoryview(bytearray(4096))
        """It grows only on a connection that receives much."""

    def shake_hands(self, timeout: float | None) -> bool:
        """Return whether the two sides offered the same protocol."""
        self._complete(self._tls.do_handshake, self._buffer, timeout)
        return self._tls.selected_alpn_protocol() is not None

    def read_some(self, view: memoryview, timeout: float | None) -> int:
        received = 0
        while True:
            try:
                with self._lock:
                    self._incoming.write(self._buffer[:received])
                    if count := self._decrypt(view):
                        return count
            except ssl.SSLError as error:
                self._send_alert()
                raise _failure(error) from None
            if received == len(self._buffer) < _PIECE:
                self._buffer = memoryview(bytearray(_PIECE))
            received = self._below.read_some(self._buffer, timeout)

    def write(self, data: Bytes, timeout: float | None) -> None:
        view = memoryview(data)
        while view:
            try:
                with self._lock:
                    while view and self._outgoing.pending < _PIECE:
                        view = view[self._tls.write(view[:_PIECE]) :]
                    records = self._outgoing.read()
            except ssl.SSLError as error:
                raise _failure(error) from None
            self._below.write(records, timeout)

    def write_file(self, fd: int, offset: int, length: int) -> None:
        # One buffer: with a new one beside each piece's records, malloc gives the memory back and faults it in again.
        end, buffer = offset + length, memoryview(bytearray(min(_PIECE, length)))
        while offset < end:
            if not (count := os.preadv(fd, [buffer[: end - offset]], offset)):
                raise ConnectionAbortedError("the file has shrunk")
            self.write(buffer[:count], None)
            offset += count

    def unwrap(self, timeout: float | None) -> Transport:
        try:
            # A byte at a time, since plain bytes may follow the other side's last record at once.
            self._complete(self._tls.unwrap, self._buffer[:1], timeout)
        except ssl.SSLError as error:
            raise _failure(error) from None
        return self._below

    def _decrypt(self, view: memoryview) -> int:
        """As much as has arrived and fits. OpenSSL gives one record at a time."""
        filled, size, read = 0, len(view), self._tls.read
        with suppress(ssl.SSLWantReadError):
            while filled < size:
                count: int = read(size - filled, view[filled:])  # type: ignore[assignment]
                if not count:
                    raise ConnectionError("the connection was closed")
                filled += count
        return filled

    def _complete(self, exchange: Callable[[], object], buffer: memoryview, timeout: float | None) -> None:
        """Carry bytes both ways until `exchange` wants no more. No other thread is using the connection."""
        while True:
            try:
                exchange()
            except ssl.SSLWantReadError:
                self._below.write(self._outgoing.read(), timeout)
                self._incoming.write(buffer[: self._below.read_some(buffer, timeout)])
            except ssl.SSLError:
                self._send_alert()
                raise
            else:
                return self._below.write(self._outgoing.read(), timeout)

    def _send_alert(self) -> None:
        """Let the other side know why the connection ends, if that takes no waiting."""
        with self._lock:
            alert = self._outgoing.read()
        with suppress(OSError):
            self._below.write(alert, 0)
