"""Runs the real `fastmr` command."""

import subprocess
import sys

FASTMR = [sys.executable, "-m", "fastmr"]


def fastmr_command(*arguments, status=0, **settings):
    """Run `fastmr ARGUMENTS`, assert its exit status, and return the finished process. Output is bytes."""
    words = [word if isinstance(word, bytes) else str(word) for word in arguments]
    done = subprocess.run([*FASTMR, *words], capture_output=True, **settings)
    assert done.returncode == status, f"exit {done.returncode}: {done.stderr!r}"
    return done


def refusal(*arguments, **settings):
    """The one message with which `fastmr ARGUMENTS` is refused."""
    done = fastmr_command(*arguments, status=2, text=True, **settings)
    assert done.stdout == ""
    assert done.stderr.count("fastmr: ") == 1, done.stderr
    return done.stderr
