"""What tasks share in a slot, what they do not, and how the classes of a script come back."""

import array
import collections
import dataclasses
import enum
import functools
import gc
import pickle
import subprocess
import sys
import weakref
from typing import NamedTuple

import msgspec
import numpy as np
import pytest

import fastmr
from fastmr.code import loading, values
from fastmr.code.loading import LoadedProgram
from fastmr.code.packing import pack
from fastmr.spec import Program


def load(folder, function):
    packed = pack(Program(sources=[], output=None, reducers=1, reducer=function))
    for name, data in packed.blobs.items():
        (folder / name).write_bytes(data)
    return LoadedProgram(packed.program, str(folder))


def call(loaded, *arguments):
    with loaded.fresh() as (program, _):
        return program.reducer(*arguments)


def test_a_broadcast_travels_apart_and_outlasts_a_round_without_it(tmp_path):
    table = fastmr.Broadcast(list(range(100_000)))
    packed = pack(Program(sources=[], output=None, reducers=1, reducer=lambda: table.value))
    assert len(packed.program) < 2000
    assert [data is table._data for data in packed.blobs.values()] == [True]
    first = call(load(tmp_path, lambda: table.value))
    call(load(tmp_path, lambda: None))
    assert call(load(tmp_path, lambda: table.value)) is first
    assert first == table.value


def test_idle_broadcasts_are_dropped_beyond_the_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MAX_IDLE_BLOBS", 2)
    tables = [fastmr.Broadcast({number}) for number in range(5)]
    loaded = [weakref.ref(call(load(tmp_path, lambda table=table: table.value))) for table in tables]
    gc.collect()
    assert [each() for each in loaded] == [None, None, {2}, {3}, {4}]


@dataclasses.dataclass
class Row:
    size: int


N = 40_000
TABLES = {
    "a value": (lambda: dict.fromkeys(range(N), 1), lambda table: table.update({5: 2})),
    "a key": (lambda: {f"k{n}": 1 for n in range(N)}, lambda table: table.update(other=table.popitem()[1])),
    "a deep list": (lambda: {"a": {"b": [[n] for n in range(N)]}}, lambda table: table["a"]["b"][7].append(1)),
    "a move": (lambda: [[n] for n in range(N)], lambda table: table[1].insert(0, table[0].pop())),
    "a set": (lambda: set(range(N)), lambda table: table.discard(3)),
    "a default": (lambda: collections.defaultdict(int, dict.fromkeys(range(N), 1)), lambda table: table[-1]),
    "a counter": (lambda: collections.Counter(range(N)), lambda table: table.update([1])),
    "an attribute": (lambda: [Row(n) for n in range(2000)], lambda table: setattr(table[9], "size", 0)),
    "an array": (lambda: np.zeros(N), lambda table: table.put(9, 1)),
    "arrays in a list": (lambda: [np.zeros((2, 2)).T for _ in range(1000)], lambda table: table[5].put(1, 1)),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_large_table_is_unpickled_again_only_after_a_change(tmp_path, name):
    make, change = TABLES[name]
    table = make()
    loaded = load(tmp_path, lambda: table)
    first = call(loaded)
    assert call(loaded) is first
    clean = repr(first)
    change(first)
    assert call(loaded) is not first
    assert repr(call(loaded)) == clean


def test_a_table_whose_change_might_not_show_is_not_shared(tmp_path):
    table = [array.array("b", [1]) for _ in range(2000)]
    loaded = load(tmp_path, lambda: table)
    call(loaded)[0][0] = 2
    assert call(loaded)[0][0] == 1


def test_a_cache_lasts_for_the_run_unless_what_it_uses_changes(tmp_path):
    def job(factor):
        @functools.cache
        def model():
            return [factor]

        return lambda: model()

    first = call(load(tmp_path, job(2)))
    assert call(load(tmp_path, job(2))) is first
    assert call(load(tmp_path, job(3))) == [3]
    loading.forget()
    assert call(load(tmp_path, job(2))) is not first


def kinds():
    class Colour(enum.Enum):
        RED = 1

    class Point(NamedTuple):
        x: int

    @dataclasses.dataclass(slots=True)
    class Visit:
        x: int

    class Event(msgspec.Struct):
        x: int

        def twice(self):
            return 2 * self.x

    return Colour, Point, Visit, Event


@pytest.mark.parametrize("options", [{"inline": True}, {"workers": 1}])
def test_values_come_back_as_the_drivers_classes_through_a_round_that_does_not_name_them(options):
    classes = kinds()
    method = classes[3].twice
    make = fastmr.Job(lambda index, item: [(number, kind(1)) for number, kind in enumerate(classes)])
    use = fastmr.Job(lambda number, value: [(number, (value, number == 3 and value.twice()))])
    with fastmr.Pipeline(**options) as pipeline:
        found = [value for _, value in pipeline.read(pipeline.step(use, pipeline.step(make, fastmr.Items([0]))))]
    assert found == [(kind(1), 2 * (kind is classes[3])) for kind in classes]
    assert [type(value) for value, _ in found] == list(classes)
    assert classes[3].twice is method


def test_items_and_the_job_agree_on_a_class_and_two_of_one_name_stay_two():
    one, other = kinds()[2], kinds()[2]
    job = fastmr.Job(lambda index, item: [(0, item)], lambda _, items: [(0, [isinstance(each, one) for each in items])])
    assert list(job.collect(fastmr.Items([one(1), other(1)]), inline=True)) == [(0, [True, False])]


def test_a_later_run_uses_its_own_class_or_else_the_stored_one(tmp_path):
    def run(text):
        return subprocess.check_output([sys.executable, "-c", f"import fastmr, msgspec\n{text}"], cwd=tmp_path)

    definition = "class Row(msgspec.Struct):\n  x: int\n  def say(self): return {!r}\n"
    write = "fastmr.Job(lambda i, n: [(i, Row(n))]).run(fastmr.Items([5]), 'out', output_format='pairs', inline=True)"
    read = "print(list(fastmr.Job(lambda i, r: [(r.x, {})]).collect(fastmr.Pairs('out'), inline=True)))"
    run(definition.format("old") + write)
    assert run(read.format("r.say()")) == b"[(5, 'old')]\n"
    assert run(definition.format("new") + read.format("type(r) is Row and r.say()")) == b"[(5, 'new')]\n"


def test_a_class_too_large_to_store_leaves_its_fields(tmp_path, monkeypatch):
    monkeypatch.setattr(values, "MAX_CLASS_BYTES", 10)
    classes = kinds()
    job = fastmr.Job(lambda index, item: [(0, [kind(1) for kind in classes])])
    result = job.run(fastmr.Items([0]), tmp_path / "out", output_format="pairs", inline=True)
    read = f"import fastmr; print(*fastmr.Job().collect(fastmr.Pairs({result.files}), inline=True))"
    printed = subprocess.check_output([sys.executable, "-c", read], text=True)
    assert printed.replace("kinds.<locals>.", "") == "(0, [<Colour.RED: 1>, Point(x=1), Visit(x=1), Event(x=1)])\n"


def test_a_broadcast_that_the_first_release_stored_opens():
    stored = b"cfastmr.task.broadcast\n_receive\n(C\x01xC\x04K\x07..tR."
    assert pickle.loads(stored).value == 7


def test_a_built_in_job_starts_without_cloudpickle(tmp_path):
    (tmp_path / "in.txt").write_text("a b\n")
    job = "fastmr.Job(fastmr.Words(), sum).run('in.txt', 'out', inline=True)"
    code = f"import sys, fastmr; {job}; sys.exit('cloudpickle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0
