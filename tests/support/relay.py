"""Stands between the two ends of a test's own connections.

As a script, `relay.py PORT HOST:PORT MODE` passes what comes to PORT on to HOST:PORT, and prints a line for each event.

    alter-once, alter-always    changes a bit of what the called side sends, past the handshake
    pretend                     has a secret of its own, accepts anybody, and shakes hands with both sides
"""

import os
import socket
import ssl
import sys
from contextlib import suppress
from threading import Thread

from fastmr.wire.channel import Channel
from fastmr.wire.tls import Credentials

POSITION = 4000


def carry(source, sink, change=lambda start, data: data):
    """Until `source` ends. `change` is given each piece, with its position."""
    start = 0
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(change(start, data))
            start += len(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def flip(position, start, data):
    """The piece, with a bit of the byte at `position` altered if it holds that byte."""
    piece = bytearray(data)
    if 0 <= position - start < len(piece):
        piece[position - start] ^= 1
    return piece


class Relay:
    def __init__(self, upstream, mode):
        self.upstream, self.mode, self.altered = upstream.split(":"), mode, False

    def serve(self, caller):
        with suppress(OSError), caller, socket.create_connection(self.upstream) as called:
            if self.mode == "pretend":
                self.pretend(called, calling=True)
                self.pretend(caller, calling=False)
            else:
                Thread(target=carry, args=(caller, called), daemon=True).start()
                carry(called, caller, self.alter)

    def alter(self, start, data):
        piece = flip(POSITION, start, data)
        if piece == data or (self.altered and self.mode == "alter-once"):
            return data
        self.altered = True
        report("altered")
        return piece

    def pretend(self, connection, calling):
        credentials = Credentials(bytes(32), calling=calling, encrypt=True)
        credentials._context.verify_mode = ssl.CERT_NONE
        channel = Channel(connection.fileno(), connection.fileno(), 20)
        try:
            credentials.secure(channel)
            channel.read(1)
            report("accepted")
        except OSError:
            report("refused-as-caller" if calling else "refused-as-called")


def report(event):
    os.write(1, f"{event}\n".encode())


if __name__ == "__main__":
    relay = Relay(*sys.argv[2:])
    with socket.create_server(("", int(sys.argv[1]))) as server:
        report("ready")
        while True:
            Thread(target=relay.serve, args=server.accept()[:1], daemon=True).start()
