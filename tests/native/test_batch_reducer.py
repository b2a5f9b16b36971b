"""A batch_reducer gives what the reducer that emits the same pairs gives."""

import gc
import random
from pathlib import Path
from weakref import finalize

import numpy as np
import pytest
from support.engine import Engine, failure
from support.model import model, random_key, random_value, spelled

import fastmr
from fastmr.task import batch_reducing

KEYS = {
    "ints": lambda rng: rng.choice([0, -1, 2**63 - 1, -(2**63), rng.randrange(-300, 300)]),
    "text": lambda rng: "".join(rng.choices("\0\1aé", k=rng.randrange(4))),
    "tuples": lambda rng: (rng.randrange(9), rng.choice([None, "a", "b"])),
    "any": random_key,
}


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batch_reducing, "BATCH_BYTES", 300)
    monkeypatch.setattr(batch_reducing, "GROUP_BYTES", 1000)


def gather(key, values):
    fastmr.counter("plain").add()
    yield key, list(values)


def gather_batch(batch):
    fastmr.counter("batched").add(batch.num_rows)
    return batch["key"], batch["values"]


def totals(batch):
    values = batch["values"]
    return batch["key"], np.add.reduceat(values.values.to_numpy(), values.offsets.to_numpy()[:-1])


@pytest.mark.parametrize("sort_values", [False, True])
@pytest.mark.parametrize("kind", KEYS)
def test_batches_agree_with_the_model_in_any_memory(tmp_path, small_batches, kind, sort_values):
    rng = random.Random(kind)
    keys = [KEYS[kind](rng) for _ in range(1500)]
    keys += [keys[0]] * 3000
    rng.shuffle(keys)
    records = [(key, KEYS["text" if kind == "text" else "ints"](rng)) for key in keys]
    settings = {"batch_reducer": gather_batch, "sort_values": sort_values, "reducers": 2}
    runs = [Engine(tmp_path, None, gather, memory=size, **settings).run(records, 3) for size in (1 << 14, 1 << 20)]
    plain = Engine(tmp_path, None, gather, sort_values=sort_values, reducers=2).run(records, 3)
    for run in runs:
        assert spelled(run.pairs()) == spelled(model(records, None, gather, sort_values))
        assert run.counters["plain"] > 0 < run.counters["batched"] == runs[0].counters["batched"]
        assert run.counters["plain"] + run.counters["batched"] == plain.counters["plain"]
        for name in "reduce.input_keys", "reduce.input_records", "output.records":
            assert run.counters[name] == plain.counters[name]
    assert runs[1].results[-1].heavy_keys == plain.results[-1].heavy_keys
    assert [Path(path).read_bytes() for path in runs[0].files] == [Path(path).read_bytes() for path in runs[1].files]


def test_values_that_fit_no_column_reach_the_reducer_unchanged(tmp_path, small_batches):
    rng = random.Random(5)
    records = [(rng.randrange(300), random_value(rng)) for _ in range(900)]
    run = Engine(tmp_path, None, gather, batch_reducer=lambda batch: NotImplemented).run(records)
    assert spelled(run.pairs()) == spelled(model(records, None, gather))


def test_a_reducer_may_leave_a_hot_key_unread(tmp_path, small_batches):
    records = [(key, 1) for key in (1, *[2] * 99_000, 3)]
    run = Engine(tmp_path, None, lambda key, values: [(key, "hot")], batch_reducer=totals).run(records, 2)
    assert run.pairs() == [(1, 1), (2, "hot"), (3, 1)]
    assert run.counters["reduce.input_records"] == len(records)


def test_without_a_reducer_a_group_is_limited_by_memory(tmp_path, small_batches):
    records = [("hot", 1)] * 9000 + [("cold", 1)]
    assert Engine(tmp_path, batch_reducer=totals).run(records).pairs() == [("cold", 1), ("hot", 9000)]
    failed = failure(tmp_path, records, batch_reducer=totals, memory=1 << 16, skip_bad_records=5)
    assert "the key 'hot' take more than" in failed.message


def test_without_a_reducer_mixed_values_are_promoted_or_refused(tmp_path):
    assert spelled(Engine(tmp_path, batch_reducer=totals).run([(1, 1), (2, 0.5)]).pairs()) == ["(1, 1.0)", "(2, 0.5)"]
    message = failure(tmp_path, [(1, 1), (2, 1), (2, "a")], batch_reducer=totals).message
    assert "key 2" in message
    assert "do not fit Arrow columns" in message


def fails_on_seven(batch):
    yield totals(batch)
    fastmr.counter("keys").add(batch.num_rows)
    if 7 in batch["key"].to_pylist():
        raise ValueError("unlucky")


def test_a_failure_names_its_key_and_skipping_loses_only_that(tmp_path):
    records = [(n % 20, n) for n in range(100)]
    message = failure(tmp_path, records, batch_reducer=fails_on_seven).message
    assert "key 7" in message
    assert "unlucky" in message
    run = Engine(tmp_path, batch_reducer=fails_on_seven, skip_bad_records=1).run(records)
    assert run.pairs() == [pair for pair in model(records, None, sum) if pair[0] != 7]
    assert (run.counters["keys"], run.counters["skipped.records"]) == (19, 1)


def test_keys_are_skipped_by_their_place_whichever_function_has_them(tmp_path, small_batches):
    def plain(key, values):
        yield key, sum(values) // (key != 12)

    records = [(n % 20, n) for n in range(100)] + [(3, 1), (12, 1)] * 500
    run = Engine(tmp_path, None, plain, batch_reducer=fails_on_seven, skip_bad_records=2).run(records)
    assert run.pairs() == [pair for pair in model(records, None, sum) if pair[0] not in (7, 12)]


def test_a_wavering_partitioner_is_noticed(tmp_path):
    def partitioner(key, reducers):
        return int(fastmr.context().phase == "reduce")

    assert "elsewhere" in failure(tmp_path, [(1, 1)], batch_reducer=totals, partitioner=partitioner, reducers=2).message


class Numbering:
    def setup(self):
        self.count = 0

    def __call__(self, batch):
        self.count += batch.num_rows
        return batch["key"], np.arange(self.count - batch.num_rows, self.count)

    def teardown(self):
        yield "keys", self.count


def test_an_object_keeps_its_state_between_batches(tmp_path, small_batches):
    run = Engine(tmp_path, batch_reducer=Numbering()).run([(n, None) for n in range(200)])
    assert run.pairs() == [*((n, n) for n in range(200)), ("keys", 200)]


class Remembering:
    def __call__(self, key, values):
        finalize(self, Path(fastmr.context().scratch, "freed").touch)


@pytest.mark.parametrize("batch_reducer", [None, totals])
def test_the_state_of_a_reducer_goes_with_its_task(tmp_path, batch_reducer):
    gc.disable()
    try:
        run = Engine(tmp_path, None, Remembering(), batch_reducer=batch_reducer).run([(1, 1j)])
        assert Path(run.desk.folder, "freed").exists()
    finally:
        gc.enable()
