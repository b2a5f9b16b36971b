"""The mapper, combiner and reducer of a Hadoop Streaming job. Their keys and values are bytes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from io import BytesIO
from typing import NamedTuple

from fastmr._native.lines import LineRecords
from fastmr._native.piping import Cutter, PairWriter, hadoop_blocks
from fastmr._native.streams import Sink
from fastmr.formats.base import Split
from fastmr.formats.stores import is_url
from fastmr.streaming.child import Launch
from fastmr.streaming.exchange import Exchange, Pour
from fastmr.streaming.keys import Keys
from fastmr.streaming.properties import with_older_names
from fastmr.streaming.shipping import Shipment
from fastmr.task.context import context


class Cut(NamedTuple):
    """A line's key ends at this separator, after so many fields."""

    separator: bytes
    fields: int


class Setting(NamedTuple):
    """What all the tasks of a job share."""

    properties: dict[str, str]
    shipment: Shipment
    keys: Keys
    reducers: int

    def exchange(self, launch: Launch, split: Split | None = None) -> Exchange:
        task = context()
        name = f"{self.properties['mapreduce.job.id'].removeprefix('job_')}_{task.phase[0]}_{task.task:06}"
        own = {
            "mapreduce.task.partition": str(task.task),
            "mapreduce.task.id": f"task_{name}",
            "mapreduce.task.attempt.id": f"attempt_{name}_{task.attempt}",
            "mapreduce.task.ismap": str(task.phase == "map").lower(),
        }
        if task.path:
            own["mapreduce.map.input.file"] = task.path if is_url(task.path) else f"file:{task.path}"
        if split:
            own |= {"mapreduce.map.input.start": str(split.start), "mapreduce.map.input.length": str(split.size)}
        properties = with_older_names(self.properties | own)
        environment = {re.sub("[^0-9A-Za-z]", "_", name): value for name, value in properties.items()}
        return Exchange(
            launch._replace(environment=environment | dict(launch.environment)), self.shipment.on_this_host()
        )

    def to_shuffle(self, sink: Sink) -> Sink:
        return self.keys.to_shuffle(sink, self.reducers)


class _WholeTask:
    def __call__(self, *_: object) -> None:
        raise TypeError("It takes a whole task, and only from the engine.")


class Mapper(_WholeTask):
    """With no `launch`, lines are cut as they are read. `key_value` says how to cut and join them before that."""

    def __init__(
        self, setting: Setting, launch: Launch | None, cut: Cut, key_value: tuple[Cut, bytes] | None, cr_ends_line: bool
    ) -> None:
        self._setting, self._launch, self._cut = setting, launch, cut
        self._key_value, self._cr_ends_line = key_value, cr_ends_line

    def _map_splits(self, splits: Iterable[tuple[Split, LineRecords]], sink: Sink) -> None:
        sink = self._setting.to_shuffle(sink)
        for split, lines in splits:
            blocks = hadoop_blocks(lines, self._cr_ends_line)
            if self._launch is None:
                cut = self._key_value[0] if self._key_value else self._cut
                _cut_all(blocks, Cutter(sink, *cut, cr_ends_line=False))
                continue
            blocks = _rejoined(blocks, *self._key_value) if self._key_value else blocks
            with closing(self._setting.exchange(self._launch, split).pull(blocks)) as written:
                _cut_all(written, Cutter(sink, *self._cut))


def _cut_all(blocks: Iterable[bytes | memoryview], cutter: Cutter) -> None:
    for block in blocks:
        cutter.cut(block)


def _rejoined(blocks: Iterable[bytes | memoryview], cut: Cut, separator: bytes) -> Iterator[bytes]:
    for block in blocks:
        writer = PairWriter(stream := BytesIO(), separator)
        Cutter(writer, *cut, cr_ends_line=False).cut(block)
        writer.close()
        yield stream.getvalue()


class Reducer(_WholeTask):
    """With no `launch`, it passes the pairs on. As a combiner, it `combines`: its pairs go back to the shuffle."""

    def __init__(self, setting: Setting, launch: Launch | None, separator: bytes, cut: Cut, combines: bool) -> None:
        self._setting, self._launch, self._separator, self._cut = setting, launch, separator, cut
        self._combines = combines

    def _take_all(self, pour: Pour, sink: Sink) -> None:
        def restored(target: Sink) -> None:
            pour(self._setting.keys.from_shuffle(target))

        if self._launch is None:
            return restored(sink)
        cutter = Cutter(self._setting.to_shuffle(sink) if self._combines else sink, *self._cut)
        self._setting.exchange(self._launch).push(restored, lambda stdin: PairWriter(stdin, self._separator), cutter)
