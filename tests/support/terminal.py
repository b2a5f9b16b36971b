"""Runs a command on a pseudo-terminal, and keeps the screen as a person would see it."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from contextlib import suppress

import pyte


class Terminal:
    def __init__(self, command, columns=100, **settings):
        self._screen = pyte.Screen(columns, 40)
        self._stream = pyte.ByteStream(self._screen)
        self._fd, inner = pty.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
        environment = {**os.environ, "TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
        self.process = subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner, env=environment, **settings)
        os.close(inner)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        os.close(self._fd)

    def lines(self):
        """The lines on the screen now, without the empty ones."""
        with suppress(OSError):  # Reading fails once the command has gone.
            while select.select([self._fd], [], [], 0)[0] and (data := os.read(self._fd, 65536)):
                self._stream.feed(data)
        return [line.rstrip() for line in self._screen.display if line.strip()]
