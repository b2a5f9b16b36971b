from itertools import islice

import pytest

import fastmr

PADDING = "." * 200


def test_mappers_read_from_any_key_across_blocks_and_parts():
    pairs = [(key, f"{copy}{PADDING}") for key in range(0, 6000, 2) for copy in range(2000 if key == 3000 else 1)]
    starts = [-5, 0, *range(1, 6000, 371), 2999, 3000, 3001, 5998, 5999, "text"]
    with fastmr.Pipeline(inline=True, reducers=3) as pipeline:
        table = pipeline.lookup(pipeline.step(fastmr.Job(lambda _, pair: [pair]), fastmr.Items(pairs)))
        job = fastmr.Job(lambda index, start: [(index, list(islice(table.starting_at(start), 3)))])
        found = dict(pipeline.read(pipeline.step(job, fastmr.Items(starts, per_task=100))))
        everything = fastmr.Job(lambda *_: table.starting_at(None))
        assert list(pipeline.read(pipeline.step(everything, fastmr.Items([0]), reducers=0))) == pairs
    expected = [[pair for pair in pairs if start != "text" and pair[0] >= start][:3] for start in starts]
    assert found == dict(enumerate(expected))


def test_a_table_may_be_empty_and_must_come_from_the_pipeline():
    with fastmr.Pipeline(inline=True) as pipeline:
        table = pipeline.lookup(pipeline.step(fastmr.Job(lambda *_: ()), fastmr.Items([0])))
        job = fastmr.Job(lambda *_: [(list(table.starting_at(0)) == [], fastmr.context().tasks)])
        assert list(pipeline.read(pipeline.step(job, fastmr.Items("abc", per_task=1)))) == [(True, 3)] * 3
        with pytest.raises(fastmr.UsageError, match="lookup takes a Result"):
            pipeline.lookup("words.txt")
