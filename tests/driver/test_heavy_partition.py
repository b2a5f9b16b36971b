"""A partition that is far heavier than the rest is shared between slots, and its part stays the same."""

import itertools
import os
import random
from pathlib import Path

import pytest
from support.faults import note, notes, wait_for

import fastmr

NUMBERS = fastmr.Items(range(6000), per_task=1000)
KEYS = [lambda n: n % 1500, lambda n: (f"k{n % 40}", n % 7 / 2), lambda n: n % 900 + 0.25 * (n % 3)]


def lopsided(key, reducers):
    return 0 if fastmr.hash_key(key) % 20 else 1


def listing(key, values):
    fastmr.counter("groups").add()
    yield str(key), " ".join(map(str, values))


def results(job, tmp_path, formats):
    """For each format: the parts and the counters, from one slot and from two."""
    found = []
    for options in ({"inline": True}, {"workers": 2}):
        with fastmr.Pipeline(reducers=3, fsync=False, overwrite=True, **options) as pipeline:
            done = [pipeline.write(job, NUMBERS, tmp_path / name, output_format=name) for name in formats]
        found.append([([Path(part).read_bytes() for part in each.files], each.counters) for each in done])
    return found


@pytest.mark.parametrize(("key_of", "sort_values"), list(zip(KEYS, (False, True, True), strict=True)))
def test_the_parts_and_counters_are_those_of_one_slot(tmp_path, key_of, sort_values):
    def reducer(key, values):
        note(tmp_path / "folders", os.path.basename(fastmr.context().scratch))
        return listing(key, values)

    job = fastmr.Job(lambda _, n: [(key_of(n), -n)], reducer, partitioner=lopsided, sort_values=sort_values)
    alone, shared = results(job, tmp_path, ["text", "pairs", "jsonl.gz", "csv", "parquet"])
    assert alone == shared
    assert len({name for name in notes(tmp_path / "folders") if name.startswith("-")}) == 5 * 4


def test_two_slots_work_on_the_partition_at_once(tmp_path):
    def reducer(key, values):
        if fastmr.context().task == 0:
            note(tmp_path / "slots", os.getpid())
            wait_for(lambda: len(set(notes(tmp_path / "slots"))) == 2)
        yield key, sum(values)

    job = fastmr.Job(lambda _, n: [(n % 500, n)], reducer, partitioner=lopsided)
    pairs = job.collect(NUMBERS, reducers=3, workers=2, backup_tasks=False)
    assert list(pairs) == [(key, sum(range(key, 6000, 500))) for key in range(500)]


def stateful_reducers():
    ranks, seen = itertools.count(), {}

    def with_side_output(key, _):
        fastmr.context().side_output("keys").write(b"%d\n" % key)
        yield key, 0

    yield lambda key, _: [(key, next(ranks))]
    yield lambda key, _: [(key, seen.setdefault(key, len(seen)))]
    yield lambda key, _: [(key, random.random())]
    yield with_side_output


@pytest.mark.parametrize("reducer", [*stateful_reducers()], ids=["iterator", "dict", "random", "side output"])
def test_a_reducer_with_state_sees_the_partition_whole(tmp_path, reducer):
    alone, shared = results(fastmr.Job(lambda _, n: [(n, n)], reducer, partitioner=lopsided), tmp_path, ["text"])
    assert alone == shared


def test_state_in_a_module_of_the_users_counts_too(tmp_path, monkeypatch):
    (tmp_path / "ranking.py").write_text(
        "previous = None\ndef gap(key, values):\n    global previous\n    yield key, previous\n    previous = key\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    job = fastmr.Job(lambda _, n: [(n, n)], __import__("ranking").gap, partitioner=lambda key, _: 0)
    assert list(job.collect(NUMBERS, reducers=2, workers=2)) == [(n, n - 1 if n else None) for n in range(6000)]


def test_an_error_in_a_piece_names_its_key(tmp_path):
    job = fastmr.Job(lambda _, n: [(n, n)], lambda key, _: [(key, 1 / (key - 5000))], partitioner=lambda key, _: 0)
    with pytest.raises(fastmr.JobError, match=r"(?s)reduce task 0 .* key 5000.*ZeroDivisionError"):
        job.collect(NUMBERS, reducers=2, workers=2)
