"""Races everyday jobs against DuckDB, Spark and Dask, checks that all answers agree, and writes everyday.md.

At the default --size there are 4 million events, 50 million sales, 5 million edges and 240 MB of prose.
With --growth it runs fastmr alone, in 256 MB, on --size and on ten times that.
"""

import subprocess
import sys
from pathlib import Path
from statistics import median

import duckdb
import everyday_inputs
from measuring import argument_parser, measure, remove, show_size, table, workspace
from race import SLOW_SECONDS, version

ENGINES = Path(__file__).with_name("everyday_engines.py")
PEERS = {"duckdb": "DuckDB", "spark": "PySpark", "dask": "Dask"}
BUDGET = 256_000_000
# Jobs on the same input stand together.
INPUTS = {
    "jsonl-sum": ["events.jsonl"],
    "sessions": ["events.jsonl"],
    "objects": ["events.jsonl"],
    "to-parquet": ["events.jsonl"],
    "gzip-sum": ["events.jsonl.gz"],
    "csv-sum": ["events.csv"],
    "join": ["events.csv", "users.csv"],
    "bigrams": ["prose"],
    "parquet-sum": ["sales.parquet"],
    "pagerank": ["edges.txt"],
}


def answer(job, output):
    """Equal for equal rows, in any order."""
    parts = [str(part) for part in output.glob("part-*") if part.stat().st_size]
    rows, text = f"read_parquet({parts})", f"read_csv({parts}, all_varchar=true, header=true)"
    pairs = f"read_csv({parts}, columns={{k: varchar, v: double}}, delim='\t', quote='', escape='', auto_detect=false)"
    query = {
        "to-parquet": f"sum(hash(visitor, ts::bigint, path, bytes::bigint, ms::double, agent)) from {rows}",
        "join": f"sum(hash(visitor, ts, ms, agent, name, region)) from {text}",
        "pagerank": f"round(sum(k::bigint * v), 2) from {pairs}",
    }.get(job, f"sum(hash(k, v)) from {pairs}")
    return duckdb.execute(f"set enable_progress_bar = false; select count(*), {query}").fetchall()


def run(engine, job, paths, output, args, memory=0):
    remove(output)
    return measure([sys.executable, ENGINES, engine, job, output, args.workers, memory, *paths], watch=bool(memory))


def race(job, paths, output, args):
    engines = ["fastmr", *(peer for peer in PEERS if peer not in args.without and version(peer))]
    seconds, expected = {engine: [] for engine in engines}, None
    for turn in range(args.runs):
        for engine in engines:
            if turn and (
                not seconds[engine] or (engine in ("spark", "dask") and seconds[engine][0] > SLOW_SECONDS / 4)
            ):
                continue
            try:
                seconds[engine].append(run(engine, job, paths, output, args).seconds)
            except subprocess.CalledProcessError:
                if engine == "fastmr":
                    raise
                continue
            found = expected if turn else answer(job, output)
            if found != (expected := expected or found):
                sys.exit(f"{job}: the answers of fastmr and {engine} differ")
    ours = median(seconds["fastmr"])
    peers = (seconds.get(peer) for peer in PEERS)
    cells = (
        f"{median(each):.2f} ({median(each) / ours:.2f})" if each else "" if each is None else "failed"
        for each in peers
    )
    return [job, f"{ours:.2f}", *cells]


def grown(job, paths, output, args):
    """The CPU seconds for each byte, and the peak memory. The answer must be DuckDB's."""
    usage, found = run("fastmr", job, paths, output, args, BUDGET), answer(job, output)
    run("duckdb", job, paths, output, args)
    if answer(job, output) != found:
        sys.exit(f"{job}: the answers of fastmr and DuckDB differ")
    size = sum(file.stat().st_size for path in paths for file in (path.iterdir() if path.is_dir() else [path]))
    return usage.cpu_seconds / size, usage.memory


def each_job(function, folder, scale, args):
    """Yield what `function` says of each job, keeping one input at a time."""
    jobs = [job for job in INPUTS if job in (args.names or INPUTS)]
    for job, following in zip(jobs, [*jobs[1:], None], strict=True):
        paths = [everyday_inputs.make(name, folder, scale, args.text) for name in INPUTS[job]]
        yield function(job, paths, folder / "output", args)
        if following is None or INPUTS[following][0][:9] != INPUTS[job][0][:9]:
            for path in folder.iterdir():
                remove(path)


def main():
    parser = argument_parser(__doc__, INPUTS)
    parser.add_argument("--without", nargs="+", default=[], metavar="ENGINE", help="leave out peers, such as spark")
    parser.add_argument("--growth", action="store_true", help="measure growth instead of racing")
    parser.add_argument("--out", type=Path, default=Path("build"), help="where the results go (default: build)")
    args = parser.parse_args()
    scale, jobs = args.size / 1e9, [job for job in INPUTS if job in (args.names or INPUTS)]
    with workspace(args.folder) as folder:
        if args.growth:
            small, large = (list(each_job(grown, folder, times * scale, args)) for times in (1, 10))
            rows = [
                [job, f"{after[0] / before[0] - 1:+.0%}", show_size(before[1]), show_size(after[1])]
                for job, before, after in zip(jobs, small, large, strict=True)
            ]
            text = table(["Job", "CPU time per byte, at ten times", "Peak memory", "At ten times"], rows)
        else:
            header = ["Job", "fastmr (s)", *(f"{name} (s, and over fastmr)" for name in PEERS.values())]
            text = table(header, list(each_job(race, folder, scale, args)))
    print(text, end="")
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "everyday.md").write_text(text)


if __name__ == "__main__":
    main()
