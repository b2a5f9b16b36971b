"""`fastmr bench` and its own subcommands."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import msgspec

from fastmr import __version__
from fastmr._native.gensort import RECORD_SIZE
from fastmr.bench import records, tables
from fastmr.bench.paper import run_experiments
from fastmr.bench.trials import PLACE_OPTIONS, Bench, Trial, check_room, prepared
from fastmr.cli.parser import Parser
from fastmr.errors import UsageError
from fastmr.formats.stores import is_url
from fastmr.sizes import parse_size
from fastmr.status import wording

TIMED_OPTIONS = (*PLACE_OPTIONS, "reducers", "split_size", "shuffle_compression", "fsync", "status")
JSON_VERSION = 1
MOST_RECORDS = 10**12


def bench(parser: Parser) -> int | None:
    if parser.argv and parser.argv[0] in SUBCOMMANDS:
        name, *rest = parser.argv
        command, summary = SUBCOMMANDS[name]
        return command(Parser(f"bench {name}", summary, rest))
    parser.epilog = f"See also {', '.join(f'`fastmr bench {name} --help`' for name in SUBCOMMANDS)}."
    parser.add_argument("only", nargs="?", metavar="grep|sort", help="run just one of the two")
    args, options = _parse_timed(parser)
    if args.only not in (None, "grep", "sort"):
        parser.error(f"expected one of grep, sort, {', '.join(SUBCOMMANDS)} as the first word, not {args.only!r}")
    with _recorded(args, options, shuffles=0 if args.only == "grep" else 1) as (data, results):
        for name, experiment in [("grep", data.grep), ("sort", data.sort)]:
            if args.only in (None, name):
                results[name] = experiment()
                print(f"\n{tables.phases(results[name], data.size)}", flush=True)
    return None


def _paper(parser: Parser) -> None:
    parser.epilog = "Without --hosts or --ray, --workers (default 8) one-slot hosts are started on this machine."
    parser.add_argument("--figures", default=".", metavar="DIR", help="where to put figure-2.png and figure-3.png")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="report the median of N runs (default: 1)")
    args, options = _parse_timed(parser)
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if find_spec("matplotlib") is None:
        raise UsageError("The figures need matplotlib. Install it with `pip install matplotlib`.")
    os.makedirs(args.figures, exist_ok=True)

    def announce(trial: Trial) -> None:
        if getattr(args, "progress", True):
            print(f"{trial.name}: {wording.duration(trial.seconds)}, valid", file=sys.stderr)

    with _recorded(args, options, shuffles=2) as (data, results):
        found = run_experiments(data, args.runs, announce)
        results.update(msgspec.structs.asdict(found))
    print(f"\n{tables.beside_the_paper(found, data.size)}", flush=True)
    from fastmr.bench.figures import draw

    print(f"Figures: {', '.join(draw(found, args.figures))}")


def _parse_timed(parser: Parser) -> tuple[Namespace, dict[str, Any]]:
    parser.add_argument("--size", default="1GB", help="of the input, in powers of 1,000 (default: 1GB)")
    parser.add_argument("--folder", metavar="DIR", help="for the temporary input and output (default: the scratch)")
    parser.add_argument("--json", metavar="FILE", help="also write the results to this file")
    parser.add_run_flags(only=TIMED_OPTIONS)
    args = parser.parse()
    if args.json and (os.path.isdir(args.json) or not os.access(os.path.dirname(args.json) or ".", os.W_OK)):
        parser.error(f"--json: {args.json} cannot be written")
    # Jobs show their progress only at a terminal. In a log, their summaries would bury the results.
    return args, {"progress": sys.stderr.isatty(), **parser.options(args)}


@contextmanager
def _recorded(args: Namespace, options: dict[str, Any], shuffles: int) -> Iterator[tuple[Bench, dict[str, Any]]]:
    """The generated input, and a dict whose content goes to the `--json` file."""
    with prepared(parse_size(args.size, "--size", base=1000), args.folder, options, shuffles) as data:
        checksum = f"{data.survey.checksum:x}"
        print(
            f"input: {wording.count(data.records, 'record')}, {wording.size(data.size)}, checksum {checksum}",
            flush=True,
        )
        results = {"format": "fastmr-bench", "version": JSON_VERSION, "fastmr": __version__}
        results |= {"records": data.records, "size": data.size, "checksum": checksum}
        yield data, results
    if args.json:
        with open(args.json, "wb") as file:
            file.write(msgspec.json.encode(results) + b"\n")


def _gen(parser: Parser) -> None:
    parser.add_argument("--records", type=int, required=True, metavar="N", help="how many, of 100 bytes each")
    parser.add_argument("--binary", action="store_true", help="binary records instead of lines of ASCII")
    parser.add_output()
    parser.add_run_flags(only=(*PLACE_OPTIONS, "split_size", "overwrite", "fsync"))
    args = parser.parse()
    if not 0 <= args.records <= MOST_RECORDS:
        parser.error(f"--records must be from 0 to {MOST_RECORDS:,}")
    if not is_url(args.output):
        parent = os.path.dirname(os.path.abspath(args.output))
        check_room([(parent, args.records * RECORD_SIZE)], "Ask for fewer --records, or choose another disk.")
    records.generate(args.records, args.output, args.binary, **parser.options(args))


def _validate(parser: Parser) -> int:
    parser.epilog = "Exit status: 0 if the records are in order, 1 if they are not, 2 on an error."
    parser.add_argument(
        "inputs", nargs="+", metavar="DIR", help="folder, file or glob; files are taken in order of path"
    )
    parser.add_run_flags(only=(*PLACE_OPTIONS, "split_size"))
    args = parser.parse()
    survey = records.validate(args.inputs, **parser.options(args))
    print(f"records: {survey.records}\nchecksum: {survey.checksum:x}")
    if survey.disorder is not None:
        print(f"order: not sorted, first at record {survey.disorder}")
        return 1
    print(f"duplicate keys: {survey.duplicate_keys}\norder: sorted")
    return 0


SUBCOMMANDS: dict[str, tuple[Callable[[Parser], int | None], str]] = {
    "paper": (_paper, "Repeat the paper's experiments, with stragglers and killed workers, and draw its figures."),
    "gen": (_gen, "Write the sort benchmark's records, as its gensort does."),
    "validate": (_validate, "Count 100-byte records, sum their checksums and check their order across files."),
}
