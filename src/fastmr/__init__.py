"""MapReduce for Python. The names in `__all__`, and `fastmr.jobs`, are the whole public interface.

Each name is imported on first use, so that a worker or a small job pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from fastmr._native.keys import Descending
    from fastmr._native.minhash import MinHash
    from fastmr._native.partition import hash_key
    from fastmr.checking import check
    from fastmr.code.broadcast import Broadcast
    from fastmr.dataset.dataset import Dataset
    from fastmr.dataset.session import Session, read
    from fastmr.errors import Error, InputError, JobError, UsageError
    from fastmr.formats.base import Input, Output, Split
    from fastmr.formats.csv.input import Csv
    from fastmr.formats.csv.output import CsvOutput
    from fastmr.formats.items import Items
    from fastmr.formats.jsonl import JsonLines, JsonLinesOutput
    from fastmr.formats.pairs import Pairs
    from fastmr.formats.parquet.input import Parquet
    from fastmr.formats.parquet.output import ParquetOutput
    from fastmr.formats.raw import RawOutput
    from fastmr.formats.records import Records
    from fastmr.formats.text import Text
    from fastmr.formats.verbatim import verbatim
    from fastmr.formats.warc import Warc
    from fastmr.formats.wholefiles import WholeFiles
    from fastmr.job import Job, Mapped
    from fastmr.mappers import Grep, Lines, Words
    from fastmr.pipeline import Pipeline
    from fastmr.result import Result
    from fastmr.streaming.command import Command
    from fastmr.task.context import context, counter

_HOMES = {
    "Broadcast": "code.broadcast",
    "Command": "streaming.command",
    "Csv": "formats.csv.input",
    "CsvOutput": "formats.csv.output",
    "Dataset": "dataset.dataset",
    "Descending": "_native.keys",
    "Error": "errors",
    "Grep": "mappers",
    "Input": "formats.base",
    "InputError": "errors",
    "Items": "formats.items",
    "Job": "job",
    "JobError": "errors",
    "JsonLines": "formats.jsonl",
    "JsonLinesOutput": "formats.jsonl",
    "Lines": "mappers",
    "Mapped": "job",
    "MinHash": "_native.minhash",
    "Output": "formats.base",
    "Pairs": "formats.pairs",
    "Parquet": "formats.parquet.input",
    "ParquetOutput": "formats.parquet.output",
    "Pipeline": "pipeline",
    "RawOutput": "formats.raw",
    "Records": "formats.records",
    "Result": "result",
    "Session": "dataset.session",
    "Split": "formats.base",
    "Text": "formats.text",
    "UsageError": "errors",
    "Warc": "formats.warc",
    "WholeFiles": "formats.wholefiles",
    "Words": "mappers",
    "check": "checking",
    "context": "task.context",
    "counter": "task.context",
    "hash_key": "_native.partition",
    "read": "dataset.session",
    "verbatim": "formats.verbatim",
}

__all__ = [
    "Broadcast",
    "Command",
    "Csv",
    "CsvOutput",
    "Dataset",
    "Descending",
    "Error",
    "Grep",
    "Input",
    "InputError",
    "Items",
    "Job",
    "JobError",
    "JsonLines",
    "JsonLinesOutput",
    "Lines",
    "Mapped",
    "MinHash",
    "Output",
    "Pairs",
    "Parquet",
    "ParquetOutput",
    "Pipeline",
    "RawOutput",
    "Records",
    "Result",
    "Session",
    "Split",
    "Text",
    "UsageError",
    "Warc",
    "WholeFiles",
    "Words",
    "check",
    "context",
    "counter",
    "hash_key",
    "read",
    "verbatim",
]


def __getattr__(name: str) -> Any:
    if name == "jobs":
        return import_module("fastmr.jobs")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastmr' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"fastmr.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
