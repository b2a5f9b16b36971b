"""What user code finds around it in a task."""

import asyncio
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.engine import Engine, failure

import fastmr
from fastmr import Items, Job
from fastmr.worker import printed


def draws(index, item):
    yield (random.random(), np.random.rand(), fastmr.context().seed), None


def test_a_retry_draws_the_same_numbers(tmp_path):
    def mapper(index, item):
        with open(tmp_path / "draws", "a") as file:
            print(random.random(), sys.modules["numpy"].random.rand(), fastmr.context().seed, file=file)
        if fastmr.context().attempt == 0:
            os._exit(1)

    def importing(index, item):
        import numpy  # noqa: F401

        mapper(index, item)

    list(Job(importing).collect(Items([0]), workers=1))
    first, second = (tmp_path / "draws").read_text().splitlines()
    assert first == second


def test_other_input_draws_other_numbers_and_the_drivers_streams_go_on():
    before = random.getstate(), np.random.get_state()[1].tolist()
    runs = [[key for key, _ in Job(draws).collect(Items([item] * 3), inline=True)] for item in "aab"]
    assert runs[0] == runs[1]
    assert len({number for run in runs for key in run for number in key}) == 18
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


@pytest.mark.parametrize("chance", [random.Random(1), np.random.default_rng(1), np.random.RandomState(1)])
def test_a_generator_that_the_job_holds_is_named(tmp_path, chance):
    with pytest.warns(UserWarning, match=r"in `chance`.*context\(\)\.seed"):
        Engine(tmp_path, lambda key, value: [(chance.random(), 1)])


@pytest.mark.parametrize("role", ["mapper", "reducer", "combiner"])
def test_teardown_follows_a_failure_and_does_not_hide_it(tmp_path, role):
    class Holder:
        def __call__(self, key, value):
            raise KeyError("the cause")

        def teardown(self):
            (tmp_path / "released").write_text(str(fastmr.context().failed))
            yield "dropped", 1
            raise OSError("a consequence")

    message = failure(tmp_path, [(0, 1), (0, 2)], **{role: Holder()}).message
    assert "the cause" in message and "a consequence" not in message
    assert (tmp_path / "released").read_text() == "True"


def test_functions_may_be_asynchronous(tmp_path):
    class Fetch:
        async def setup(self):
            self.loop = asyncio.get_running_loop()

        async def __call__(self, key, value):
            async with asyncio.timeout(60):
                for number in value:
                    await asyncio.sleep(0)
                    yield number, self.loop is asyncio.get_running_loop()

    async def count(key, values):
        return [(key, sum(values))]

    records = [(0, [1, 2]), (1, [3, [], 4]), (2, [1])]
    assert Engine(tmp_path, Fetch(), count, skip_bad_records=1).run(records).pairs() == [(1, 2), (2, 1)]
    assert "not iterable" in failure(tmp_path, [(0, None)], Fetch()).message


def test_a_unit_test_has_a_context():
    def mapper(offset, line):
        here = fastmr.context()
        with here.side_output("copy") as side:
            side.write(line.encode())
        yield here.task, (here.phase, Path(here.scratch).is_dir(), here.file("stop.txt"))

    assert list(mapper(0, "a")) == [(0, ("map", True, os.path.abspath("stop.txt")))]
    assert fastmr.context().side_output("copy").getvalue() == b"a"


def test_a_task_may_print_far_more_than_any_file_may_hold(tmp_path):
    script = f"""
import resource, sys, fastmr
resource.setrlimit(resource.RLIMIT_FSIZE, ({2 * printed.MAX_PRINTED},) * 2)
def loud(index, item):
    print("first", *["x" * 999] * 30_000, "last", sep="\\n")
    sys.stdout.close()
fastmr.Job(loud).run(fastmr.Items([0]), "out", workers=1)
fastmr.Job(lambda index, item: print(item) or sys.stdout.close()).run(fastmr.Items("ab"), "twice", workers=1)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    text = "".join(path.read_text() for path in (tmp_path / "out").glob("_log*"))
    assert all(part in text for part in ("first\n", f"[{30_000_011 - printed.MAX_PRINTED:,} bytes left out]", "last\n"))


@pytest.mark.parametrize(("given", "expected"), [(None, "1"), ("3", "3")])
def test_numeric_libraries_get_a_slots_share_of_the_cores(monkeypatch, given, expected):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if given:
        monkeypatch.setenv("OMP_NUM_THREADS", given)
    job = Job(lambda index, item: [(os.environ["OMP_NUM_THREADS"], None)])
    assert list(job.collect(Items([0]))) == [(expected, None)]
