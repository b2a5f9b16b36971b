"""What the whole-process benchmarks share: running a command under measurement, and printing a table."""

import argparse
import contextlib
import ctypes
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from fastmr.sizes import parse_size

FASTMR = [sys.executable, "-m", "fastmr"]
PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Usage:
    """What one command cost. The peaks are over its whole process tree, and are filled in only if it was watched."""

    seconds: float = 0
    user_seconds: float = 0
    kernel_seconds: float = 0
    memory: int = 0
    """Resident bytes, without mapped files."""
    processes: int = 0
    open_files: int = 0
    """In any one process."""

    @property
    def cpu_seconds(self):
        return self.user_seconds + self.kernel_seconds


def measure(command, *, watch=False):
    """Run the command to its end, after flushing earlier writes. Raises if it fails."""
    # Adopt whatever the command leaves running, so that its CPU time is counted and it cannot disturb the next run.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.sync()
    usage, ended = Usage(), threading.Event()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    if watch:
        threading.Thread(target=_watch, args=(usage, ended), daemon=True).start()
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    try:
        process.wait()
        usage.seconds = time.perf_counter() - start
    finally:
        ended.set()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    usage.user_seconds, usage.kernel_seconds = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
    return usage


def _watch(usage, ended):
    while not ended.wait(0.05):
        tree, memory = psutil.Process().children(recursive=True), 0
        for process in tree:
            with contextlib.suppress(psutil.Error):
                pages = process.memory_info()
                memory += pages.rss - pages.shared
                usage.open_files = max(usage.open_files, process.num_fds())
        usage.memory = max(usage.memory, memory)
        usage.processes = max(usage.processes, len(tree))


def argument_parser(description, choices, size="1GB"):
    """A parser for which of `choices` to run, `--size`, `--runs`, `--workers`, `--text` and `--folder`."""

    def choice(name):
        if name not in choices:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return name

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", type=choice, metavar="NAME", help=f"of {', '.join(choices)} (default: all)")
    parser.add_argument(
        "--size", type=partial(parse_size, base=1000), default=size, help=f"the base size (default: {size})"
    )
    parser.add_argument("--runs", type=int, default=3, help="report the median of this many runs (default: 3)")
    parser.add_argument("--workers", type=int, default=2, help="cores for every engine (default: 2)")
    parser.add_argument("--text", type=Path, help="a UTF-8 file of prose (default: Debian's dict-gcide)")
    parser.add_argument("--folder", type=Path, help="where to put the data (default: the temporary folder)")
    return parser


@contextlib.contextmanager
def workspace(parent):
    """A temporary folder, which is also where the measured commands put their own temporary files."""
    with tempfile.TemporaryDirectory(prefix="fastmr-benchmark-", dir=parent) as folder:
        os.environ["TMPDIR"] = os.path.abspath(folder)
        yield Path(folder).absolute()


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def show_size(size):
    return f"{size / 1e9:.3g} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def table(header, rows):
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
