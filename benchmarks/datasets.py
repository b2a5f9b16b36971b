"""Datasets: a chain against the same Job, the examples against PySpark and Dask, `take`, and a daily run with a cache.

Times are of whole processes, and every answer is compared. The peers run once each. Of the base size, word count and
the JSON Lines sum read all, the daily run twice as much, sessions half, TF-IDF a tenth, k-means a twentieth, and
`take` a hundred times as much, made of hard links.
"""

import os
import statistics
import sys
from itertools import islice
from pathlib import Path

import inputs
import numpy as np
from measuring import argument_parser, measure, remove, show_size, table, workspace

PROGRAMS = Path(__file__).with_name("dataset_programs.py")
FILES = 4
DAYS = 31


def _write(folder, files, lines_of):
    folder.mkdir()
    for number in range(files):
        lines = lines_of(number, np.random.default_rng(number))
        (folder / f"{number:02}.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return folder


def events(folder, size):
    def lines(_, chance):
        for user, page, size_sent in chance.integers([50_000, 1000, 100_000], size=(size // FILES // 125, 3)).tolist():
            yield (
                f'{{"time":"2024-03-01T10:00:00Z","user":"user-{user}","page":"/pages/{page}","status":200,'
                f'"bytes":{size_sent},"agent":"Mozilla/5.0"}}'
            )

    return _write(folder, FILES, lines)


def logs(folder, size, days):
    def lines(day, chance):
        count = size // days // 85
        columns = chance.integers([max(count // 20, 1), 1000], size=(count, 2)).tolist()
        for second, (visitor, page) in zip(np.sort(chance.integers(86400, size=count)).tolist(), columns, strict=True):
            time = f"{day + 1:02}/Mar/2024:{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02} +0000"
            yield f'10.0.{visitor >> 8}.{visitor & 255} - - [{time}] "GET /pages/{page} HTTP/1.1" 200 5120'

    return _write(folder, days, lines)


def documents(folder, size, text):
    prose = inputs.prose(folder.with_suffix(".prose"), 6 * size, text)
    words = (prose / "prose-0.txt").read_text(encoding="utf-8").split()
    remove(prose)
    starts = range(0, len(words), 200)
    return _write(folder, FILES, lambda n, _: (f"d{at}\t{' '.join(words[at : at + 200])}" for at in starts[n::FILES]))


def points(folder, size):
    centres = np.random.default_rng(0).normal(0, 3, (8, 10))

    def lines(_, chance):
        count = max(size // FILES // 75, 8)
        rows = centres[chance.integers(8, size=count)] + chance.normal(size=(count, 10))
        return (" ".join(f"{number:.4f}" for number in row) for row in rows.tolist())

    return _write(folder, FILES, lines)


def size_of(folder):
    return show_size(sum(path.stat().st_size for path in folder.iterdir()))


def once(program, input, args):
    """What it cost, and the lines of its answer."""
    output = input.with_name("output")
    usage = measure([sys.executable, PROGRAMS, program, input, output, args.workers])
    lines = [line for part in sorted(output.glob("part-*")) for line in part.read_bytes().splitlines()]
    remove(output)
    assert lines, f"{program} gave nothing"
    return usage, lines


def medians(programs, input, args):
    """Each program's seconds, CPU seconds and answer. They take turns."""
    rounds = [[once(program, input, args) for program in programs] for _ in range(args.runs)]
    return [
        (
            statistics.median(usage.seconds for usage, _ in runs),
            statistics.median(usage.cpu_seconds for usage, _ in runs),
            runs[0][1],
        )
        for runs in zip(*rounds, strict=True)
    ]


def chains(folder, args):
    rows = []
    for name in "wordcount", "jsonl":
        path = folder / name
        input = events(path, args.size) if name == "jsonl" else inputs.prose(path, args.size, args.text)
        (job, job_cpu, expected), (chain, chain_cpu, answer) = medians([f"{name}_job", f"{name}_chain"], input, args)
        assert sorted(answer) == sorted(expected), f"{name}: the answers differ"
        figures = job, chain, chain / job, chain_cpu / job_cpu
        rows.append([name, size_of(input), *(f"{figure:.2f}" for figure in figures)])
        remove(input)
    return table(["Job", "Input", "Job, s", "Chain, s", "Ratio (at most 1.15)", "Ratio of CPU time"], rows)


def example(name, input, args):
    ((seconds, cpu, expected),) = medians([f"{name}_fastmr"], input, args)
    row = [name, size_of(input), f"{seconds:.2f} ({cpu:.2f})"]
    for peer in "spark", "dask":
        if peer in args.without:
            row += ["", ""]
            continue
        usage, answer = once(f"{name}_{peer}", input, args)
        same = (
            np.allclose(*map(np.loadtxt, (answer, expected)))
            if name == "kmeans"
            else sorted(answer) == sorted(expected)
        )
        assert same, f"{name}: the answer of {peer} differs"
        row += [f"{usage.seconds:.2f} ({usage.cpu_seconds:.2f})", f"{usage.seconds / seconds:.1f}"]
    remove(input)
    return row


def examples(folder, args):
    rows = [
        example("tfidf", documents(folder / "documents", args.size // 10, args.text), args),
        example("sessions", logs(folder / "logs", args.size // 2, FILES), args),
        example("kmeans", points(folder / "points", args.size // 20), args),
    ]
    peers = ["PySpark, s (CPU)", "Ratio (at least 5)", "Dask, s (CPU)", "Ratio (at least 2)"]
    return table(["Example", "Input", "fastmr, s (CPU)", *peers], rows)


def take(folder, args):
    prose, input = inputs.prose(folder / "prose", args.size, args.text), folder / "large"
    input.mkdir()
    (first := input / "00.txt").write_bytes(b"".join(path.read_bytes() for path in sorted(prose.iterdir())))
    for number in range(1, 100):
        os.link(first, input / f"{number:02}.txt")
    ((seconds, cpu, answer),) = medians(["take"], input, args)
    with open(first, encoding="utf-8", newline="\n") as lines:
        assert answer == [str(line.split()).encode() for line in islice(filter(str.strip, lines), 5)]
    row = [size_of(input), f"{seconds:.2f}", f"{cpu:.2f}"]
    remove(prose)
    remove(input)
    return table(["Text", "take(5), s (under 0.5)", "CPU, s"], [row])


def daily(folder, args):
    input = logs(folder / "days", 2 * args.size, DAYS)
    ((full, _, expected),) = medians(["daily_full"], input, args)
    newest, times = max(input.iterdir()), []
    for _ in range(args.runs):
        held = newest.rename(folder / "held")
        once("daily_cached", input, args)  # The cache now has the other days, and has forgotten this one.
        newest.write_bytes(held.read_bytes())
        usage, answer = once("daily_cached", input, args)
        assert answer == expected, "the cache changed the answer"
        times.append(usage.seconds)
    cached = statistics.median(times)
    row = [size_of(input), f"{full:.2f}", f"{cached:.2f}", f"{cached / full:.0%}"]
    return table([f"{DAYS} logs", "Full run, s", "With one new, s", "Share (at most 20%)"], [row])


EXPERIMENTS = {"chains": chains, "examples": examples, "take": take, "daily": daily}


def main():
    parser = argument_parser(__doc__, EXPERIMENTS, size="100MB")
    parser.add_argument("--without", nargs="+", choices=["spark", "dask"], default=[], help="peers to leave out")
    args = parser.parse_args()
    with workspace(args.folder) as folder:
        for name in args.names or EXPERIMENTS:
            print(EXPERIMENTS[name](folder, args), flush=True)


if __name__ == "__main__":
    main()
