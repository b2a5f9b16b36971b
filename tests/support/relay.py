"""Stands between two ends of a test's own connection, and passes the bytes on, or alters one of them.

As a script: `relay.py PORT HOST:PORT POSITION TIMES FILE` alters the byte at POSITION of what the called side sends, on
the first TIMES connections that get so far, and adds a line to FILE for each.
"""

import socket
import sys
from contextlib import suppress
from threading import Thread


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


def main(port, upstream, position, times, log):
    altered = []

    def change(start, data):
        piece = flip(int(position), start, data)
        if piece == data or len(altered) >= int(times):
            return data
        altered.append(start)
        with open(log, "a") as file:
            print("altered", file=file)
        return piece

    def relay(caller):
        with suppress(OSError), caller, socket.create_connection(upstream.split(":")) as called:
            Thread(target=carry, args=(caller, called), daemon=True).start()
            carry(called, caller, change)

    with socket.create_server(("", int(port))) as server:
        print("ready", flush=True)
        while True:
            Thread(target=relay, args=server.accept()[:1], daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
