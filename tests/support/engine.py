"""Runs a job's real attempts one by one in this process, with any memory, and with every file open to tampering."""

import pickle
import tempfile
from collections import Counter
from pathlib import Path

from fastmr import Input, Split
from fastmr._native.pairs import merge_pairs, read_pairs
from fastmr._native.runfile import segment_range
from fastmr.code.loading import LoadedProgram
from fastmr.code.packing import pack
from fastmr.formats.resolve import as_output
from fastmr.spec import MAP_OUTPUT, Done, MappedInput, Program, Segment, Task
from fastmr.task import sampling
from fastmr.task.attempt import Attempt


class Listed(Input):
    """Each split holds its own records."""

    def read(self, split):
        return split.detail


class Desk:
    """A `AttemptEnv`."""

    host = "here"

    def __init__(self, root, memory, segments=()):
        self.root, self.memory, self._segments = root, memory, segments
        self.folder = tempfile.mkdtemp(dir=root)
        self.cell = memoryview(bytearray(8))

    def segments(self):
        return self._segments

    def open_input(self, path):
        return None

    def create(self, name):
        (self.root / name).parent.mkdir(exist_ok=True)
        return (self.root / name).open("wb")

    def shipped(self, name):
        return name


class Engine:
    def __init__(self, folder, mapper=None, reducer=None, *, reducers=1, memory=1 << 20, batched=False, **settings):
        self.root, self.memory, self.reducers = Path(tempfile.mkdtemp(dir=folder)), memory, reducers
        settings.setdefault("output", as_output("pairs"))
        source = MappedInput(settings.pop("input", Listed()), mapper, batched)
        self.program = Program(sources=[source], reducers=reducers, reducer=reducer, **settings)
        self.packed = pack(self.program)
        for name, data in self.packed.blobs.items():
            (self.root / name).write_bytes(data)
        self.loaded = LoadedProgram(self.packed.program, str(self.root))
        self.counters, self.results, self.map_files = Counter(), [], []

    def attempt(self, task, segments=()):
        self.desk = Desk(self.root, self.memory, segments)
        result = Attempt(self.loaded, task, self.desk).run()
        self.results.append(result)
        if isinstance(result, Done):
            self.counters.update(result.counters)
        return result

    def must(self, task, segments=()):
        result = self.attempt(task, segments)
        assert isinstance(result, Done), result.message
        return result

    def map(self, records, maps=1):
        size = -(-len(records) // maps)
        splits = [pickle.dumps([(0, Split("list", 0, 1, records[i * size :][:size]))]) for i in range(maps)]
        samples = [
            self.must(Task(kind="sample", index=index, splits=splits[index], sample_records=count)).sample
            for index, count in sampling.plan(maps, self.reducers if self.program.total_order else 0).items()
        ]
        boundaries = sampling.boundaries(samples, self.reducers)
        for index, split in enumerate(splits):
            self.must(Task(kind="map", index=index, splits=split, boundaries=boundaries))
            self.map_files.append(Path(self.desk.folder, MAP_OUTPUT))
        return self

    def segments(self, partition):
        segments = []
        for source, path in enumerate(self.map_files):
            with path.open("rb") as file:
                segments.append(Segment(str(path), *segment_range(file.fileno(), partition), source))
        return segments

    def run(self, records, maps=1):
        self.map(records, maps)
        for index in range(self.reducers):
            self.must(Task(kind="reduce", index=index), self.segments(index))
        return self

    @property
    def files(self):
        return sorted(map(str, self.root.glob("part-*")))

    def parts(self):
        return [list(read_pairs(open(path, "rb"), path)) for path in self.files]

    def pairs(self):
        return list(merge_pairs(self.files, tempfile.mkdtemp(dir=self.root)))


def failure(folder, records, mapper=None, reducer=None, **settings):
    """The `Failed` of the first attempt that fails."""
    engine = Engine(folder, mapper, reducer, **settings)
    try:
        engine.run(records)
    except AssertionError:
        return engine.results[-1]
    raise AssertionError("the job succeeded")
