"""Race fastmr against every installed peer, check that all answers agree, and write race.md and race.png.

Times are of whole processes with a warm page cache. No peer syncs its output, so the ratio uses fastmr without
fsync. Records take --size, or ten times that in the races named -10x; prose takes 24% of it.
The peers: pip install --group peers (Spark also needs Java), GNU sort and grep, and ripgrep.
"""

import os
import platform
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import median

import answers
import inputs
import psutil
from measuring import FASTMR, argument_parser, measure, remove, show_size, table, workspace
from peers import PATTERN, command_for

HERE = Path(__file__).parent
PLAIN, SYNCED = "fastmr", "fastmr, fsync"
AMPLE_MB = 8000
# An engine that needs this long is timed once.
SLOW_SECONDS = 20


@dataclass
class Race:
    data: str
    scale: float
    arguments: list[str]
    peers: list[str]
    floors: list[str]
    memory_mb: int | None = None


SORTERS = ["sort_gnu", "sort_duckdb", "sort_polars", "sort_spark"]
SEARCHERS = ["grep_ripgrep", "grep_gnu"]
COPIES = ["copy_floor", "synced_copy_floor"]
GREP = ["grep", "-F", PATTERN]
# Races on the same data stand together, since only one input is kept at a time.
RACES = {
    "sort": Race("records", 1, ["sort"], SORTERS, COPIES),
    "sort-spill": Race("records", 1, ["sort"], SORTERS[:2], COPIES, memory_mb=256),
    "sort-spill-10x": Race("records", 10, ["sort"], SORTERS[:2], COPIES, memory_mb=256),
    "grep-10x": Race("records", 10, GREP, SEARCHERS, ["read_floor"]),
    "grep-one-file-10x": Race("one file", 10, GREP, SEARCHERS, []),
    "sort-text": Race("prose", 0.24, ["sort"], SORTERS[:3], COPIES),
    "wordcount": Race("prose", 0.24, ["wordcount"], ["wordcount_duckdb", "wordcount_polars"], ["read_floor"]),
    "py-wordcount": Race(
        "prose",
        0.24,
        ["run", f"{HERE}/python_jobs.py:wordcount"],
        ["wordcount_pool", "wordcount_spark", "wordcount_dask"],
        ["wordcount_floor"],
    ),
    "py-index": Race(
        "prose", 0.24, ["run", f"{HERE}/python_jobs.py:index"], ["index_pool", "index_spark"], ["index_floor"]
    ),
}
# recipe, or the engine at the end of its name -> label
LABELS = {
    "sort_gnu": "GNU sort",
    "grep_gnu": "GNU grep",
    "ripgrep": "ripgrep",
    "duckdb": "DuckDB",
    "polars": "Polars",
    "sort_spark": "Spark SQL",
    "spark": "PySpark RDD",
    "dask": "Dask bag",
    "pool": "multiprocessing",
    "read_floor": "reading",
    "copy_floor": "copying",
    "synced_copy_floor": "copying, fsync",
    "floor": "mapper alone",
}


@dataclass
class Standing:
    """One race's median seconds, by label."""

    title: str
    ours: dict[str, float] = field(default_factory=dict)
    peers: dict[str, float] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)


def engine(recipe):
    return recipe.rpartition("_")[2]


def label(recipe):
    return LABELS.get(recipe) or LABELS[engine(recipe)]


def version(recipe):
    """The version of the recipe's engine, or None if it is not installed."""
    program = {"sort_gnu": "sort", "grep_gnu": "grep", "grep_ripgrep": "rg"}.get(recipe)
    if program:
        banner = shutil.which(program) and subprocess.check_output([program, "--version"], text=True)
        return banner and next(word for word in banner.split() if word[0].isdigit())
    if engine(recipe) == "pool":
        return platform.python_version()
    if engine(recipe) == "spark" and not shutil.which("java"):
        return None
    try:
        return metadata.version(engine(recipe).replace("spark", "pyspark"))
    except metadata.PackageNotFoundError:
        return None


def make_input(race, folder, args):
    size = int(race.scale * args.size)
    if race.data == "prose":
        inputs.prose(folder, size, args.text)
    else:
        inputs.records(folder, size, size if race.data == "one file" else min(size // 4, inputs.FILE_SIZE))


def run_race(name, race, source, output, args):
    ours = [*FASTMR, *race.arguments, source, "-o", output, "--workers", args.workers, "--quiet"]
    if race.memory_mb:
        ours += ["--memory", f"{race.memory_mb}MB"]
    commands = {PLAIN: [*ours, "--no-fsync"], SYNCED: ours}
    peers = [recipe for recipe in race.peers if engine(recipe) not in args.without and version(recipe)]
    for recipe in peers + race.floors:
        commands[recipe] = command_for(recipe, source, output, args.workers, race.memory_mb or AMPLE_MB)

    fingerprint = answers.in_order if race.arguments == ["sort"] else answers.in_any_order
    seconds, expected, failed = defaultdict(list), None, []
    for run in range(args.runs):
        for entrant, command in commands.items():
            if entrant in failed or (run and seconds[entrant][0] > SLOW_SECONDS):
                continue
            try:
                seconds[entrant].append(measure(command).seconds)
            except subprocess.CalledProcessError:
                if entrant not in peers:
                    raise
                failed.append(entrant)
                peers.remove(entrant)
                remove(output)
                continue
            print(f"{name}: {entrant} {seconds[entrant][-1]:.2f} s", file=sys.stderr)
            if run == 0 and entrant not in race.floors:
                answer = fingerprint(output)
                expected = answer if expected is None else expected
                if answer != expected:
                    sys.exit(f"{name}: the answers of {PLAIN} and {entrant} differ")
            remove(output)

    limit = f" in {race.memory_mb} MB" if race.memory_mb else ""
    return Standing(
        f"{name.removesuffix('-10x')}, {show_size(race.scale * args.size)}{limit}",
        {entrant: median(seconds[entrant]) for entrant in (PLAIN, SYNCED)},
        {label(recipe): median(seconds[recipe]) for recipe in sorted(peers, key=lambda peer: median(seconds[peer]))},
        {label(recipe): median(seconds[recipe]) for recipe in race.floors},
        [label(recipe) for recipe in failed],
    )


def write_up(standings, races, args):
    def listed(times):
        return "; ".join(f"{name} {seconds:.2f}" for name, seconds in times.items())

    rows = [
        [
            standing.title,
            *(f"{seconds:.2f}" for seconds in standing.ours.values()),
            f"{min(standing.peers.values()) / standing.ours[PLAIN]:.2f}" if standing.peers else "",
            listed(standing.peers) + "".join(f"; {name} failed" for name in standing.failed),
            listed(standing.floors),
        ]
        for standing in standings
    ]
    versions = {
        label(recipe): version(recipe) for race in races for recipe in race.peers if engine(recipe) not in args.without
    }
    return (
        table(["Race", "fastmr (s)", "With fsync (s)", "Fastest peer / fastmr", "Peers (s)", "Floor (s)"], rows)
        + f"\nRuns per median: {args.runs}, or 1 above {SLOW_SECONDS} s. On {args.workers} of {os.cpu_count()} cores, "
        + f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.machine()}, "
        + f"Python {platform.python_version()}. "
        + ", ".join(f"{name} {number or 'not installed'}" for name, number in versions.items())
        + ".\n"
    )


def draw(standings, path):
    from matplotlib.figure import Figure

    columns = min(3, len(standings))
    rows = -(-len(standings) // columns)
    figure = Figure(figsize=(4.4 * columns, 2.5 * rows + 0.3), layout="constrained")
    figure.supxlabel("Seconds, whole process; shorter is better. Hatched bars are floors.", fontsize=10)
    for number, standing in enumerate(standings, 1):
        axes = figure.add_subplot(rows, columns, number)
        for times, style in [
            (standing.ours, {"color": "#1f6fb4"}),
            (standing.peers, {"color": "#9aa3ab"}),
            (standing.floors, {"color": "white", "edgecolor": "#9aa3ab", "hatch": "///"}),
        ]:
            axes.bar_label(axes.barh(list(times), list(times.values()), **style), fmt="%.2f", padding=3, fontsize=9)
        axes.set_title(standing.title, loc="left", fontsize=11, fontweight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main():
    parser = argument_parser(__doc__, RACES)
    parser.add_argument("--without", nargs="+", default=[], metavar="ENGINE", help="leave out peers, such as spark")
    parser.add_argument("--out", type=Path, default=Path("build"), help="where the results go (default: build)")
    args = parser.parse_args()
    races = {name: race for name, race in RACES.items() if name in (args.names or RACES)}
    standings, held = [], None
    with workspace(args.folder) as folder:
        for name, race in races.items():
            if held != (race.data, race.scale):
                held = (race.data, race.scale)
                remove(folder / "input")
                make_input(race, folder / "input", args)
            standings.append(run_race(name, race, folder / "input", folder / "output", args))
    text = write_up(standings, races.values(), args)
    print(text, end="")
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "race.md").write_text(text)
    draw(standings, args.out / "race.png")


if __name__ == "__main__":
    main()
