"""A function that takes all the records of a task."""

import itertools
import os
import threading
from contextlib import suppress

import pytest
from support.engine import Engine, failure

import fastmr
from fastmr import Items, Job, Mapped
from fastmr.spec import TaskMapper


def numbered(records):
    for place, (_, line) in enumerate(records):
        yield (os.path.basename(fastmr.context().path), line), place


def test_one_call_has_all_of_a_tasks_files_and_each_source_has_its_own(tmp_path):
    (tmp_path / "a.txt").write_text("x\ny\n")
    (tmp_path / "b.txt").write_text("z\n")
    total = Mapped(Items([1, 2, 3], per_task=2), task_mapper=lambda records: [("sum", sum(n for _, n in records))])
    result = Job(task_mapper=numbered).run([tmp_path / "*.txt", total], tmp_path / "out", reducers=0, inline=True)
    lines = [line for part in result.files for line in open(part).read().splitlines()]  # noqa: SIM115
    assert lines == ['["a.txt","x"]\t0', '["a.txt","y"]\t1', '["b.txt","z"]\t2', "sum\t3", "sum\t3"]
    assert (result.counters["map.input_records"], result.counters["map.output_records"]) == (6, 5)


def test_it_may_stop_early_have_state_and_be_asynchronous(tmp_path):
    class First:
        def setup(self):
            self.count = 2

        async def __call__(self, records):
            for record in itertools.islice(records, self.count):
                yield record

        def teardown(self):
            yield 99, "end"

    engine = Engine(tmp_path, TaskMapper(First())).run([(n, "a") for n in range(9)])
    assert engine.pairs() == [(0, "a"), (1, "a"), (99, "end")]
    assert engine.counters["map.input_records"] == 2


def test_under_total_order_it_never_sees_a_part_of_a_task(tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{n * 7919 % 100_000}\n" for n in range(100_000)))

    def whole(records):
        lines = [int(line) for _, line in records]
        assert len(lines) == 100_000
        return [(n, None) for n in lines[::100]]

    job = Job(task_mapper=whole, total_order=True)
    result = job.run(tmp_path / "in.txt", tmp_path / "out", reducers=2, inline=True)
    parts = [list(map(int, open(part))) for part in result.files]  # noqa: SIM115
    assert parts[0] + parts[1] == list(range(0, 100_000, 100)) and min(map(len, parts)) > 300


def one_by_one(records):
    for key, text in records:
        yield key, int(text)


def in_fours(records):
    while batch := list(itertools.islice(records, 4)):
        yield from [(key, int(text)) for key, text in batch]


def all_at_once(records):
    return [(key, int(text)) for key, text in list(records)]


@pytest.mark.parametrize("function", [one_by_one, in_fours, all_at_once])
@pytest.mark.parametrize("bad", [{0}, {5}, {10}, {0, 1, 6, 7, 10}])
def test_only_the_bad_records_are_skipped_however_far_it_reads_ahead(tmp_path, function, bad):
    records = [(n, "x" if n in bad else str(n)) for n in range(11)]
    engine = Engine(tmp_path, TaskMapper(function), skip_bad_records=len(bad)).run(records)
    assert engine.pairs() == [(n, n) for n in range(11) if n not in bad]
    assert [(each.offset, each.error[:10]) for each in engine.results[0].skipped] == [
        (n, "ValueError") for n in sorted(bad)
    ]
    assert engine.counters["map.input_records"] == 11


def test_failures_name_the_latest_record_and_not_all_can_be_skipped(tmp_path):
    records = [(0, "1"), (1, "x"), (2, "y")]
    assert "at list, offset 1:" in failure(tmp_path, records, TaskMapper(one_by_one)).message
    assert "offset" not in failure(tmp_path, records, TaskMapper(all_at_once)).message
    assert "More records are bad" in failure(tmp_path, records, TaskMapper(in_fours), skip_bad_records=1).message
    always = TaskMapper(lambda records: list(records).absent)
    assert "AttributeError" in failure(tmp_path, records, always, skip_bad_records=9).message


def test_another_thread_may_read_and_an_error_in_reading_cannot_be_swallowed(tmp_path):
    (tmp_path / "in.jsonl").write_text("1\n{\n3\n")

    def threaded(records):
        found = []

        def read():
            with suppress(Exception):
                found.extend(records)

        (thread := threading.Thread(target=read)).start()
        thread.join()
        return found

    job, source = Job(task_mapper=threaded), fastmr.JsonLines(tmp_path / "in.jsonl")
    assert list(job.collect(source, inline=True, skip_bad_records=1)) == [(0, 1), (4, 3)]
    with pytest.raises(fastmr.InputError, match="offset 2"):
        job.collect(source, inline=True)


def test_a_record_that_crashes_the_interpreter_is_skipped():
    def crashing(records):
        for index, item in records:
            yield index, item or os.abort()

    assert list(Job(task_mapper=crashing).collect(Items([1, 0, 3], per_task=3), workers=1, skip_bad_records=1)) == [
        (0, 1),
        (2, 3),
    ]


def test_it_stands_in_place_of_the_other_mappers():
    with pytest.raises(fastmr.UsageError, match="either a mapper or a task_mapper"):
        Job(numbered, task_mapper=numbered)
