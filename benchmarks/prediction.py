"""How near `fastmr check` comes to the time of the real run, when its sample is a tenth of the input."""

import json
import statistics
import subprocess
from pathlib import Path

import inputs
from measuring import FASTMR, argument_parser, measure, remove, show_size, table, workspace

JOBS = Path(__file__).with_name("python_jobs.py")
NAMES = ["wordcount", "index"]


def compare(name, text, size, args):
    job = [f"{JOBS}:{name}", text, "--workers", str(args.workers), "--no-fsync"]
    output, predicted, real = text.with_name("output"), [], []
    for _ in range(args.runs):
        check = subprocess.run([*FASTMR, "check", *job, "--json", "--sample", str(size // 10)], capture_output=True)
        conditions = json.loads(check.stdout)["conditions"]
        assert conditions["c1"]["holds"]
        predicted.append(conditions["c3"]["prediction"]["seconds"])
        real.append(measure([*FASTMR, "run", *job, "-o", output, "--quiet"]).seconds)
        assert (
            json.loads((output / "_report.json").read_text())["counters"]["output.records"] >= conditions["c1"]["keys"]
        )
        remove(output)
    truth = statistics.median(real)
    errors = sorted(seconds / truth - 1 for seconds in predicted)
    spread = f"{errors[0]:+.0%} to {errors[-1]:+.0%}"
    return [name, show_size(size), f"{statistics.median(predicted):.2f}", f"{truth:.2f}", spread]


def main():
    parser = argument_parser(__doc__, NAMES)
    parser.set_defaults(size="240MB")
    args = parser.parse_args()
    with workspace(args.folder) as folder:
        text = inputs.prose(folder / "text", args.size, args.text)
        rows = [compare(name, text, args.size, args) for name in args.names or NAMES]
    print(table(["Job", "Input", "Predicted s", "Real s", "Error of each prediction"], rows))


if __name__ == "__main__":
    main()
