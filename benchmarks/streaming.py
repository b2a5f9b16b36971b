"""`fastmr stream` beside a shell pipeline, and beside `fastmr sort`.

  awk   A word count of 240 MB with an awk mapper and reducer. It should be twice as fast as
        `mapper | LC_ALL=C sort | reducer`, or more. Each awk that is installed is tried.
  cat   `cat` as mapper and reducer, on 1 GB of records. It should take at most twice as long as `fastmr sort`, in
        memory that does not grow with the input.

`--size` is that of the records; the text has 0.24 of it. `fastmr stream` has four reducers for each worker.
"""

import os
import shlex
import shutil
import statistics
import sys

import inputs
from measuring import FASTMR, argument_parser, measure, remove, show_size, table, workspace
from xxhash import xxh3_64_intdigest

MAPPER = r'{ for (i = 1; i <= NF; i++) print $i "\t1" }'
REDUCER = r"""BEGIN { FS = "\t" } $1 "" != word { if (NR > 1) print word "\t" n; word = $1 ""; n = 0 } { n += $2 }
END { if (NR) print word "\t" n }"""
MEMORY = "256MB"
MEMORY_TARGET = 400e6
"""The buffers' 256 MB, and the processes themselves."""


def lines_of(output):
    """A digest of the lines as a multiset, but for the CR that `sort` keeps and the tab that `stream` adds."""
    total = 0
    for part in sorted(output.glob("part-*")) if output.is_dir() else [output]:
        with part.open("rb") as file:
            total += sum(xxh3_64_intdigest(line.rstrip(b"\r\t\n")) for line in file)
    return total


def race(commands, output, runs):
    """The median seconds and CPU seconds of each command. All must give the same lines."""
    usages, answers = [[] for _ in commands], set()
    for run in range(runs):
        for command, own in zip(commands, usages, strict=True):
            own.append(measure(command))
            answers |= set() if run else {lines_of(output)}
            remove(output)
    if len(answers) != 1:
        sys.exit("Wrong answer: the outputs differ.")
    return [
        [statistics.median(getattr(each, kind) for each in own) for kind in ("seconds", "cpu_seconds")]
        for own in usages
    ]


def row(job, size, peer, theirs, ours, result, met):
    figures = (f"{figure:.2f}" for figure in (*theirs, *ours))
    return [job, show_size(size), peer, *figures, result, "met" if met else "MISSED"]


def stream(source, output, mapper, reducer, reducers, args):
    job = ["-input", source, "-output", output, "-mapper", mapper, "-reducer", reducer, "-numReduceTasks", reducers]
    return [*FASTMR, "stream", *job, "--workers", args.workers, "--no-fsync", "--quiet"]


def word_count(folder, args):
    size, output = args.size * 24 // 100, folder / "output"
    text = inputs.prose(folder / "text", size, args.text)
    for awk in args.awk or [name for name in ("mawk", "gawk") if shutil.which(name)] or ["awk"]:
        mapper, reducer = f"{awk} '{MAPPER}'", f"{awk} '{REDUCER}'"
        files, target = shlex.join(map(str, sorted(text.iterdir()))), shlex.quote(str(output))
        pipeline = ["bash", "-o", "pipefail", "-c", f"{mapper} {files} | sort | {reducer} > {target}"]
        theirs, ours = race(
            [pipeline, stream(text, output, mapper, reducer, 4 * args.workers, args)], output, args.runs
        )
        speed = theirs[0] / ours[0]
        yield row(f"{awk} word count", size, "pipeline", theirs, ours, f"{speed:.2f}x as fast (2 or more)", speed >= 2)
    remove(text)


def cat(folder, args):
    records, output = inputs.records(folder / "records", args.size), folder / "output"
    sort = [*FASTMR, "sort", records, "-o", output, "--workers", args.workers, "--no-fsync", "--quiet"]
    job = stream(records, output, "cat", "cat", 4 * args.workers, args)
    theirs, ours = race([sort, job], output, args.runs)
    ratio, peak = ours[0] / theirs[0], measure([*job, "--memory", MEMORY], watch=True).memory
    result = f"{ratio:.2f}x the time (2 or less); {show_size(peak)} with --memory {MEMORY} ({show_size(MEMORY_TARGET)})"
    yield row("cat", args.size, "fastmr sort", theirs, ours, result, ratio <= 2 and peak <= MEMORY_TARGET)
    remove(output)


def main():
    jobs = {"awk": word_count, "cat": cat}
    parser = argument_parser(__doc__, list(jobs))
    parser.add_argument("--awk", action="append", help="try only this awk")
    args = parser.parse_args()
    os.environ["LC_ALL"] = "C"  # For every program on both sides.
    with workspace(args.folder) as folder:
        rows = [each for name in args.names or jobs for each in jobs[name](folder, args)]
    print(
        table(["Job", "Input", "Peer", "Peer s", "Peer CPU s", "stream s", "stream CPU s", "Result (target)", ""], rows)
    )


if __name__ == "__main__":
    main()
