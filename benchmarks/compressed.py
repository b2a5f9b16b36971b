"""One compressed file against the same content in many files. For gzip the target is at most 1.3 times as long."""

import bz2
import gzip
import json
import lzma
import statistics
import sys
from functools import partial
from pathlib import Path

import inputs
import lz4.frame
from measuring import FASTMR, argument_parser, measure, remove, show_size, table, workspace

from fastmr.formats.streams import zstd_module

CODECS = {
    "gz": partial(gzip.compress, compresslevel=6),
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=1),
    "zst": zstd_module().compress,
    "lz4": lz4.frame.compress,
}
JOBS = {
    "wordcount": ["wordcount"],
    "py-wordcount": ["run", f"{Path(__file__).with_name('python_jobs.py')}:wordcount"],
    "grep": ["grep", "-F", "xyz"],
}
FILES = 24
TARGET = 1.3
"""For the jobs that do more than decode. One gzip stream is decoded in order, which is nearly all that grep does."""


def write(text, folder, suffix):
    """The content as one file, and as `FILES` files."""
    content = b"".join(path.read_bytes() for path in sorted(text.iterdir()))
    one, many = folder / f"one.{suffix}", folder / "many"
    one.write_bytes(CODECS[suffix](content))
    many.mkdir()
    start = 0
    for number in range(1, FILES + 1):
        end = content.rfind(b"\n", 0, len(content) * number // FILES) + 1
        (many / f"{number:02}.{suffix}").write_bytes(CODECS[suffix](content[start:end]))
        start = end
    return one, many


def compare(job, sources, args):
    """The median seconds and CPU seconds on each source."""
    output, usages, counts = sources[0].with_name("output"), [[] for _ in sources], set()
    for _ in range(args.runs):
        for source, own in zip(sources, usages, strict=True):
            own.append(
                measure([*FASTMR, *job, source, "-o", output, "--workers", args.workers, "--no-fsync", "--quiet"])
            )
            counters = json.loads((output / "_report.json").read_text())["counters"]
            counts.add((counters["map.input_records"], counters["map.input_bytes"], counters["output.records"]))
            remove(output)
    assert len(counts) == 1, counts
    return [
        [statistics.median(getattr(usage, kind) for usage in own) for own in usages]
        for kind in ("seconds", "cpu_seconds")
    ]


def main():
    parser = argument_parser(__doc__, list(CODECS))
    parser.set_defaults(size="240MB")
    args, rows, missed = parser.parse_args(), [], False
    with workspace(args.folder) as folder:
        text = inputs.prose(folder / "text", args.size, args.text)
        (text / "z.txt").write_text("xyz\n")  # For grep to find.
        for suffix in args.names or CODECS:
            sources = write(text, folder, suffix)
            for name, job in JOBS.items():
                (one, many), cpu = compare(job, sources, args)
                figures = (one, many, one / many, cpu[0] / cpu[1])
                rows.append([suffix, name, show_size(args.size), *(f"{figure:.2f}" for figure in figures)])
                missed |= suffix == "gz" and name != "grep" and one > TARGET * many
            for source in sources:
                remove(source)
    print(table(["Codec", "Job", "Content", "One file s", f"{FILES} files s", "Ratio", "Ratio of CPU time"], rows))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
