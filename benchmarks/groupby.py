"""Sum by key over JSON Lines and over Parquet, in fastmr and in its peers, and check every answer.

jsonl: plain Python functions over --size of events, with 100,000 users as keys.
parquet: a batch_mapper over one row for every 10 bytes of --size (1GB: 100 million), with a million keys.
Times are of whole processes with a warm page cache, and no engine syncs its output.
The peers: pip install --group peers (Spark also needs Java).
"""

import sys
from pathlib import Path
from statistics import median

import answers
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import argument_parser, measure, remove, show_size, table, workspace

ENGINES = Path(__file__).parent / "groupby_engines.py"
MEMORY_MB = 8000
SLOW_SECONDS = 20
"""An engine that needs this long is timed once."""
RACES = {
    "jsonl": {
        "jsonl_fastmr": "fastmr",
        "jsonl_spark": "PySpark RDD",
        "jsonl_dask": "Dask bag",
        "jsonl_dask_msgspec": "Dask bag, parsing with msgspec",
    },
    "parquet": {"parquet_fastmr": "fastmr", "parquet_duckdb": "DuckDB"},
}


def make_events(path, size):
    """Write the file. Returns its description, and the totals by key."""
    chance, totals = np.random.default_rng(1), {}
    with path.open("wb") as file:
        while file.tell() < size:
            events = [
                {
                    "time": f"2024-05-{page % 28 + 1:02}T{page % 24:02}:{user % 60:02}:{sent % 60:02}Z",
                    "user": f"user{user}",
                    "url": f"https://example.com/articles/{page}?from=feed",
                    "status": 404 if page % 50 == 0 else 200,
                    "bytes": sent,
                    "seconds": sent / 8000,
                    "tags": ["news", "mobile", "returning"][: page % 4],
                }
                for user, page, sent in chance.integers(100_000, size=(10_000, 3)).tolist()
            ]
            for event in events:
                totals[event["user"]] = totals.get(event["user"], 0) + event["bytes"]
            file.write(msgspec.json.Encoder().encode_lines(events))
    return f"{show_size(size)} of JSON Lines", totals


def make_table(path, size):
    """Write the file. Returns its description, and the totals by key."""
    chance, rows, key_count = np.random.default_rng(1), size // 10, 1_000_000
    sums = np.zeros(key_count, np.int64)
    names = chance.choice(1 << 40, key_count, replace=False)  # Sparse, so that no engine can index an array by key.
    with pq.ParquetWriter(path, pa.schema({"key": pa.int64(), "value": pa.int64()})) as writer:
        for start in range(0, rows, 1_000_000):
            count = min(1_000_000, rows - start)
            keys, values = chance.integers(key_count, size=count), chance.integers(1, 1000, size=count)
            np.add.at(sums, keys, values)
            writer.write_table(pa.table({"key": names[keys], "value": values}))
    return f"{rows:,} Parquet rows", dict(zip(names[sums > 0].tolist(), sums[sums > 0].tolist(), strict=True))


def race(name, folder, args):
    source, output = folder / f"input.{name}", folder / "output"
    title, totals = {"jsonl": make_events, "parquet": make_table}[name](source, args.size)
    output.write_text("".join(f"{key}\t{total}\n" for key, total in totals.items()))
    expected = answers.in_any_order(output)
    seconds = {recipe: [] for recipe in RACES[name] if not any(engine in recipe for engine in args.without)}
    for run in range(args.runs):
        for recipe, times in seconds.items():
            if run and times[0] > SLOW_SECONDS:
                continue
            remove(output)
            times.append(measure([sys.executable, ENGINES, recipe, source, output, args.workers, MEMORY_MB]).seconds)
            if answers.in_any_order(output) != expected:
                sys.exit(f"{recipe} gave a wrong answer")
    remove(source)
    remove(output)
    ours = median(seconds[f"{name}_fastmr"])
    return [
        [title, RACES[name][recipe], f"{median(times):.2f}", f"{median(times) / ours:.2f}"]
        for recipe, times in seconds.items()
    ]


def main():
    parser = argument_parser(__doc__, RACES)
    parser.add_argument("--without", nargs="+", default=[], metavar="ENGINE", help="leave out peers, such as spark")
    args = parser.parse_args()
    with workspace(args.folder) as folder:
        rows = [row for name in args.names or RACES for row in race(name, folder, args)]
    print(table(["Sum by key", "Engine", "Seconds", "Times fastmr's"], rows), end="")


if __name__ == "__main__":
    main()
