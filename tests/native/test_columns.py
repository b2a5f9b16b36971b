import json
import random
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.engine import Engine, failure
from support.model import model, spelled

ROWS = [(i, i) for i in range(6)]
INTS = [5, -(2**63), 2**63 - 1, 0, 5, 200]
TEXT = ["b", "", "é\0", None, "b", "a" * 40]

# (column, its rows)
COLUMNS = [
    (np.array(INTS), INTS),
    (np.arange(12, dtype=np.uint8)[::2], [0, 2, 4, 6, 8, 10]),
    (np.full(6, 2**64 - 1, np.uint64), [2**64 - 1] * 6),
    (np.array([1, 0.5, -0.0, 1, np.nan, 2], np.float32), [1.0, 0.5, -0.0, 1.0, np.nan, 2.0]),
    (np.array(list("abcabc")), list("abcabc")),
    (np.arange(6) > 2, [False] * 3 + [True] * 3),
    (pa.array([9, 9, 9, None, 1, -1, 1, None, 7], pa.int16())[3:], [None, 1, -1, 1, None, 7]),
    (pa.array([1.5, None] * 3), [1.5, None] * 3),
    (pa.array(["x", *TEXT])[1:], TEXT),
    (pa.array([""] * 6), [""] * 6),
    (pa.array(TEXT).dictionary_encode(), TEXT),
    (pa.array(TEXT, pa.string_view()), TEXT),
    (pa.chunked_array([[b"\xff", b""], [b"\1"] * 4]), [b"\xff", b""] + [b"\1"] * 4),
    (pa.array([datetime(2004, 12, 6)] * 6), [datetime(2004, 12, 6)] * 6),
    ((pa.array(TEXT), (np.array(INTS), "c")), [(text, (n, "c")) for text, n in zip(TEXT, INTS, strict=True)]),
    (TEXT, TEXT),
    (1, [1] * 6),
    (None, [None] * 6),
]


@pytest.mark.parametrize("sort_values", [False, True])
@pytest.mark.parametrize("index", range(len(COLUMNS)))
def test_columns_give_what_their_rows_would(tmp_path, index, sort_values):
    column, rows = COLUMNS[index]
    others = random.Random(index).choices(range(3), k=6)
    for result, pairs in [((column, others), (rows, others)), ((np.array(others), column), (others, rows))]:
        engine = Engine(
            tmp_path, lambda batch, result=result: result, batched=True, sort_values=sort_values, reducers=2
        )
        expected = model(zip(*pairs, strict=True), sort_values=sort_values)
        assert spelled(engine.run(ROWS).pairs()) == spelled(expected)


@pytest.mark.parametrize(
    ("column", "rows"),
    [
        (np.array([1, 2], "M8[ns]"), [np.datetime64(1, "ns"), np.datetime64(2, "ns")]),
        (np.datetime64(1, "ns"), [np.datetime64(1, "ns")] * 2),
        (pa.array([0, 1], pa.timestamp("ns")), [datetime(1970, 1, 1), np.datetime64(1, "ns")]),
        (pa.array([None, 10**12], pa.timestamp("s")), [None, np.datetime64(10**12, "s")]),
        (pa.array([1, 1000], pa.duration("ns")), [np.timedelta64(1, "ns"), timedelta(microseconds=1)]),
        (pa.array([Decimal("0.10"), Decimal("1.50")]), [Decimal("0.10"), Decimal("1.50")]),
        (Decimal("0.10"), [Decimal("0.10")] * 2),
    ],
)
def test_exact_columns_stay_exact(tmp_path, column, rows):
    engine = Engine(tmp_path, lambda batch: ((np.arange(2), column), column), batched=True).run(ROWS[:2])
    assert spelled(engine.pairs()) == spelled(zip(enumerate(rows), rows, strict=True))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[0], [1, None], None, [], [2**40]])[1:],
        pa.array([[], []], pa.large_list(pa.string())),
        pa.array([{"a": 0, "b": ["x"]}, {"a": None, "b": None}, {"a": 3, "b": ["é", None]}])[1:],
        pa.array([{"a": Decimal("1.5")}, {"a": None}]),
        pa.array([{"a": 1.5}, None]),
        pa.array([json.loads('[{"a":' * 10 + "1" + "}]" * 10)]),
    ],
)
def test_lists_and_structs_are_values(tmp_path, column):
    engine = Engine(tmp_path, lambda batch: (np.arange(len(column)), (column, "c", 0.5)), batched=True).run(ROWS[:1])
    assert spelled(engine.pairs()) == spelled(enumerate((row, "c", 0.5) for row in column.to_pylist()))


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (np.arange(3), "must return columns (keys, values)"),
        (([1], [1, 2]), "one length, not 1 and 2"),
        (({}, 1), "not dict"),
    ],
)
def test_a_wrong_result_is_explained(tmp_path, result, words):
    assert words in failure(tmp_path, ROWS, lambda batch: result, batched=True).message
