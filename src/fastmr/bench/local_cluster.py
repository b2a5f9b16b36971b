"""A cluster on one machine: one-slot workers that join a job over loopback, and are restarted when killed.

Each worker is a host to the engine, so its map output travels over TCP and is lost when it dies. Nothing leaves the
machine, so nothing is encrypted.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

from fastmr import capacity
from fastmr.options import MIN_MEMORY, Options


class _Keeper:
    """Keeps one worker process running."""

    def __init__(self, command: list[str], scratch: str | None) -> None:
        self._command, self._scratch = command, scratch
        self._lock = Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def run(self) -> None:
        while True:
            with TemporaryDirectory(prefix="fastmr-", dir=self._scratch, ignore_cleanup_errors=True) as folder:
                with self._lock:
                    if self._stopped:
                        return
                    self._process = subprocess.Popen([*self._command, "--scratch", folder], stdin=subprocess.DEVNULL)
                if self._process.wait() != -signal.SIGKILL:
                    return

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._process is not None:
                self._process.terminate()


@contextmanager
def local_cluster(size: int, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Start `size` workers, which share this machine's memory budget, and give the options for one job on them."""
    checked = Options.parse(options)
    memory = max((checked.memory or capacity.memory() // 2) // size, MIN_MEMORY)
    folders = checked.scratch or (None,)
    os.environ.setdefault("FASTMR_SECRET", secrets.token_hex())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    join = [sys.executable, "-m", "fastmr", "worker", "--join", address, "--slots", "1", "--memory", str(memory)]
    join.append("--no-encrypt")
    keepers = [_Keeper([*join, "--name", f"worker-{n + 1}"], folders[n % len(folders)]) for n in range(size)]
    with ThreadPoolExecutor(size) as threads:
        running = [threads.submit(keeper.run) for keeper in keepers]
        try:
            yield {"listen": address, "workers": 0, "encrypt": False}
        finally:
            for keeper in keepers:
                keeper.stop()
        for thread in running:
            thread.result()
