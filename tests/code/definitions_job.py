"""A user's script with every kind of definition. Each line of its input names a function here, and is one task."""

from __future__ import annotations

import abc
import asyncio
import concurrent.futures
import dataclasses
import decimal
import enum
import functools
import multiprocessing
import os
import pickle
import random
import sys
from random import random as draw
from typing import Annotated, Generic, NamedTuple, TypeVar

import msgspec
import settings
from numpy.random import rand

import fastmr

settings.LIMIT = 2
settings.FROM_ENVIRONMENT = 3
settings.STOP.add("the")
settings.Options.wide = True
settings.clean = lambda word: word.upper()
decimal.getcontext().prec = 5
T = TypeVar("T")
TABLE = {number: [number] for number in range(30_000)}
FIRST = TABLE[0]
SEEN = []


class Colour(enum.Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    colour: Colour = Colour.RED


@dataclasses.dataclass(frozen=True, slots=True)
class Visit:
    where: Point
    tags: list[str] = dataclasses.field(default_factory=list)


class Base(msgspec.Struct, tag=True, rename="camel", kw_only=True):
    row_id: Annotated[int, msgspec.Meta(ge=0)] = 0


class Node(Base):
    visit: Visit
    children: list[Node] = []

    def __post_init__(self):
        self.row_id += 100

    @property
    def size(self):
        return 1 + sum(child.size for child in self.children)


class Box(msgspec.Struct, Generic[T], frozen=True, array_like=True):
    item: T


class Shape(abc.ABC):
    made = 0

    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    def area(self):
        Shape.made += 1
        return 4

    @functools.cached_property
    def twice(self):
        return 2 * self.area()

    @functools.singledispatchmethod
    def scaled(self, by):
        return "other"

    @scaled.register
    def _(self, by: int):
        return by * 4

    @functools.cache  # noqa: B019
    def cached(self):
        return 7

    tripled = functools.partialmethod(lambda self, by: by * 4, 3)


SQUARES = fastmr.Broadcast([Square()])


@functools.cache
def model():
    fastmr.counter("loads").add()
    return Square()


@functools.lru_cache(maxsize=64)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.singledispatch
def spell(value):
    return "thing"


@spell.register
def _(value: Point):
    return "point"


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


@logged
def moved(point):
    return Point(point.x + settings.LIMIT)


def structs():
    text = b'{"type":"Node","rowId":1,"visit":{"where":[1]},"children":[{"type":"Node","visit":{"where":[2,1]}}]}'
    node = msgspec.json.decode(text, type=Node)
    box = msgspec.json.decode(b"[1]", type=Box[float])
    return [node.row_id, node.size, node.visit == Visit(Point(1)), Node(Visit(Point(1))).children, box.item]


def classes():
    square = Square()
    found = [square.twice, square.twice, square.scaled(2), square.scaled(""), square.cached(), square.tripled()]
    return [*found, Shape.made, isinstance(SQUARES.value[0], Square), dataclasses.asdict(Visit(1))]


def decorators():
    return [isinstance(model(), Square), fibonacci(60), fibonacci.cache_info().maxsize, spell(Point(1)), spell(1)]


def pools():
    with multiprocessing.Pool(1) as pool:
        forked = pool.map(moved, [Point(1)])
    return [forked == [Point(3)], pickle.loads(pickle.dumps(Visit(Point(1)))) == Visit(Point(1))]


def spawned_pool():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(moved, Point(2)).result() == Point(4)


def changed_settings():
    values = settings.LIMIT, settings.FROM_ENVIRONMENT, sorted(settings.STOP), settings.Options.wide
    return [*values, settings.clean("a"), settings.data(), str(decimal.Decimal(1) / 3)]


def leftovers():
    found = [len(SEEN), TABLE[1], FIRST is TABLE[0], os.getcwd() == "/", "LEFT" in os.environ, "/left" in sys.path]
    found = [list(each) if isinstance(each, list) else each for each in found]
    SEEN.append(1)
    TABLE[1].append(2)
    os.chdir("/")
    os.environ["LEFT"] = "behind"
    sys.path.append("/left")
    decimal.getcontext().prec = 2
    random.seed(0)
    return found


def numbers():
    return [draw(), random.random(), rand(), fastmr.context().seed / 2**64]


async def waiting():
    await asyncio.sleep(0)
    return "awaited"


CASES = {
    case.__name__: case
    for case in (structs, classes, decorators, pools, spawned_pool, changed_settings, leftovers, numbers, waiting)
}


async def mapper(offset, line):
    name = line.strip()
    result = CASES[name]()
    yield name, (await result if name == "waiting" else result, Node(Visit(Point(offset))))


def reducer(name, values):
    values = list(values)
    assert all(type(node) is Node and node.visit.where.colour is Colour.RED for _, node in values)
    yield name, [result for result, _ in values]


job = fastmr.Job(mapper, reducer)
