"""Skipping bad records, side outputs, and running a failed task again."""

import ctypes
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.command import refusal
from support.reading import saved

import fastmr

NUMBERS = "".join(f"{n:03}\n" for n in range(100))


def skipped_in(folder):
    return [json.loads(line) for line in (folder / "_skipped.jsonl").read_text().splitlines()]


def pairs_in(result):
    return list(fastmr.Job().collect(result, inline=True))


def failure(how):
    """A function that raises, or that crashes the interpreter."""

    def fail():
        if how == "raise":
            raise ValueError("not this one")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0) if how == "segfault" else os.abort()

    return fail


@pytest.mark.parametrize(
    ("how", "error", "reducer"),
    [
        ("raise", "not this one", sum),
        ("raise", "not this one", None),
        ("segfault", "SEGV", sum),
        ("abort", "ABRT", None),
    ],
)
def test_exactly_the_bad_records_are_lost_with_what_they_emitted(tmp_path, how, error, reducer):
    fail, path = failure(how), saved(tmp_path, "in", NUMBERS)

    def mapper(offset, line):
        yield int(line) % 10, int(line)
        if line in ("000", "041", "042"):
            fail()
        yield -1, 1

    options = {"skip_bad_records": 3, "split_size": 100, "output_format": "pairs", "workers": 2}
    result = fastmr.Job(mapper, reducer).run(path, tmp_path / "out", **options)
    good = [n for n in range(100) if n not in (0, 41, 42)]
    totals = fastmr.Job(reducer=sum).collect(result, inline=True)
    assert list(totals) == [(-1, 97), *((digit, sum(n for n in good if n % 10 == digit)) for digit in range(10))]
    assert (result.counters["skipped.records"], result.counters["map.output_records"]) == (3, 194)
    skipped = skipped_in(tmp_path / "out")
    assert [(entry["file"], entry["offset"]) for entry in skipped] == [(str(path), at) for at in (0, 164, 168)]
    assert "041" in skipped[1]["content"]
    assert all(error in entry["error"] for entry in skipped)


@pytest.mark.parametrize("how", ["raise", "segfault"])
@pytest.mark.parametrize("output_format", ["pairs", "csv.gz"])
def test_in_reduce_exactly_the_key_is_lost(tmp_path, how, output_format):
    fail = failure(how)

    def reducer(key, values):
        yield key, next(values)
        if key == 1:
            fail()

    job = fastmr.Job(lambda _, n: [(n % 3, n)], reducer)
    result = job.run(fastmr.Items(range(9)), tmp_path / "out", skip_bad_records=1, output_format=output_format)
    assert result.counters["output.records"] == len(pairs_in(result)) == 2
    assert [(entry["phase"], entry["content"]) for entry in skipped_in(tmp_path / "out")] == [("reduce", "1")]


def test_a_record_that_emitted_more_than_memory_holds_is_taken_back_whole(tmp_path):
    def mapper(_, bad):
        for n in range(30_000 if bad else 1):
            yield n, "x" * 1000
        assert not bad

    items = fastmr.Items([False, True, False], per_task=3)
    assert len(list(fastmr.Job(mapper).collect(items, skip_bad_records=1, memory="8MB", inline=True))) == 2


def test_an_unparsable_line_and_a_crash_in_one_task_are_each_counted_once(tmp_path):
    fail, path = failure("segfault"), saved(tmp_path, "in.jsonl", b'1\n"\xff"\n2\n3\n{\n4\n')
    job = fastmr.Job(lambda _, n: fail() if n == 3 else [(n, None)], total_order=True)
    result = job.run(fastmr.JsonLines(path), tmp_path / "out", skip_bad_records=3, reducers=2, output_format="pairs")
    assert pairs_in(result) == [(1, None), (2, None), (4, None)]
    assert [entry["offset"] for entry in skipped_in(tmp_path / "out")] == [2, 8, 10]
    assert result.counters["skipped.records"] == 3


@pytest.mark.parametrize(("kind", "position"), [("Text", 164), ("Csv", 169), ("JsonLines", 656), ("Parquet", 41)])
def test_a_batch_mapper_loses_only_the_row_that_fails(tmp_path, kind, position):
    path, lines = tmp_path / "in", NUMBERS.replace("041", "bad").split()
    if kind == "Parquet":
        pq.write_table(pa.table({"line": lines}), path, row_group_size=30)
    else:
        as_json = [json.dumps({"line": line}) for line in lines]
        path.write_text("\n".join({"Text": lines, "Csv": ["line", *lines], "JsonLines": as_json}[kind]))
    job = fastmr.Job(batch_mapper=lambda batch: (batch["line"].cast("int64"), None))
    options = {"skip_bad_records": 1, "output_format": "pairs", "split_size": 100, "inline": True}
    result = job.run(getattr(fastmr, kind)(path), tmp_path / "out", **options)
    assert pairs_in(result) == [(n, None) for n in range(100) if n != 41]
    ((offset, content),) = ((entry["offset"], entry["content"]) for entry in skipped_in(tmp_path / "out"))
    assert offset == position
    assert "bad" in content


@pytest.mark.parametrize("split_size", [40, 1000])
def test_the_limit_is_for_the_whole_job(tmp_path, split_size):
    job = fastmr.Job(lambda _, line: [(line, 1 / (int(line) % 25))])
    with pytest.raises(fastmr.Error, match=r"skip.bad.records"):
        job.run(saved(tmp_path, "in", NUMBERS), tmp_path / "out", skip_bad_records=3, split_size=split_size, workers=2)
    assert not (tmp_path / "out" / "_SUCCESS").exists()


def test_skipping_is_off_by_default(tmp_path):
    lines = fastmr.JsonLines(saved(tmp_path, "in.jsonl", "1\n{\n"))
    with pytest.raises(fastmr.Error, match=r"in\.jsonl, offset 2"):
        fastmr.Job().run(lines, tmp_path / "out", inline=True)


def test_side_outputs_appear_only_from_the_attempt_that_commits(tmp_path):
    def mapper(index, word):
        task = fastmr.context()
        task.side_output("audit").write(f"{word} {task.attempt}\n".encode())
        if word == "flaky" and task.attempt == 0:
            task.side_output("doomed").write(b"never seen")
            raise OSError("once")
        yield word, 1

    def reducer(word, counts):
        fastmr.context().side_output("words").write(f"{word}\n".encode())
        yield word, sum(counts)

    out = tmp_path / "out"
    result = fastmr.Job(mapper, reducer).run(fastmr.Items(["steady", "flaky"]), out, reducers=1, backup_tasks=False)
    assert {path.name: path.read_text() for path in (out / "_side").iterdir()} == {
        "audit-map-00000": "steady 0\n",
        "audit-map-00001": "flaky 1\n",
        "words-reduce-00000": "flaky\nsteady\n",
    }
    assert [Path(part).name for part in result.files] == ["part-00000"]
    assert [line for _, line in fastmr.Job().collect(out, inline=True)] == ["flaky\t1", "steady\t1"]


def test_chosen_map_tasks_run_alone_in_this_process(tmp_path, capsys):
    job = fastmr.Job(lambda _, line: print(line, os.getpid()), sum)
    result = job.run(saved(tmp_path, "in", NUMBERS), tmp_path / "out", split_size=8, map_tasks=[2, 7])
    assert capsys.readouterr().out.splitlines() == [f"{n:03} {os.getpid()}" for n in (4, 5, 14, 15)]
    assert result.counters["map.input_records"] == 4
    assert not (tmp_path / "out").exists()


def test_the_command_that_a_failed_job_prints_reproduces_the_failure(tmp_path):
    saved(tmp_path, "my input", NUMBERS)
    saved(tmp_path, "job.py", "import fastmr\njob = fastmr.Job(lambda _, n: [(print(n), 1 / (int(n) - 41))])")
    message = refusal("run", "job.py", "my input", "-o", "out", "--split-size", 40, "--quiet", cwd=tmp_path)
    (command,) = re.findall(r"fastmr run .*--map-tasks.*", message)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    again = subprocess.run(command, shell=True, cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True)
    assert again.returncode
    assert b"ZeroDivisionError" in again.stderr
    assert again.stdout == b"040\n041\n"
