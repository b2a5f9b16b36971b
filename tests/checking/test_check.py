import gzip
import json
import math
import os
import random
import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.command import fastmr_command, refusal

import fastmr
from fastmr.checking.same_result import alike


def words(offset, line):
    return [(word, 1) for word in line.split()]


def lengths(offset, line):
    return [(word[0], len(word) / 7) for word in line.split()]


def mean(key, values):
    values = list(values)
    yield key, sum(values) / len(values)


def tally(key, values):
    yield key, sum(1 for _ in values)


class Numbering:
    count = 0

    def __call__(self, key, value):
        self.count += 1
        yield key, self.count


@pytest.fixture(scope="module")
def prose(tmp_path_factory):
    chance = random.Random(1)
    vocabulary = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(2, 9))) for _ in range(500)]
    path = tmp_path_factory.mktemp("check") / "prose.txt"
    path.write_text("".join(" ".join(chance.choices(vocabulary, k=8)) + "\n" for _ in range(3000)))
    return path


def verdicts(findings):
    conditions = findings.conditions
    return conditions.c1.holds, conditions.c2.holds


def test_word_count_passes(prose):
    findings = fastmr.check(fastmr.Job(words, sum), prose, slots=7)
    assert verdicts(findings) == (True, True)
    assert findings.conditions.c2.within_log
    assert sum("combiner off" in run for run in findings.conditions.c1.agreeing_runs) == 3
    assert (findings.sample.bytes, findings.sample.records) == (prose.stat().st_size, 3000)
    assert findings.conditions.c3.prediction.slots == 7
    assert "evidence, not proof" in str(findings)


def test_a_well_spread_join_passes():
    def pairs(key, values):
        rows = list(values)
        return [(key, (name, order)) for name in rows if isinstance(name, str) for order in rows if order != name]

    customers = fastmr.Mapped(fastmr.Items(range(200)), lambda _, n: [(n, f"customer {n}")])
    orders = fastmr.Mapped(fastmr.Items(range(5000)), lambda _, n: [(n % 200, n)])
    assert verdicts(fastmr.check(fastmr.Job(None, pairs), [customers, orders])) == (True, True)


def test_rounding_is_no_failure(prose):
    assert verdicts(fastmr.check(fastmr.Job(lengths, sum), prose)) == (True, True)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (fastmr.Job(lengths, mean, combiner=mean), "the combiner"),
        (fastmr.Job(words, tally, combiner=tally), "the combiner"),
        (fastmr.Job(lambda offset, line: [(offset, os.urandom(8))]), "not deterministic"),
        (fastmr.Job(Numbering()), "the mapper carries"),
        (fastmr.Job(words, Numbering()), "the reducer carries"),
    ],
)
def test_c1_shows_a_key_and_the_cause(prose, job, cause):
    findings = fastmr.check(job, prose)
    difference = findings.conditions.c1.difference
    assert not findings.holds
    assert not findings.conditions.c1.holds
    assert cause in difference.cause
    assert difference.serial != difference.other
    assert f"such as {difference.key}" in str(findings)


def test_c1_fails_a_reducer_that_needs_its_combiner(prose):
    def gather(key, values):
        yield key, [sum(value if isinstance(value, int) else value[0] for value in values)]

    job = fastmr.Job(lambda *_: [(0, 1), (0, 1)], lambda key, lists: [(key, sum(map(sum, lists)))], combiner=gather)
    assert "TypeError" in fastmr.check(job, prose).conditions.c1.difference.error


def test_c1_fails_a_partitioner_that_wavers(prose):
    job = fastmr.Job(words, tally, partitioner=lambda key, reducers: random.randrange(reducers))
    assert "the partitioner" in fastmr.check(job, prose).conditions.c1.difference.cause


@pytest.mark.parametrize("value", [lambda line: line, lambda line: 1])
def test_c2_fails_when_everything_goes_to_one_key(prose, value):
    findings = fastmr.check(fastmr.Job(lambda offset, line: [("every\x1b[0mthing", value(line))], tally), prose)
    c2 = findings.conditions.c2
    assert verdicts(findings) == (True, False)
    assert c2.growth_exponent == pytest.approx(1, abs=0.1)
    assert c2.heaviest_reducer_share > 0.99
    assert "thing" in c2.heaviest_keys[0].key
    assert "\x1b" not in str(findings)


def test_c2_holds_for_one_key_that_combines(prose):
    assert verdicts(fastmr.check(fastmr.Job(lambda offset, line: [("lines", 1)], sum), prose)) == (True, True)


def test_c3_fails_when_dividing_makes_more_work(tmp_path):
    def merge(key, values):
        if len(list(values)) > 1:
            time.sleep(0.4)
        yield key, 0

    job = fastmr.Job(lambda *_: [(0, 0)], merge, combiner=lambda key, values: [(key, 0)])
    assert not fastmr.check(job, fastmr.Items(range(4)), workers=1, sample=1000).conditions.c3.holds


@pytest.mark.parametrize("kind", ["text", "gzip", "parquet"])
def test_the_sample_is_bounded_and_knows_its_share(prose, tmp_path, kind):
    content, job = prose.read_bytes() * 20, fastmr.Job(words, sum)
    if kind == "parquet":
        pq.write_table(pa.table({"n": np.arange(60_000)}), tmp_path / "input")
        input = fastmr.Parquet(tmp_path / "input")
        job = fastmr.Job(batch_mapper=lambda batch: (batch["n"].to_numpy() % 50, batch["n"]), reducer=sum)
    else:
        input = tmp_path / ("input.gz" if kind == "gzip" else "input")
        input.write_bytes(gzip.compress(content, 1) if kind == "gzip" else content)
    findings = fastmr.check(job, input, sample="100KB")
    sample = findings.sample
    assert verdicts(findings) == (True, True)
    assert 1000 < sample.records < 6000
    assert sample.bytes / sample.input_bytes == pytest.approx(sample.records / 60_000, rel=0.1)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (fastmr.Job(words), {"reducers": 0}),
        (fastmr.Job(lambda *_: []), {}),
        (fastmr.Job(words, lambda word, _: [({"word": word}, None)]), {}),
        (fastmr.Job(fastmr.Lines(), total_order=True), {}),
        (fastmr.Job(fastmr.Grep("a")), {"reducers": 0}),
    ],
)
def test_odd_jobs_on_three_lines(tmp_path, job, options):
    (tmp_path / "lines").write_text("a b\nb c\nc a\n")
    findings = fastmr.check(job, tmp_path / "lines", **options)
    assert verdicts(findings) == (True, True)
    assert findings.conditions.c3.maps == 3
    assert "3 records" in str(findings)


def test_a_slow_job_gets_a_small_sample(monkeypatch):
    monkeypatch.setattr("fastmr.checking.examination.SERIAL_SECONDS", 0.05)
    job = fastmr.Job(lambda key, value: time.sleep(0.002) or [(value % 10, 1)], sum)
    findings = fastmr.check(job, fastmr.Items(range(100_000)), slots=4)
    assert findings.sample.records < 1000
    assert findings.conditions.c3.prediction.seconds > 5


def test_an_input_of_unknown_size():
    class Ranges(fastmr.Input):
        def splits(self, split_size):
            return [fastmr.Split(detail=range(start, start + 100)) for start in range(0, 4000, 100)]

        def read(self, split):
            return ((number % 7, number) for number in split.detail)

    findings = fastmr.check(fastmr.Job(None, max), Ranges())
    assert verdicts(findings) == (True, True)
    assert findings.conditions.c3.prediction.maps == 40
    assert findings.sample.bytes / findings.sample.input_bytes == pytest.approx(findings.sample.records / 4000, rel=0.1)


@dataclass
class Point:
    x: float


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"a": [0.1 + 0.2, math.nan]}, {"a": [0.3, math.nan]}, True),
        (0.1 + 0.2 - 0.3, 0, True),
        (np.array([0.1 + 0.2, 1]), np.array([0.3, 1]), True),
        (np.float32(1.000001), np.float32(1), True),
        (Point(0.1 + 0.2), Point(0.3), True),
        (1.000001, 1.0, False),
        (10**400, 10**400 + 1, False),
        ([1, 2], [2, 1], False),
        ({"a": 1}, {"b": 1}, False),
        ("1", 1, False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_counts_as_rounding(one, other, same):
    assert alike(one, other) is same


def test_the_command(prose, tmp_path):
    (tmp_path / "jobs.py").write_text(
        "import fastmr\nprint('loading')\n"
        "job = fastmr.Job(lambda offset, line: print(1) or [(word, 1) for word in line.split()], sum)\n"
        "funnel = fastmr.Job(lambda offset, line: [(0, line)])\n"
        "broken = fastmr.Job(lambda offset, line: 1 / 0)\n"
    )
    (tmp_path / "empty").touch()
    found = json.loads(fastmr_command("check", "jobs.py", prose, "--json", cwd=tmp_path).stdout)
    assert [found["conditions"][name]["holds"] for name in ("c1", "c2", "c3")] == [True] * 3
    assert b"c.2 FAILS" in fastmr_command("check", "jobs.py:funnel", prose, cwd=tmp_path, status=1).stdout
    assert "ZeroDivisionError" in refusal("check", "jobs.py:broken", prose, cwd=tmp_path)
    assert "nothing to check" in refusal("check", "jobs.py", "empty", cwd=tmp_path)
    assert "slots must be" in refusal("check", "jobs.py", prose, "--slots", "0", cwd=tmp_path)
