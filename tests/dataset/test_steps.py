"""What each step promises beyond the model: awkward values, hot keys, and randomness that the layout cannot change."""

import functools
import itertools
import operator
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import fastmr


def test_items_are_values_but_pairs_for_keyed_formats(inline, items, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1, "b": 2, "c": 3}\n{"a": 0, "b": 5, "c": 6}\n')
    rows = inline.read(fastmr.JsonLines(tmp_path / "a.jsonl"))
    assert rows.filter(lambda row: row["a"]).collect() == [{"a": 1, "b": 2, "c": 3}]
    assert rows.filter(lambda row: row["a"]).map(lambda row: row["c"]).collect() == [3]
    assert rows.filter(lambda row: row["a"]).map(len).collect() == [3]
    assert rows.count() == 2
    assert inline.read(fastmr.Records(tmp_path / "a.jsonl", 25, 4)).take(1) == [(b'{"a"', b': 1, "b": 2, "c": 3}\n')]
    assert inline.read(items([("k", {1})]).write(tmp_path / "out", "pairs")).collect() == [("k", {1})]


def test_add_is_pythons_for_all_values(items):
    groups = {
        "bools": [True],
        "large": [1 << 62] * 5,
        "lists": [[1], [2], [3]],
        "mixed": [1, Fraction(1, 2), 2, 0.25],
        "text": list("abcdef") * 20,
    }
    pairs = [(key, value) for key, values in groups.items() for value in values]
    expected = [(key, functools.reduce(operator.add, values)) for key, values in groups.items()]
    assert repr(items(pairs, 50).reduce_by_key(operator.add).collect()) == repr(expected)
    ((_, total),) = items(range(100)).map(lambda n: (0, np.full(2, n))).reduce_by_key(operator.add)
    assert total.tolist() == [4950, 4950]


def test_a_fold_combines_on_the_map_side(items, tmp_path):
    totals = items(range(2000)).map(lambda n: (n % 3, (n,))).reduce_by_key(lambda a, b: (a[0] + b[0],))
    assert totals.write(tmp_path / "out").counters["shuffle.records"] == 6


@pytest.mark.parametrize(("lefts", "rights"), [(3, 3000), (3000, 3), (150, 150), (0, 3000), (300, 0)])
def test_a_hot_key_is_joined_in_order(items, lefts, rights):
    left, right = (items(range(count)).map(lambda n: ("hot", n)) for count in (lefts, rights))
    expected = itertools.product(range(lefts) or [None], range(rights) or [None])
    assert left.join(right, "outer").collect() == [("hot", pair) for pair in expected]


def test_the_product_of_a_hot_key_is_shared_among_tasks(items):
    side = items(range(1100)).map(lambda n: ("hot", f"{n:20}"))
    counts = side.join(side).map_partitions(lambda pairs: [sum(1 for _ in pairs)]).collect()
    assert sum(counts) == 1100**2
    assert max(counts) < 1100**2 / 2


@pytest.mark.parametrize("step", [lambda d: d.reduce_by_key(min), lambda d: d.sort()])
def test_ordering_runs_a_task_step_once(items, tmp_path, step):
    def noted(numbers):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        return ((-n, n) for n in numbers)

    ordered = step(items(range(300), 100, reducers=3).map_partitions(noted))
    assert ordered.map(lambda pair: [pair[1]]).reduce(operator.add) == list(reversed(range(300)))
    assert (tmp_path / "calls").read_text() == "..."


def test_equal_sort_keys_are_shared_among_reducers(items, tmp_path):
    numbers = items(range(400)).map(lambda n: (n, bytes(1000))).cache().map(operator.itemgetter(0))
    result = numbers.sort(lambda n: 0).write(tmp_path / "out", reducers=2, split_size=40_000)
    parts = [list(map(int, (tmp_path / part).read_text().split())) for part in result.files]
    assert parts[0] + parts[1] == list(range(400))
    assert 100 < len(parts[0]) < 300
    assert items([[2, 1], [1, [3]], [1, [2]]]).sort().collect() == [[1, [2]], [1, [3]], [2, 1]]


def test_a_group_beyond_memory_is_sorted_stably(items):
    values = [{"n": n % 7, "text": f"{n:500}"} for n in range(5000)]
    by_n, pairs = operator.itemgetter("n"), items(values, 2500).map(lambda value: (0, value))
    assert pairs.group_by_key(sort_by=by_n).collect() == [(0, sorted(values, key=by_n))]
    assert pairs.group_by_key(len).collect() == [(0, 5000)]


@pytest.mark.parametrize("format", ["text", "pairs"])
def test_random_steps_ignore_splits_reducers_and_caches(inline, items, tmp_path, format):
    source = items(range(600), 200).map(lambda n: (n % 5, None)).write(tmp_path / "in", format)

    def outcomes(between=lambda dataset: dataset, **options):
        read = between(inline.read(source, **options).flat_map(lambda item: [item, item]))
        numbered = items(range(600), options["split_size"] // 4).map(lambda n: (n % 150, n))
        starts = read, read.union(read), read.sort(), numbered.distinct(), numbered.group_by_key()
        return [start.sample(0.5, seed=3).shuffle(4).collect() for start in starts]

    assert outcomes(split_size=600, reducers=2) == outcomes(fastmr.Dataset.cache, split_size=9000, reducers=1)


def test_sample_and_shuffle_are_fair(items):
    numbers = items(range(4000))
    assert 900 < numbers.sample(0.5).sample(0.5).count() < 1100
    assert 900 < Counter(Counter(numbers.union(numbers).sample(0.5)).values())[2] < 1100
    assert numbers.sample(0).count() == 0
    shuffled = numbers.sample(0.5).shuffle().collect()
    assert sorted(shuffled) == numbers.sample(0.5).collect() != numbers.sample(0.5, seed=1).collect()
    assert 0.45 < np.mean(np.diff(shuffled) > 0) < 0.55


def test_take_reads_only_what_it_needs(items):
    numbers = items(range(100), 10).map(lambda n: 1 // (n < 55) * n)
    assert numbers.take(3) == [0, 1, 2]
    assert numbers.filter(lambda n: n > 44).take(2) == [45, 46]
    assert numbers.flat_map(itertools.count).map_partitions(iter).take(2) == [0, 1]
    assert items(range(100), 10).filter(lambda n: n % 49 == 0).take(5) == [0, 49, 98]
    assert numbers.take(0) == items([]).take(1) == []


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        (lambda d: d.map(int).map(lambda n: 1 / n), ["ZeroDivisionError", "map(lambda)", "given 0", "item 1"]),
        (lambda d: d.reduce_by_key(min), ["reduce_by_key(min)", "(key, value) pairs", "given '10'"]),
        (lambda d: d.map(lambda s: ([s], 1)).group_by_key(), ["group_by_key(list)", "list"]),
        (lambda d: d.map(lambda s: (1, s)).group_by_key(sum), ["group_by_key(sum)", "TypeError", "key 1"]),
        (lambda d: d.flat_map(int), ["flat_map(int)", "not iterable"]),
        (lambda d: d.map_partitions(lambda lines: (1 / int(s) for s in lines)), ["map_partitions(lambda)"]),
        (lambda d: d.map(lambda s: next(iter(()))).map_partitions(list), ["map(lambda)", "StopIteration"]),
    ],
)
def test_an_error_names_the_step_and_the_users_line(items, chain, words):
    with pytest.raises(fastmr.JobError) as raised:
        chain(items(["10", "0"])).collect()
    message = str(raised.value)
    assert [word for word in [*words, f"({__file__}, line"] if word not in message] == []
    assert message.count("In the step") == 1
    assert "fastmr/task" not in message


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda d: d.map(3), "takes a function"),
        (lambda d: d.sample(2), "from 0 to 1"),
        (lambda d: d.join(d, "full"), "inner, left, right, outer"),
        (lambda d: d.union([1]), "takes a Dataset"),
        (lambda d: d.aggregate_by_key(0, max, max), "lambda: 0"),
        (lambda d: d.reduce_by_key(sum), "operator.add"),
        (lambda d: d.take(-1), "at least 0"),
        (lambda d: d.reduce(max), "empty"),
        (lambda d: fastmr.read("x", worker=2), "Did you mean"),
    ],
)
def test_misuse_is_explained(items, misuse, words):
    with pytest.raises(fastmr.UsageError, match=words):
        misuse(items([]))
