"""Turns a Hadoop Streaming command into a `Job`, its input and its options. What cannot be done is refused here."""

import math
import os
import re
import shutil
from collections.abc import Sequence
from typing import Any, NamedTuple

from xxhash import xxh32_intdigest

from fastmr.errors import UsageError
from fastmr.job import Job
from fastmr.options import MAX_REDUCERS
from fastmr.streaming.aggregate import Aggregate
from fastmr.streaming.child import Launch
from fastmr.streaming.formats import CODECS, StreamInput, StreamOutput
from fastmr.streaming.keys import Keys, Range, parse_ranges
from fastmr.streaming.properties import Properties
from fastmr.streaming.shipping import Gathered
from fastmr.streaming.tasks import Cut, Mapper, Reducer, Setting

_WORD = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")
_CLASS = re.compile(r"([a-z_]\w*\.){2,}[A-Z][\w$]*|[a-z_]\w*\.[A-Z][a-z][\w$]+")
_OPERATORS = "|", "||", "&&", ";", "<", ">", ">>"
_LEAST_WRITTEN = "stream.minRecWrittenToEnableSkip_"


class Flags(NamedTuple):
    """Those of Hadoop's flags that are not properties."""

    output: str
    mapper: str | None
    combiner: str | None
    reducer: str | None
    environment: dict[str, str]
    lazy_output: bool


def split_command(command: str) -> list[str]:
    """At spaces. Quotes group, and also end a word; a backslash is ordinary, and no word is empty."""
    return [word for parts in _WORD.findall(command) if (word := "".join(parts))]


def _known_class(name: str, what: str, known: Sequence[str]) -> str:
    """Which of Hadoop's `known` classes this is."""
    package, _, simple = name.strip().rpartition(".")
    if simple not in known or (package and not package.startswith("org.apache.hadoop.")):
        others = f" It knows {', '.join(known)}." if known else ""
        raise UsageError(f"The {what} {name} is a Java class that fastmr stream cannot run.{others}")
    return simple


class StreamJob:
    """`options` are fastmr's own, and hold over the properties."""

    def __init__(self, flags: Flags, properties: Properties, gathered: Gathered, options: dict[str, Any]) -> None:
        self._flags, self._properties, self._gathered, self._given = flags, properties, gathered, options
        self.ignored: list[str] = []
        """The properties and options that have no effect."""
        self.hints: list[str] = []
        """What is likely to be wrong with the commands, should the job fail."""
        self._refuse_other_formats()
        reducers = options.get("reducers", properties.number("mapreduce.job.reduces", 1))
        self._reducers = 0 if flags.reducer == "NONE" else reducers
        if self._reducers > MAX_REDUCERS:
            raise UsageError(f"There may be {MAX_REDUCERS:,} reducers at most, not {self._reducers:,}.")
        self.job = self._job()
        self.options = self._options()
        self._split_limits = [
            0 if "split_size" in options else properties.number(f"mapreduce.{name}", 0)
            for name in ("input.fileinputformat.split.minsize", "input.fileinputformat.split.maxsize", "job.maps")
        ]
        self.ignored += properties.unused()

    def input(self, paths: list[str]) -> StreamInput:
        least, most, maps = self._split_limits
        return StreamInput(paths, least, most, maps, splits_compressed="split_size" in self._given)

    def _refuse_other_formats(self) -> None:
        for name in "map.input", "map.output", "reduce.input", "reduce.output":
            if (kind := self._properties.text(f"stream.{name}", "text")).lower() != "text":
                raise UsageError(f"fastmr stream passes text only, not {kind} (-io, stream.{name}).")
        name = self._properties.text("mapred.output.format.class", "TextOutputFormat")
        _known_class(name, "output format", ["TextOutputFormat"])

    def _job(self) -> Job:
        properties, output = self._properties, self._flags.output
        # It stays the same for a resumed run, whose code must be that of the first.
        number = xxh32_intdigest(os.fsencode(output if "://" in output else os.path.abspath(output)))
        name = properties.text("mapreduce.job.name", "stream")
        shown = properties.values | {
            "mapreduce.job.id": f"job_local{number}_0001",
            "mapreduce.job.name": name,
            "mapreduce.job.reduces": str(self._reducers),
            "mapreduce.output.fileoutputformat.outputdir": output,
        }
        setting = Setting(shown, self._gathered.shipment, self._keys(), self._reducers)
        cut = self._cut("map")
        mapper = self._mapper(setting, cut)
        if not self._reducers:
            return Job(mapper, name=name)
        reducer, combiner = self._reducer_and_combiner(setting, cut)
        return Job(mapper, reducer, combiner=combiner, partitioner=setting.keys, name=name)

    def _cut(self, phase: str, fields: int = 1) -> Cut:
        separator = self._properties.separator(f"stream.{phase}.output.field.separator", cuts=True)
        return Cut(separator, self._properties.number(f"stream.num.{phase}.output.key.fields", fields, least=1))

    def _keys(self) -> Keys:
        properties = self._properties
        partitioner = properties.text("mapred.partitioner.class", "HashPartitioner")
        comparator = properties.text("mapreduce.job.output.key.comparator.class")
        partitioner = _known_class(partitioner, "partitioner", ["HashPartitioner", "KeyFieldBasedPartitioner"])
        comparator = comparator and _known_class(comparator, "comparator", ["KeyFieldBasedComparator"])
        if not self._reducers or (partitioner == "HashPartitioner" and not comparator):
            return Keys()
        partition: tuple[Range, ...] | None = None
        if partitioner != "HashPartitioner" and "num.key.fields.for.partition" in properties.values:
            fields = min(properties.number("num.key.fields.for.partition", 0), 1 << 30)
            partition = (Range(last_field=fields),) if fields else ()
        elif partitioner != "HashPartitioner":
            partition = self._ranges("mapreduce.partition.keypartitioner.options")
        order = self._ranges("mapreduce.partition.keycomparator.options") if comparator else ()
        return Keys(properties.separator("mapreduce.map.output.key.field.separator", cuts=True), partition, order)

    def _ranges(self, name: str) -> tuple[Range, ...]:
        ranges, unknown = parse_ranges(self._properties.text(name), name)
        self.ignored += [f"{word} in {name}" for word in unknown]
        return ranges

    def _mapper(self, setting: Setting, cut: Cut) -> Mapper:
        properties = self._properties
        name = properties.text("mapred.input.format.class", "TextInputFormat")
        plain = _known_class(name, "input format", ["TextInputFormat", "KeyValueTextInputFormat"]) == "TextInputFormat"
        if properties.flag("stream.map.input.ignoreKey", plain) != plain:
            raise UsageError(f"fastmr stream cannot do -D stream.map.input.ignoreKey={str(not plain).lower()}.")
        if (delimiter := properties.text("textinputformat.record.delimiter")) not in ("", "\n"):
            raise UsageError(
                f"fastmr stream reads lines, so it cannot do textinputformat.record.delimiter={delimiter!r}."
            )
        key_value = None
        if not plain:  # Hadoop takes the first character alone.
            first = properties.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator", cuts=True)[:1]
            key_value = Cut(first, 1), properties.separator("stream.map.input.field.separator", cuts=False)
        launch = self._launch("mapper", self._flags.mapper, "IdentityMapper")
        return Mapper(setting, launch, cut, key_value, cr_ends_line=not delimiter)

    def _reducer_and_combiner(self, setting: Setting, map_cut: Cut) -> tuple[Any, Any]:
        flags = self._flags
        if (flags.reducer or "").lower() == "aggregate":
            if setting.keys.order:
                raise UsageError("fastmr stream cannot do -reducer aggregate with KeyFieldBasedComparator.")
            self.ignored += ["-combiner"] if flags.combiner else []
            return Aggregate(combines=False), Aggregate(combines=True)
        reducer = self._launch("reducer", flags.reducer, "IdentityReducer")
        combiner = self._launch("combiner", flags.combiner, "IdentityReducer")
        if not reducer and not combiner:
            return Reducer(setting, None, b"", map_cut, combines=False), None
        separator = self._properties.separator("stream.reduce.input.field.separator", cuts=False)
        cut = self._cut("reduce")
        # Hadoop cuts a combiner's lines as the reducer's. Unless told otherwise, leave its keys as the map made them.
        kept = self._cut("reduce", map_cut.fields if cut.separator == map_cut.separator else 1)
        return (
            Reducer(setting, reducer, separator, cut, combines=False),
            combiner and Reducer(setting, combiner, separator, kept, combines=True),
        )

    def _launch(self, role: str, command: str | None, identity: str) -> Launch | None:
        """None if the pairs pass as they are."""
        if command is None:
            return None
        if not (words := split_command(command)):
            raise UsageError(f"The {role} is an empty command.")
        shipped, program = self._gathered.paths, words[0]
        if len(words) == 1 and _CLASS.fullmatch(program) and program not in shipped and not os.path.exists(program):
            _known_class(program, role, [identity])
            return None
        if os.sep in program and not self._is_shipped(program):
            names = [name for name, path in shipped.items() if os.path.realpath(path) == os.path.realpath(program)]
            words[0] = names[0] if names else program
        self._check_program(role, words[0])
        for word in words:
            if not os.path.isabs(word) and os.path.isfile(word) and not self._is_shipped(word):
                self.hints.append(f"{word} was not shipped. If a program needs it, add -files {word}.")
        if any(unquoted in _OPERATORS for *_, unquoted in _WORD.findall(command)):
            self.hints.append(f"No shell runs the {role}. For a pipeline, write -{role} \"sh -c '... | ...'\".")
        return Launch(
            words,
            command,
            self._flags.environment,
            checks_status=self._properties.flag("stream.non.zero.exit.is.failure", True),
            may_stop_early=self._properties.number(_LEAST_WRITTEN, 1 << 62) < 1 << 62,
            early_cure=f"If that is meant, add -D {_LEAST_WRITTEN}=0.",
            reporter_prefix=self._properties.text("stream.stderr.reporter.prefix", "reporter:"),
        )

    def _is_shipped(self, path: str) -> bool:
        return os.path.normpath(path).split(os.sep)[0] in self._gathered.paths

    def _check_program(self, role: str, program: str) -> None:
        """Only where this machine is the one host is it known what is installed."""
        if self._is_shipped(program):
            return
        if os.sep not in program or os.path.isabs(program):
            places = os.pathsep.join(os.get_exec_path({**os.environ, **self._flags.environment}))
            if any(name in self._given for name in ("hosts", "ray", "listen")) or shutil.which(program, path=places):
                return
        cure = f" Add -files {program}." if os.path.isfile(program) else ""
        raise UsageError(f"The {role}'s program {program} is neither shipped nor installed.{cure}")

    def _options(self) -> dict[str, Any]:
        properties, codec, options = self._properties, None, {}
        if properties.flag("mapreduce.output.fileoutputformat.compress", False):
            name = properties.text("mapreduce.output.fileoutputformat.compress.codec", "DefaultCodec")
            codec = CODECS[_known_class(name, "codec", list(CODECS))]
        if "mapreduce.task.timeout" in properties.values:
            options["task_timeout"] = properties.number("mapreduce.task.timeout", 0) / 1000 or math.inf
        if False in [properties.flag(f"mapreduce.{phase}.speculative", True) for phase in ("map", "reduce")]:
            options["backup_tasks"] = False
        separator = properties.separator("mapreduce.output.textoutputformat.separator", cuts=False)
        output = StreamOutput(separator, codec, keeps_empty_parts=not self._flags.lazy_output)
        return options | self._given | {"reducers": self._reducers, "output_format": output}
