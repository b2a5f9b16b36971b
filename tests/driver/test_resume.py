"""Drivers that are interrupted or killed, and the runs that continue theirs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.command import FASTMR, fastmr_command, refusal
from support.faults import all_gone, assert_exact, counting, map_outputs, notes, settings, wait_for

import fastmr

JOB = """
import ctypes, os
from support.faults import counting, note

def on_reduce(index, _):
    note("log", f"reduce {index}")
    if index in {1, 2} and os.path.exists("hold"):
        ctypes.PyDLL(None).sleep(600)

job = counting(lambda index, _: note("log", f"map {index}"), on_reduce)
"""
RUN = "run job.py in -o out --workers 1 --reducers 3 --split-size 900 --scratch scratch".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent), prepend=os.pathsep)


def interrupt(how):
    """Stop the driver when reduce 0 has committed and reduce 1 holds the GIL. Every worker must then go."""
    Path("job.py").write_text(JOB)
    Path("hold").touch()
    with subprocess.Popen([*FASTMR, *RUN]) as driver:
        try:
            wait_for(lambda: "reduce 1" in notes("log"))
            workers = psutil.Process(driver.pid).children(recursive=True)
        finally:
            driver.send_signal(how)
    assert len(workers) == 2
    wait_for(lambda: all_gone(workers), 10)
    assert not os.path.exists("out/_SUCCESS")
    os.unlink("hold")
    os.unlink("log")


def assert_finished():
    assert_exact(json.loads(Path("out/_report.json").read_text())["counters"], "out")
    assert not os.listdir("scratch")


def test_after_sigkill_committed_reduces_and_surviving_map_output_are_reused():
    interrupt(signal.SIGKILL)
    map_outputs("scratch")[2].unlink()
    fastmr_command(*RUN, "--resume")
    assert notes("log") == ["map 2", "reduce 1", "reduce 2"]
    assert_finished()


@pytest.mark.parametrize("flags", [[], ["--inline"]])
def test_after_sigterm_finished_maps_are_reused_too(flags):
    interrupt(signal.SIGTERM)
    fastmr_command(*RUN, "--resume", *flags)
    assert notes("log") == ["reduce 1", "reduce 2"]
    assert_finished()


@pytest.mark.parametrize("flags", [["--memory", "64KB"], ["--inline"]])
def test_ctrl_c_removes_scratch_and_keeps_finished_parts(flags):
    interrupt(signal.SIGINT)
    assert not os.listdir("scratch")
    fastmr_command(*RUN, "--resume", *flags)
    assert notes("log") == ["map 0", "map 1", "map 2", "map 3", "reduce 1", "reduce 2"]
    assert_finished()


def test_a_fresh_run_removes_what_was_kept():
    interrupt(signal.SIGKILL)
    assert len(map_outputs("scratch")) == 4
    fastmr_command(*RUN)
    assert len(notes("log")) == 7
    assert_finished()


def test_a_change_is_refused_and_spoils_nothing():
    interrupt(signal.SIGKILL)
    assert "reducers or split size changed" in refusal(*RUN, "--resume", "--reducers", "2")
    Path("job.py").write_text(JOB.replace("600", "601"))
    assert "code changed" in refusal(*RUN, "--resume")
    Path("job.py").write_text(f"# A comment changes nothing.\n{JOB}")
    Path("in/more.txt").write_text("more\n")
    assert "input changed" in refusal(*RUN, "--resume")
    os.unlink("in/more.txt")
    fastmr_command(*RUN, "--resume")
    assert notes("log") == ["reduce 1", "reduce 2"]


def test_a_staged_part_that_was_cut_short_is_made_again():
    interrupt(signal.SIGKILL)
    os.truncate(next(Path("out/_temporary").glob("*/*part-00000")), 5)
    fastmr_command(*RUN, "--resume")
    assert notes("log") == ["reduce 0", "reduce 1", "reduce 2"]
    assert_finished()


def test_resuming_nothing_runs_the_job_and_resuming_a_finished_run_returns_it(tmp_path, source, out):
    options = settings(tmp_path, resume=True, inline=True)
    first = counting().run(source, out, **options)
    second = counting().run(source, out, **options)
    assert (second.files, second.report) == (first.files, first.report)
    with pytest.raises(fastmr.UsageError, match="nothing to resume"):
        counting(print).run(source, out, **options)


DIE_AT_STEP = """
import itertools, os, signal, sys
from pathlib import Path
from support.faults import counting, settings
from fastmr.storage.committer import OutputCommitter
from fastmr.storage.destination import Folder

def mortal(operation):
    def step(*arguments, **named):
        if next(steps) == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        return operation(*arguments, **named)
    return step

def publish(*arguments, original=OutputCommitter.check_staged):
    for name in ("move", "remove", "create", "sync"):
        setattr(Folder, name, mortal(getattr(Folder, name)))
    OutputCommitter.release = mortal(OutputCommitter.release)
    original(*arguments)

steps, OutputCommitter.check_staged = itertools.count(), publish
counting().run("in", "out", **settings(Path.cwd(), inline=True, overwrite=True))
"""


def test_the_driver_may_die_at_any_step_of_the_commit(tmp_path, source, out):
    options = settings(tmp_path, inline=True)
    for step in range(100):
        fastmr.Job().run(source, out, **{**options, "reducers": 4, "overwrite": True})
        earlier = {path.name: path.read_bytes() for path in out.glob("part-*")}
        if not (status := subprocess.run([sys.executable, "-c", DIE_AT_STEP, str(step)]).returncode):
            break
        assert status == -signal.SIGKILL
        at_death = {path.name: path.read_bytes() for path in out.glob("part-*")}
        claimed_whole = (out / "_SUCCESS").exists()
        assert_exact(counting().run(source, out, **options, resume=True), out)
        if claimed_whole:
            assert at_death in (earlier, {path.name: path.read_bytes() for path in out.glob("part-*")})
    assert 10 < step < 99
