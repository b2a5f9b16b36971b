"""Keys, values and user code that other engines got wrong, through real workers."""

import enum
import os
import subprocess
import sys
import textwrap
import threading
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from support.engine import Engine, failure
from support.model import NAN, model, spelled

import fastmr
from fastmr import Items, Job


def as_pair(index, item):
    yield item


def gather(key, values):
    yield key, list(values)


def script(folder, text):
    (folder / "script.py").write_text(textwrap.dedent(text))
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_one_group_per_key_whatever_each_workers_hash_seed(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    keys = ["a", "b", None, ("a", None), ("a", 1), b"a"]
    items = [(key, 1) for key in keys] * 300
    found = Job(as_pair, sum).collect(Items(items), workers=3, reducers=5, split_size=500)
    assert list(found) == model(items, None, sum)


@pytest.mark.parametrize("memory", [5000, 1 << 20])
@pytest.mark.parametrize("reducer", [sum, lambda key, values: [(key, sum(values))]], ids=["combined", "not"])
def test_equal_keys_are_one_with_the_first_spelling(tmp_path, reducer, memory):
    keys = [True, -0.0, 1, 1.0, 0.0, 2**53 + 1, float(2**53), NAN, -NAN, None, "a", np.int64(7), 7]
    records = [pair for key in keys for pair in [(key, 1), *((f"filler{i}", 0) for i in range(100))]]
    pairs = Engine(tmp_path, None, reducer, memory=memory, reducers=2).run(records, 3).pairs()
    expected = [(None, 1), (-0.0, 2), (True, 3), (7, 2), (float(2**53), 1), (2**53 + 1, 1), (NAN, 2), ("a", 1)]
    assert spelled(pairs[:8]) == spelled(expected)


def test_a_value_is_captured_when_it_is_emitted(tmp_path):
    def mapper(key, value):
        state = [1]
        yield "k", state
        state.append(2)
        yield "k", state

    assert Engine(tmp_path, mapper, gather).run([(0, 0)]).pairs() == [("k", [[1], [1, 2]])]


def test_classes_of_a_script_keep_their_identity_and_travel_once():
    @dataclass
    class Visit:
        seconds: int

    class Kind(enum.IntEnum):
        PAGE = 1

    Site = namedtuple("Site", "host kind")

    def visits(index, item):
        yield Site(f"host{item % 2}", Kind.PAGE), Visit(item)

    def longest(site, values):
        values = list(values)
        assert all(type(visit) is Visit for visit in values) and site.kind is Kind.PAGE
        yield site, max(values, key=lambda visit: visit.seconds)

    job = Job(visits, longest, partitioner=lambda site, parts: fastmr.hash_key(site.host) % parts)
    found = list(job.collect(Items(range(1000)), workers=2, reducers=2))
    assert found == [(("host0", 1), Visit(998)), (("host1", 1), Visit(999))]
    assert type(found[0][0]) is Site


def stop_iteration(*_):
    return next(iter(()))


def stop_iteration_in_a_generator(*_):
    yield next(iter(()))


@pytest.mark.parametrize("role", ["mapper", "combiner", "partitioner", "reducer"])
@pytest.mark.parametrize(
    ("function", "words"),
    [(stop_iteration, "StopIteration"), (stop_iteration_in_a_generator, ""), (lambda *_: sys.exit(0), "sys.exit")],
)
def test_leaving_a_function_early_fails_the_job(tmp_path, role, function, words):
    failed = failure(tmp_path, [("k", 1), ("k", 2)], **{role: function}, skip_bad_records=0)
    assert failed.cause == "user"
    assert words in failed.message


@pytest.mark.parametrize("role", ["mapper", "reducer"])
def test_os_exit_fails_the_job(tmp_path, role):
    with pytest.raises(fastmr.JobError, match="exited with status 0"):
        Job(**{role: lambda *_: os._exit(0)}).run(Items([1]), tmp_path / "out", workers=1)
    assert not (tmp_path / "out" / "_SUCCESS").exists()


def test_an_error_shows_the_users_traceback_and_the_record(tmp_path):
    def parse(offset, line):
        yield int(line), None

    (tmp_path / "in.txt").write_text("1\n22\nthree\n")
    with pytest.raises(fastmr.JobError) as raised:
        Job(parse).run(tmp_path / "in.txt", tmp_path / "out", workers=1)
    message = str(raised.value)
    assert f"on localhost, at {tmp_path / 'in.txt'}, offset 5" in message
    assert "yield int(line), None" in message
    assert "loops.pyx" not in message


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mapper": lambda k, v: ["ab"]}, "expected a (key, value) pair, but got 'ab'"),
        ({"mapper": lambda k, v: [(1, 2, 3)]}, "but got (1, 2, 3)"),
        ({"mapper": lambda k, v: {(1, 2): 3}}, ".items()"),
        ({"mapper": lambda k, v: [([k], v)]}, "a key cannot be of type list"),
        ({"mapper": lambda k, v: [(k, threading.Lock())]}, "cannot be pickled"),
        ({"mapper": lambda k, v: [(k, [v])], "sort_values": True}, "with sort_values"),
        ({"mapper": lambda k, v: fastmr.counter("big").add(2**62)}, "'big' does not fit in 64 bits"),
        ({"reducer": lambda k, values: sum(values)}, "the function returned 3"),
        ({"reducer": lambda k, values: [(k, values)]}, "list(values)"),
        ({"combiner": lambda k, values: [("other", 1)]}, "may not change the key"),
        ({"partitioner": lambda k, parts: parts}, "returned 1, but must return an int from 0 to 0"),
    ],
)
def test_mistakes_are_explained(tmp_path, settings, words):
    assert words in failure(tmp_path, [(7, 1), (7, 2)], **settings).message


def test_values_kept_past_their_key_are_an_error_not_an_empty_list(tmp_path):
    kept = []

    def lazy(key, values):
        kept.append(values)
        return [(key, list(kept[0]))] if len(kept) > 1 else []

    assert "after its reducer had finished" in failure(tmp_path, [("a", 1), ("b", 2)], None, lazy).message


def test_a_partitioner_that_differs_between_processes_is_caught(tmp_path):
    def unstable(key, parts):
        return (key + (fastmr.context().phase == "map")) % parts

    assert "same answer in every process" in failure(tmp_path, [(1, 1)], partitioner=unstable, reducers=2).message


def test_what_cannot_be_sent_is_refused_by_name(tmp_path):
    guard = threading.Lock()

    def locked(key, value):
        with guard:
            yield key, value

    with pytest.raises(fastmr.UsageError, match=r"The mapper locked .* It uses `guard`"):
        Job(locked).run(Items([1]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_script_needs_no_main_guard(tmp_path):
    text = """
        import fastmr
        print("once")
        print(list(fastmr.Job(lambda i, word: [(word, 1)], sum).collect(fastmr.Items("aba"), workers=2)))
    """
    assert script(tmp_path, text) == "once\n[('a', 2), ('b', 1)]\n"


class Tally:
    """Counts in memory, and emits at the end."""

    def setup(self):
        self.seen = 0

    def __call__(self, key, value):
        self.seen += 1

    def teardown(self):
        yield "seen", self.seen


def test_setup_and_teardown_run_once_in_each_task(tmp_path):
    records = [(key % 4, 0) for key in range(12)]
    assert Engine(tmp_path, Tally(), gather).run(records, 3).pairs() == [("seen", [4, 4, 4])]
    assert Engine(tmp_path, None, Tally()).run(records).pairs() == [("seen", 4)]
    assert Engine(tmp_path, None, gather, combiner=Tally()).run(records).pairs() == [("seen", [4])]


def test_counters_and_context(tmp_path):
    lines = fastmr.counter("lines")

    def mapper(key, value):
        lines.add()
        thread = threading.Thread(target=fastmr.counter("from a thread").add, args=(np.int64(2),))
        thread.start()
        thread.join()
        here = fastmr.context()
        yield (here.path, here.phase, here.task, here.attempt, here.host), 1

    engine = Engine(tmp_path, mapper, sum, total_order=True, reducers=2).run([(0, 0)] * 4, 2)
    assert engine.pairs() == [(("list", "map", task, 0, "here"), 2) for task in range(2)]
    assert (engine.counters["lines"], engine.counters["from a thread"]) == (4, 8)
    with pytest.raises(fastmr.UsageError, match="built-in"):
        fastmr.counter("map.input_records")


def test_a_broadcast_is_unpickled_once_in_a_process(tmp_path):
    table = fastmr.Broadcast({"a": 1})
    engine = Engine(tmp_path, lambda key, value: [(id(table.value), table.value[key])], sum)
    assert [total for _, total in engine.run([("a", 0)] * 3, 3).pairs()] == [3]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"mapper": "words"}, "must be a function"),
        ({"reducer": Tally}, r"Tally\(\)"),
        ({"mapper": as_pair, "batch_mapper": as_pair}, "not both"),
        ({"total_order": True, "partitioner": min}, "total_order"),
    ],
)
def test_a_job_that_cannot_work_is_refused(arguments, words):
    with pytest.raises(fastmr.UsageError, match=words):
        Job(**arguments)
