"""Packs one round's program for the workers. What is large and may serve several rounds goes apart, as blobs."""

import io
import os
import pickle
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from fastmr.code import bundle, definitions, variables
from fastmr.code.broadcast import Broadcast
from fastmr.code.pickling import Pickler, dumps, pickled
from fastmr.code.walk import TABLE_BYTES, Walk, settings
from fastmr.errors import UsageError
from fastmr.formats.files import FileInput
from fastmr.formats.items import Items
from fastmr.spec import Program, TaskMapper

__all__ = ["Contents", "Packed", "dumps", "pack"]

ROLES = ("reducer", "batch_reducer", "combiner", "partitioner", "total_order", "sort_values")
"""With the sources, these fields of a program decide its pairs."""
_PROCESS_POOLS = ("multiprocessing", "concurrent")


class Contents(NamedTuple):
    """What `Packed.program` holds. Blobs are given by name."""

    pickle: bytes
    """The program, and then the list of the script's definitions in it."""
    broadcasts: list[str]
    tables: str | None
    variables: str | None
    interpreter: dict[str, Any]
    has_children: bool
    """Whether the job's code may start processes that run its functions."""
    seed: int
    driver: tuple[str, int]


class Packed:
    def __init__(self, source: Program, files: Sequence[str]) -> None:
        self.source = source
        self.side_files = bundle.side_files(files)
        """The absolute path of each side file or folder, by the name that tasks know it by."""
        self._blobs: dict[str, bytes] = {}
        self._walk = walk = Walk()
        self.code_digest = walk.code_digest(_functions(source))
        """Of the functions and all that they reach."""
        self.input_digest = walk.code_digest([_input_settings(each.input) for each in source.sources])
        """Of the input formats and of `Items`, but not of any file."""
        self.output_digest = walk.code_digest(source.output)
        self.looked_up = sorted(walk.looked_up)
        """The kept parts that any map may read beside its own input."""
        self.program = self._pickle()
        """For `LoadedProgram`."""
        for name in dict.fromkeys(walk.generators):
            warnings.warn(
                f"The job holds a generator of random numbers{name and f' in `{name}`'}, so tasks will repeat each "
                "other's numbers. Use the functions of `random` or `numpy.random`, which each task has seeded, or make "
                "the generator in the task from fastmr.context().seed.",
                stacklevel=1,
            )

    @property
    def blobs(self) -> Mapping[str, bytes]:
        """What `program` needs beside it: hex digest of the content -> content."""
        return self._blobs

    def bundle(self) -> bytes:
        """The user's modules and side files, for `bundle.unpack` on a remote host."""
        return bundle.make(self._walk.imported, self.side_files)

    def _pickle(self) -> bytes:
        program, stream = self.source, io.BytesIO()
        pickler = _ProgramPickler(stream, self._walk.tables)
        try:
            pickler.dump(program)
            pickler.dump(list(pickler.definitions))
            tables = self._blob(pickled(pickler.tables)) if pickler.tables else None
        except Exception as error:
            roles = [("mapper", source.mapper) for source in program.sources]
            roles = [(role, each.function if isinstance(each, TaskMapper) else each) for role, each in roles]
            roles += [("input", source.input) for source in program.sources]
            roles += [(role, getattr(program, role)) for role in (*ROLES, "output")]
            for role, thing in roles:
                dumps(thing, role)
            raise UsageError(f"The job cannot be sent to the workers: {error}") from None
        self._blobs.update(pickler.broadcasts)
        classes = [each for each in pickler.definitions if isinstance(each, type)]
        definitions.originals.update((definitions.shape_of(kind), kind) for kind in classes)
        changed = variables.gather(self._walk) if self._walk.variables else []
        contents = Contents(
            stream.getvalue(),
            list(pickler.broadcasts),
            tables,
            self._blob(pickle.dumps(changed)) if changed else None,
            variables.interpreter_settings(),
            not self._walk.packages.isdisjoint(_PROCESS_POOLS),
            self._seed(),
            (os.uname().nodename, os.getpid()),
        )
        return pickle.dumps(tuple(contents))

    def _seed(self) -> int:
        """It differs with the code and the input, and not with where or when the job runs."""
        listings = [getattr(each.input, "_listing", None) or () for each in self.source.sources]
        files = [(os.path.basename(file.path), file.size) for listing in listings for file in listing]
        return int.from_bytes(Walk().digest((self.code_digest, self.input_digest, files))[:8])

    def _blob(self, data: bytes) -> str:
        self._blobs[name := xxh3_128_hexdigest(data)] = data
        return name


def pack(program: Program, files: Sequence[str] = ()) -> Packed:
    return Packed(program, files)


def _functions(program: Program) -> object:
    """The parts of the program that decide its pairs. Those left at their default are left out."""
    sources = [settings(type(each), dict(zip(each._fields[1:], each[1:], strict=True))) for each in program.sources]
    given = {name: getattr(program, name) for name in ROLES} | {"decimal": variables.decimal_settings()}
    return sources, {name: value for name, value in given.items() if value is not None and value is not False}


def _input_settings(input: Any) -> object:
    if hasattr(input, "_identity"):
        return "identity", input._identity()
    if isinstance(input, Items):  # They travel in the splits, so the program's walk must not take them for a table.
        return Items, Walk().code_digest(input._items)
    if not isinstance(input, FileInput):
        return input
    # The files are told by their listing, however they were named or reached.
    state = {name: value for name, value in input.__getstate__().items() if name not in ("_patterns", "_filesystem")}
    return type(input), sorted(settings(type(input), state).items())


class _ProgramPickler(Pickler):
    """Names a `Broadcast` by its blob, and a table, or a part of one, by its place in `tables`."""

    def __init__(self, stream: io.BytesIO, tables: Iterable[Any]) -> None:
        super().__init__(stream)
        self.broadcasts: dict[str, bytes] = {}
        self.tables: list[Any] = []
        self._shared: set[int] = set()
        self._places: dict[int, int] = {}
        for table in tables:
            if id(table) not in self._shared:
                from fastmr.code.tables import parts_of

                self._shared.update(map(id, parts_of(table)))
        self._shared.discard(id(()))  # There is only one, and pickle needs it as it is.

    def persistent_id(self, thing: Any) -> str | int | None:
        if type(thing) is Broadcast:
            self.broadcasts[thing._name] = thing._blob()
            return str(thing._name)
        if id(thing) in self._shared or _is_large(thing):
            if id(thing) not in self._places:
                self._places[id(thing)] = len(self.tables)
                self.tables.append(thing)
            return self._places[id(thing)]
        return None


def _is_large(thing: Any) -> bool:
    if type(thing) is str or type(thing) is bytes:
        return len(thing) >= TABLE_BYTES
    if type(thing).__name__ != "ndarray":
        return False
    from fastmr.code.tables import is_array

    return is_array(thing) and thing.nbytes >= TABLE_BYTES
