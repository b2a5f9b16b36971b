import subprocess
import sys
import time

import psutil
import pytest

import fastmr


def test_lines_pass_through_without_deadlock(items):
    lines = [f"é {n:200}" for n in range(3000)]
    assert items(lines, 3000).pipe("sed p").pipe(["cat"]).collect() == [line for line in lines for _ in range(2)]
    assert items([3, b"a", ""]).pipe("cat; printf last").collect() == ["3", "a", "", "last"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cat; echo first >&2; echo oops >&2; exit 3", r"`cat; echo first.*` ended with status 3(.|\n)*first\noops"),
        ("kill -9 $$", "signal 9"),
        ("head -n 1", "before it had read all of its input"),
        (["/no/such program"], "'/no/such program'` could not be started"),
    ],
)
def test_a_failure_shows_the_command_its_status_and_stderr(items, command, message):
    with pytest.raises(fastmr.JobError, match=message):
        items(["x" * 1000] * 1000).pipe(command).collect()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_end(pid):
    deadline = time.monotonic() + 20
    while not has_ended(pid):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_no_process_outlives_a_task_that_stops_early(items):
    (pid,) = items([1]).pipe("sleep 60 & echo $!; wait").take(1)
    wait_for_end(int(pid))


def test_no_process_outlives_a_task_that_is_killed():
    program = (
        "import os; from fastmr.streaming.command import Pipe; lines = Pipe('sleep 60 & echo $!; wait')([]); "
        "print(next(lines), flush=True); os.kill(os.getpid(), 9)"
    )
    wait_for_end(int(subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE).stdout))
