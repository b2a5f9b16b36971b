"""A job's properties, under their present names. It notes which were asked for, so that the rest can be named."""

import os
import re
from collections.abc import Iterable, Mapping

from fastmr.errors import UsageError

_PRESENT_NAMES = {
    "key.value.separator.in.input.line": "mapreduce.input.keyvaluelinerecordreader.key.value.separator",
    "map.input.file": "mapreduce.map.input.file",
    "map.input.length": "mapreduce.map.input.length",
    "map.input.start": "mapreduce.map.input.start",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.job.id": "mapreduce.job.id",
    "mapred.job.name": "mapreduce.job.name",
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.map.tasks.speculative.execution": "mapreduce.map.speculative",
    "mapred.max.split.size": "mapreduce.input.fileinputformat.split.maxsize",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.output.dir": "mapreduce.output.fileoutputformat.outputdir",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.reduce.tasks.speculative.execution": "mapreduce.reduce.speculative",
    "mapred.task.id": "mapreduce.task.attempt.id",
    "mapred.task.is.map": "mapreduce.task.ismap",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.task.timeout": "mapreduce.task.timeout",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.tip.id": "mapreduce.task.id",
}
_HADOOPS = re.compile(r"(mapred|mapreduce|stream|yarn|dfs|io|fs|hadoop|ipc|tez|aggregate)\.|num\.key\.fields\.")
_UNSUPPORTED = re.compile(
    r"(mapred|mapreduce|stream)\..*(\.class|\.streamprocessor)"
    r"|mapred(uce\.job)?\.cache\.(files|archives)|tmp(files|archives|jars)"
)
"""Unlike tuning, these would change the result."""


def with_older_names(properties: Mapping[str, str]) -> dict[str, str]:
    return {older: properties[name] for older, name in _PRESENT_NAMES.items() if name in properties} | dict(properties)


def assignment(text: str, flag: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name.strip() or not equals:
        raise UsageError(f"{flag} takes NAME=VALUE, not {text!r}.")
    return name.strip(), value


def from_xml(path: str) -> list[tuple[str, str]]:
    """The properties in one of Hadoop's configuration files."""
    from xml.etree import ElementTree

    try:
        found = ElementTree.parse(path).iter("property")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UsageError(f"{path} is not a configuration file: {error}.") from None
    pairs = ((each.findtext("name", "").strip(), each.findtext("value")) for each in found)
    return [(name, value) for name, value in pairs if name and value]


class Properties:
    """Of two values for one property, the later holds."""

    def __init__(self, given: Iterable[tuple[str, str]]) -> None:
        self.values: dict[str, str] = {}
        self._unasked: dict[str, str] = {}
        """Present name -> the name as it was given."""
        for spelled, value in given:
            name = _PRESENT_NAMES.get(spelled, spelled)
            self.values[name], self._unasked[name] = value, spelled

    def text(self, name: str, default: str = "") -> str:
        self._unasked.pop(name, None)
        return self.values.get(name, default)

    def number(self, name: str, default: int, least: int = 0) -> int:
        text = self.text(name, str(default)).strip()
        if not re.fullmatch("[0-9]{1,19}", text) or int(text) < least:
            raise UsageError(f"{name} must be a whole number of {least} or more, not {text!r}.")
        return min(int(text), 1 << 62)

    def flag(self, name: str, default: bool) -> bool:
        text = self.text(name, str(default)).strip().lower()
        if text not in ("true", "false"):
            raise UsageError(f"{name} must be true or false, not {text!r}.")
        return text == "true"

    def separator(self, name: str, *, cuts: bool) -> bytes:
        if not (text := self.text(name, "\t")) and cuts:
            raise UsageError(f"{name} is empty, so there is nothing to cut at.")
        return os.fsencode(text)

    def unused(self) -> list[str]:
        """Hadoop's own properties that nothing has asked for. Raises if one of them cannot be ignored."""
        for name, spelled in self._unasked.items():
            if _UNSUPPORTED.fullmatch(name) or name == "stream.addenvironment":
                raise UsageError(f"fastmr stream cannot do -D {spelled}={self.values[name]}.")
        return [spelled for name, spelled in self._unasked.items() if _HADOOPS.match(name)]
