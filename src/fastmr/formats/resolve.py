"""From what users pass as input and output format to format objects, and from splits to tasks."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from importlib import import_module
from typing import Any

from fastmr.errors import UsageError
from fastmr.formats.base import Input, Output, Split
from fastmr.formats.files import FileInput
from fastmr.formats.text import Text

_OUTPUTS = {
    "text": "fastmr.formats.text:TextOutput",
    "jsonl": "fastmr.formats.jsonl:JsonLinesOutput",
    "csv": "fastmr.formats.csv.output:CsvOutput",
    "parquet": "fastmr.formats.parquet.output:ParquetOutput",
    "pairs": "fastmr.formats.pairs:PairsOutput",
}
_MOST_SPLITS = 1000
"""In one task. Opening a file takes time however small it is."""


def as_inputs(input: Any) -> list[Input]:
    """The inputs for a path, folder, glob, format object or earlier result, or a list of those.

    Plain paths become one `Text`, where the first of them stood. File inputs are copies, so each run lists afresh.
    """
    several = isinstance(input, Iterable) and not isinstance(input, str | bytes | dict | Input)
    given = list(input) if several else [input]
    if not given:
        raise UsageError("The list of inputs is empty. Name at least one file, folder or glob.")
    paths = [item for item in given if _is_path(item)]
    inputs: list[Input] = []
    for item in given:
        if not _is_path(item):
            inputs.append(_as_input(item))
        elif paths:
            inputs.append(Text(paths))
            paths = []
    return inputs


def _is_path(item: Any) -> bool:
    return isinstance(item, str | bytes | os.PathLike)


def _as_input(item: Any) -> Input:
    if hasattr(item, "files") and hasattr(item, "_input"):
        return item._input()  # type: ignore[no-any-return]
    if isinstance(item, FileInput):
        return copy(item)
    if isinstance(item, Input):
        return item
    raise UsageError(
        f"An input cannot be of type {type(item).__name__}. Pass a path, a format such as fastmr.Csv(path), "
        "an instance of your own fastmr.Input, or fastmr.Items(objects)."
    )


def as_output(output_format: Any) -> Output:
    """The output for a format object, or a name with an optional compression, such as `jsonl.gz`."""
    if isinstance(output_format, Output):
        return output_format
    name, _, compression = str(output_format).lower().partition(".")
    if name not in _OUTPUTS:
        raise UsageError(
            f"{output_format!r} is not an output format. Use one of {', '.join(_OUTPUTS)}, with a suffix to compress "
            "(jsonl.gz), or an instance of fastmr.Output."
        )
    module, class_name = _OUTPUTS[name].split(":")
    kind = getattr(import_module(module), class_name)
    return kind(compression=compression) if compression else kind()  # type: ignore[no-any-return]


def input_for(output_format: Any, files: Sequence[str], filesystem: Any = None) -> Input:
    """The input that reads back the parts which `output_format` wrote."""
    return as_output(output_format)._reader(files, filesystem) or Text(files, filesystem=filesystem)


def pack_splits(splits: Iterable[tuple[int, Split]], split_size: int) -> list[list[tuple[int, Split]]]:
    """Group (source, split) into tasks of up to `split_size` bytes, keeping their order."""
    tasks: list[list[tuple[int, Split]]] = []
    room = 0
    for source, split in splits:
        if not isinstance(split, Split):
            raise UsageError(f"An input's `splits` must give fastmr.Split objects, not {type(split).__name__}.")
        alone = not split.path or not split.size or getattr(split, "own_task", False)
        if alone or split.size > room or len(tasks[-1]) == _MOST_SPLITS:
            tasks.append([])
            room = 0 if alone else split_size
        tasks[-1].append((source, split))
        room -= split.size
    return tasks
