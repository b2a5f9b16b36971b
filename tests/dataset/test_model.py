"""Random chains give what the same steps give on a list."""

import functools
import heapq
import operator
import random

import pytest

import fastmr


def grouped(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return sorted(groups.items())


def joined(lefts, rights, how):
    left, right = dict(grouped(lefts)), dict(grouped(rights))
    keys = {"inner": left.keys() & right, "left": left, "right": right, "outer": left | right}[how]
    return [(key, (a, b)) for key in sorted(keys) for a in left.get(key, [None]) for b in right.get(key, [None])]


def firsts(items, key):
    found = {}
    for item in items:
        found.setdefault(key(item), item)
    return list(found.values())


def digest(thing):
    """A number that depends on all of `thing`, and on its order."""
    return fastmr.hash_key(repr(thing)) % 1000


def random_step(chance, other, others):
    """The step on a dataset and on a list. Both take and give numbers."""
    m, reverse = chance.choice([2, 7, 300]), chance.random() < 0.5
    how, fold = chance.choice(["inner", "left", "right", "outer"]), chance.choice([operator.add, min, max])
    kind = chance.choice([int, str, lambda n: (n,)])
    pair = lambda n: (n % m, kind(n))  # noqa: E731
    sparse = lambda n: (n % 211, n)  # noqa: E731
    odd = lambda n: n % 3  # noqa: E731
    former = lambda a, b: a  # noqa: E731

    def numbers(on_dataset, on_list):
        return lambda d: on_dataset(d).map(digest), lambda items: list(map(digest, on_list(items)))

    def by_key(on_dataset, on_values):
        return numbers(
            lambda d: on_dataset(d.map(pair)),
            lambda items: [(key, on_values(values)) for key, values in grouped(map(pair, items))],
        )

    return chance.choice(
        [
            numbers(lambda d: d, lambda items: items),
            (lambda d: d.filter(odd), lambda items: list(filter(odd, items))),
            (lambda d: d.flat_map(lambda n: [n] * (n % 3)), lambda items: [n for n in items for _ in range(n % 3)]),
            (lambda d: d.flat_map(lambda n: range(n % 4)), lambda items: [i for n in items for i in range(n % 4)]),
            numbers(lambda d: d.map(sparse).map_values(str), lambda items: [(n % 211, str(n)) for n in items]),
            (lambda d: d.union(other), lambda items: items + others),
            (lambda d: other.union(d), lambda items: others + items),
            (lambda d: d.map_partitions(lambda ns: (n + 1 for n in ns)), lambda items: [n + 1 for n in items]),
            (lambda d: d.sample(1), lambda items: items),
            (lambda d: d.shuffle().sort(), sorted),
            (lambda d: d.cache(), lambda items: items),
            (lambda d: d.distinct(), lambda items: firsts(items, int)),
            (lambda d: d.distinct(lambda n: n % m), lambda items: firsts(items, lambda n: n % m)),
            (lambda d: d.sort(odd, reverse), lambda items: sorted(items, key=odd, reverse=reverse)),
            by_key(lambda d: d.reduce_by_key(fold), lambda values: functools.reduce(fold, values)),
            by_key(lambda d: d.reduce_by_key(former), lambda values: values[0]),
            by_key(lambda d: d.aggregate_by_key(list, lambda total, v: [*total, v], operator.add), list),
            by_key(lambda d: d.group_by_key(), list),
            by_key(
                lambda d: d.group_by_key(sort_by=lambda v: repr(v)[-1]), lambda v: sorted(v, key=lambda v: repr(v)[-1])
            ),
            numbers(
                lambda d: d.map(sparse).join(other.map(sparse), how),
                lambda items: joined(map(sparse, items), map(sparse, others), how),
            ),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_random_chain_equals_the_same_steps_on_a_list(inline, tmp_path, seed):
    chance = random.Random(seed)
    items, others = ([chance.randrange(1000) for _ in range(chance.choice([0, 1, 90, 400, 400]))] for _ in range(2))
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in items))
    options = {"split_size": chance.choice([700, 5000]), "reducers": chance.choice([1, 2, 3])}
    dataset = inline.read(tmp_path / "in.txt", **options).map(int)
    other = inline.read(fastmr.Items(others, per_task=250))
    for _ in range(chance.randint(1, 4)):
        on_dataset, on_list = random_step(chance, other, others)
        dataset, items = on_dataset(dataset), on_list(items)
    match seed % 6:
        case 0:
            assert (dataset.take(150), dataset.count()) == (items[:150], len(items))
        case 1:
            assert dataset.top(7, key=lambda n: n % 5) == heapq.nlargest(7, items, key=lambda n: n % 5)
        case 2 if items:
            assert dataset.map(str).reduce(operator.add) == "".join(map(str, items))
        case 3:
            files = dataset.write(tmp_path / "out", fsync=False).files
            assert [int(line) for part in files for line in (tmp_path / part).read_text().split()] == items
        case _:
            assert dataset.collect() == items
