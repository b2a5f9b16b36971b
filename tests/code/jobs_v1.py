"""Jobs as a user of version 0.1.0 wrote them. Run as a script, it prints their digests for that version."""

import re

import fastmr
from fastmr import (
    Broadcast,
    Csv,
    CsvOutput,
    Descending,
    Grep,
    Input,
    Items,
    JsonLines,
    JsonLinesOutput,
    Lines,
    Pairs,
    Parquet,
    ParquetOutput,
    RawOutput,
    Records,
    Split,
    Text,
    WholeFiles,
    Words,
    counter,
    hash_key,
)
from fastmr.code import fingerprint_v1
from fastmr.formats.listing import FileInfo
from fastmr.formats.resolve import as_output
from fastmr.spec import MappedInput, Program

STOP = {"a", "the"}
TABLE = Broadcast({"x": [1, 2]})
SEEN = counter("seen")


def words(offset, line):
    SEEN.add(fastmr.context().task)
    return [(Descending(word), TABLE.value) for word in re.split(" ", line) if word not in STOP]


class Numbers(Input):
    def splits(self, size):
        return [Split("numbers", 0, 5, (1, 2))]


JOBS = {
    "text": ([(Text("in.txt"), Words())], "text", {"reducer": sum}),
    "binary": ([(Text("in.txt", binary=True), Lines())], "text.gz", {"total_order": True}),
    "grep": ([(Text("in.txt", encoding="latin-1"), Grep("a+", count=True))], RawOutput(), {}),
    "literal": ([(WholeFiles("in.txt"), Grep("a"))], "pairs", {}),
    "csv": ([(Csv("in.txt"), None)], "csv", {"combiner": max}),
    "csv options": ([(Csv("in.txt", delimiter=";", types={"a": int}), None)], CsvOutput(value=["a"]), {}),
    "jsonl": ([(JsonLines("in.txt"), None)], "jsonl.zst", {"sort_values": True}),
    "parquet": ([(Parquet("in.txt", columns=["a"]), None)], "parquet", {}),
    "pairs": ([(Pairs("in.txt"), None)], ParquetOutput(key=None, value=["a"]), {}),
    "records": ([(Records("in.txt", 4, 2), None)], JsonLinesOutput(values_only=True), {}),
    "items": ([(Items(["a", 2, {"b", "c"}]), None), (Items(range(99)), None)], "text", {}),
    "mapped": ([(Text("in.txt"), Words()), (Csv("in.txt"), Lines()), (Items([3]), None)], "text", {}),
    "script": ([(Numbers(), words)], "text", {"partitioner": lambda key, parts: hash_key(key) % parts}),
}


if __name__ == "__main__":
    for name, (sources, output, roles) in JOBS.items():
        program = Program(
            sources=[MappedInput(*each) for each in sources], output=as_output(output), reducers=3, **roles
        )
        for source in program.sources:
            if hasattr(source.input, "_use"):
                source.input._use([FileInfo("/data/é.txt", 12, 34)])
        found = fingerprint_v1.identity(program, 1 << 20, {})
        print(name, found.code, found.input, found.layout, fingerprint_v1.round_digest(program), sep="|")
