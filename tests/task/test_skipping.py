"""A skipped record leaves no trace, in pairs, counters, side outputs or a mapper's state."""

import pytest
from support.engine import Engine, failure

import fastmr

RECORDS = [(index, index) for index in range(300)]


class Fussy:
    def setup(self):
        self.total = 0

    def __call__(self, key, value):
        self.total += value
        fastmr.counter("seen").add()
        fastmr.context().side_output("log").write(b"%d\n" % value)
        yield from ((piece, value) for piece in range(20))
        if value % 100 == 7:
            raise ValueError(f"no {value}")

    def teardown(self):
        yield "total", self.total


@pytest.mark.parametrize("reducers", [0, 1])
def test_a_bad_record_leaves_nothing_behind(tmp_path, reducers):
    good = [record for record in RECORDS if record[1] % 100 != 7]
    engine = Engine(tmp_path, Fussy(), reducers=reducers, memory=20_000, skip_bad_records=3).run(RECORDS)
    clean = Engine(tmp_path, Fussy(), reducers=reducers, memory=20_000).run(good)
    assert engine.pairs() == clean.pairs()
    assert (engine.counters["seen"], engine.counters["skipped.records"]) == (297, 3)
    assert (engine.root / "_side/log-map-00000").read_bytes() == b"".join(b"%d\n" % value for _, value in good)
    assert [(skip.file, skip.offset, skip.content, skip.error) for skip in engine.results[0].skipped] == [
        ("list", value, str(value), f"ValueError: no {value}") for value in (7, 107, 207)
    ]


def test_past_the_limit_the_task_fails(tmp_path):
    message = failure(tmp_path, RECORDS, Fussy(), skip_bad_records=2).message
    assert "skip_bad_records" in message
    assert "offset 207" in message


def test_a_failing_combiner_is_not_blamed_on_a_record(tmp_path):
    records = [(index, "v" * 100) for index in range(1000)]
    settings = {"combiner": lambda key, values: 1 / 0, "skip_bad_records": 5000}
    failed = failure(tmp_path, records, lambda key, value: [(0, value)], **settings)
    assert "ZeroDivisionError" in failed.message
    assert "offset" not in failed.message


def test_a_side_output_can_be_closed_and_opened_again(tmp_path):
    def mapper(key, value):
        with fastmr.context().side_output("log") as log:
            log.write(b"%d" % value)

    assert (Engine(tmp_path, mapper).run(RECORDS[:3]).root / "_side/log-map-00000").read_bytes() == b"012"
    escape = lambda key, value: fastmr.context().side_output("../part-00000")  # noqa: E731
    assert "A side output's name" in failure(tmp_path, RECORDS, escape).message
