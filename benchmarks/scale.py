"""How fastmr's cost grows. Each experiment checks its answers and prints a Markdown table.

start    a word count of three lines
growth   sorting --size and ten times that in 256 MB: CPU time per byte, and peak memory
memory   sorting five times --size in 256 MB: the peak of the process tree against its allowance
keys     sorted, reversed, all-equal and Zipf keys against uniform ones
workers  the Python index job on one worker against --workers
files    the same records in a few files and in one file per 10 kB
tasks    the same sort with the default tasks and with M = 2,000 and R = 1,000, and the ratio of their times
"""

import json
import sys
from pathlib import Path

import answers
import inputs
from measuring import FASTMR, argument_parser, measure, remove, show_size, table, workspace

from fastmr.bench.records import validate

BUDGET = 256_000_000
ALLOWANCE_PER_PROCESS = 50_000_000
SORT_RECORDS = ["sort", "--record-size", 100, "--key-size", 10]
JOBS = Path(__file__).parent / "python_jobs.py"


class Lab:
    """One input and one output at a time, in a folder."""

    def __init__(self, folder, args):
        self.args = args
        self.input, self.output = folder / "input", folder / "output"

    def fresh_input(self):
        remove(self.input)
        remove(self.output)
        return self.input

    def run(self, *arguments, watch=False, runs=None):
        """The run of median time. The last run's output stays."""
        common = [self.input, "-o", self.output, "--quiet", "--no-fsync"]
        command = [*FASTMR, arguments[0], "--workers", self.args.workers, *arguments[1:], *common]
        usages = []
        for _ in range(runs or self.args.runs):
            remove(self.output)
            usages.append(measure(command, watch=watch))
        return sorted(usages, key=lambda usage: usage.seconds)[len(usages) // 2]

    def sort(self, *arguments, **settings):
        """`run` for a sort of records, whose output must be the input in order."""
        usage = self.run(*arguments, **settings)
        before, after = validate(self.input), validate(self.output)
        require((before.records, before.checksum) == (after.records, after.checksum), "records were lost or changed")
        require(after.disorder is None, "the output is not in order")
        return usage


def require(condition, problem):
    if not condition:
        sys.exit(f"Wrong answer: {problem}.")


def start(lab):
    lab.fresh_input().write_text("a b\nb c\nc c\n")
    rows = []
    for name, arguments in {"wordcount": ["wordcount"], "run": ["run", f"{JOBS}:wordcount"]}.items():
        rows.append([f"`fastmr {name}`", f"{lab.run(*arguments, runs=11).seconds:.3f}"])
        lines = sorted(line for part in lab.output.glob("part-*") for line in part.read_text().splitlines())
        require(lines == ["a\t1", "b\t2", "c\t3"], "the counts differ")
    return ["Three lines", "Seconds"], rows


def growth(lab):
    rows, base = [], None
    for size in (lab.args.size, 10 * lab.args.size):
        inputs.records(lab.fresh_input(), size)
        usage = lab.sort("sort", "--memory", BUDGET, watch=True)
        cpu_per_gb = usage.cpu_seconds / size * 1e9
        base = base or cpu_per_gb
        cpu = f"{usage.user_seconds / size * 1e9:.2f} + {usage.kernel_seconds / size * 1e9:.2f}"
        change = f"{cpu_per_gb / base - 1:+.0%}"
        rows.append([show_size(size), f"{usage.seconds:.2f}", cpu, change, show_size(usage.memory)])
    return [f"Sort in {show_size(BUDGET)}", "Seconds", "CPU s per GB, user + kernel", "Change", "Peak memory"], rows


def memory(lab):
    size = 5 * lab.args.size
    inputs.records(lab.fresh_input(), size)
    usage = lab.sort("sort", "--memory", BUDGET, watch=True, runs=1)
    allowed = BUDGET + usage.processes * ALLOWANCE_PER_PROCESS
    row = [show_size(size), f"{usage.seconds:.2f}", usage.processes, show_size(usage.memory), show_size(allowed)]
    return [f"Sort in {show_size(BUDGET)}", "Seconds", "Processes", "Peak memory", "Budget + 50 MB a process"], [row]


def keys(lab):
    seconds = {}
    for order in inputs.KEY_ORDERS:
        inputs.records(lab.fresh_input(), lab.args.size, keys=order)
        seconds[order] = [lab.sort(*SORT_RECORDS).seconds, lab.sort("sort").seconds]
    rows = [
        [order, *(f"{time:.2f} s ({time / base:.2f})" for time, base in zip(times, seconds["uniform"], strict=True))]
        for order, times in seconds.items()
    ]
    return [f"Keys, {show_size(lab.args.size)}", "By 10-byte key (ratio)", "By whole line (ratio)"], rows


def workers(lab):
    size = int(0.24 * lab.args.size)
    inputs.prose(lab.fresh_input(), size, lab.args.text)
    seconds, outputs = {}, set()
    for count in (1, lab.args.workers):
        seconds[count] = lab.run("run", f"{JOBS}:index", "--workers", count).seconds
        outputs.add(answers.in_order(lab.output))
    require(len(outputs) == 1, "the output depends on the number of workers")
    rows = [[count, f"{time:.2f}", f"{seconds[1] / time:.2f}"] for count, time in seconds.items()]
    return [f"Workers, index of {show_size(size)}", "Seconds", "Speed-up"], rows


def files(lab):
    rows = []
    for file_size in (inputs.FILE_SIZE, 10_000):
        inputs.records(lab.fresh_input(), lab.args.size, file_size)
        usage = lab.sort("sort", watch=True)
        rows.append([f"{len(list(lab.input.iterdir())):,}", *_costs(usage)])
    return [f"Files, sort of {show_size(lab.args.size)}", *COSTS], rows


def tasks(lab):
    inputs.records(lab.fresh_input(), lab.args.size)
    rows, base = [], None
    for flags in ([], ["--split-size", lab.args.size // 2000, "--reducers", 1000]):
        usage = lab.sort("sort", *flags, watch=True)
        phases = json.loads((lab.output / "_report.json").read_text())["phases"]
        base = base or usage
        ratios = f"{usage.seconds / base.seconds:.2f}", f"{usage.cpu_seconds / base.cpu_seconds:.2f}"
        rows.append([f"M = {phases['map']['total']:,}, R = {phases['reduce']['total']:,}", *_costs(usage), *ratios])
    return [f"Tasks, sort of {show_size(lab.args.size)}", *COSTS, "Time / default's", "CPU time / default's"], rows


COSTS = ["Seconds", "Most open files in a process", "Peak memory"]


def _costs(usage):
    return [f"{usage.seconds:.2f}", usage.open_files, show_size(usage.memory)]


def main():
    experiments = {function.__name__: function for function in (start, growth, memory, keys, workers, files, tasks)}
    args = argument_parser(__doc__, experiments).parse_args()
    with workspace(args.folder) as folder:
        for name in args.names or experiments:
            print(table(*experiments[name](Lab(folder, args))), flush=True)


if __name__ == "__main__":
    main()
