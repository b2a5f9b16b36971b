"""Runs that release 0.1.0 left, finished or not, are resumed by this one."""

import gzip
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.faults import notes

JOB = """
import os, signal, sys, time, fastmr

def seen(what):
    print(what, file=open("calls", "a"), flush=True)
    if os.path.exists("die") and open("die").read() == what:
        os.kill(int(open("driver").read()), signal.SIGKILL)
        time.sleep(60)

class Stage:
    def __init__(self, name, function):
        self.name, self.function = name, function
    def setup(self):
        seen(f"{self.name} {fastmr.context().task}")
        fastmr.context().side_output("notes").write(self.name.encode())
    def __call__(self, key, value):
        return self.function(key, value)

def job(name):
    words = lambda _, line: [(word, 1) for word in str(line).split()]
    return fastmr.Job(Stage(f"{name} map", words), Stage(f"{name} reduce", lambda word, ones: [(word, sum(ones))]))

print(os.getpid(), file=open("driver", "w"), flush=True)
options = dict(workers=1, reducers=3, split_size=600, scratch="scratch", resume=True)
if sys.argv[1] == "job":
    job("last").run("in", sys.argv[2], **options)
else:
    with fastmr.Pipeline(sys.argv[2], **options) as pipeline:
        pipeline.finish(job("last"), pipeline.step(job("second"), pipeline.step(job("first"), "in")))
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    Path("in/a.txt").write_text("".join(f"w{n % 37} w{n % 11}\n" for n in range(200)))
    Path("in/b.txt.gz").write_bytes(gzip.compress("".join(f"w{n}\n" for n in range(5000)).encode()))
    Path("job.py").write_text(JOB)


def python(*arguments, release=None):
    """The exit status, and the tasks that ran."""
    environment = {**os.environ, **({"PYTHONPATH": str(release / "src")} if release else {})}
    Path("calls").unlink(missing_ok=True)
    # The workers inherit the pipe, so this also waits for them.
    done = subprocess.run([sys.executable, *arguments], env=environment, stderr=subprocess.PIPE, text=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode, notes("calls")


def parts(folder):
    return {part.name: part.read_bytes() for part in Path(folder).glob("part-*")}


@pytest.mark.parametrize(
    ("kind", "last_task", "left"),
    [
        ("job", "last reduce 1", ["last reduce 1", "last reduce 2"]),
        ("pipeline", "last reduce 1", ["last reduce 1", "last reduce 2"]),
        ("pipeline", "second reduce 1", None),
    ],
)
def test_an_unfinished_run_goes_on(release, kind, last_task, left):
    _, whole = python("job.py", kind, "whole", release=release)
    Path("die").write_text(last_task)
    assert python("job.py", kind, "out", release=release)[0] == -signal.SIGKILL
    os.unlink("die")
    _, calls = python("job.py", kind, "out")
    assert calls == left if left else {call.split()[0] for call in calls} == {"second", "last"}
    assert parts("out") == parts("whole")
    assert len(os.listdir("out/_side")) == len(whole) or not left
    assert not os.listdir("scratch")
    assert python("job.py", kind, "out") == (0, [])


@pytest.mark.parametrize("kind", ["job", "pipeline"])
def test_a_finished_run_is_complete(release, kind):
    """A job returns at once. A pipeline's report had too little for that, so it runs once more."""
    python("job.py", kind, "out", release=release)
    before = parts("out")
    status, calls = python("job.py", kind, "out")
    assert (status, bool(calls), parts("out")) == (0, kind == "pipeline", before)
    assert python("job.py", kind, "out") == (0, [])


@pytest.mark.parametrize(
    "command",
    [
        "sort books",
        "wordcount books",
        "grep the books",
        "index books",
        "distinct books",
        "urls web/access.log",
        "backlinks web/crawl.jsonl",
        "terms web/crawl.jsonl",
        "join tables/boats.csv tables/catches.csv --on boat",
        "pagerank graphs/edges.txt",
        "components graphs/edges.txt",
    ],
)
def test_every_command_resumes_its_finished_run(release, command):
    name, *words = command.split()
    words = [str(path) if (path := release / "examples" / word).exists() else word for word in words]
    arguments = "-m", "fastmr", name, *words, "-o", "out", "--resume", "--workers", "1"
    python(*arguments, release=release)
    before = json.loads(Path("out/_report.json").read_text())
    python(*arguments)
    after = json.loads(Path("out/_report.json").read_text())
    assert after["counters"]["output.records"] == before["counters"]["output.records"]
    assert (after == before) == (name not in ("join", "pagerank", "components"))
