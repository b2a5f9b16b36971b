"""`fastmr sort`, `grep` and `wordcount`: ordinary jobs made of public parts. They take any bytes."""

import os
import sys
from itertools import pairwise

import fastmr
from fastmr.cli.parser import Parser, scratch_folder, spooled
from fastmr.formats.base import Input

MATCHES = "grep.matches"


def sort(parser: Parser) -> None:
    parser.add_inputs()
    parser.add_output()
    parser.add_argument("--record-size", type=int, metavar="BYTES", help="sort records of this size instead of lines")
    parser.add_argument(
        "--key-size", type=int, metavar="BYTES", help="compare only this much of each record; ties keep their order"
    )
    parser.add_run_flags(without=["output_format"])
    args = parser.parse()
    options = parser.options(args)
    if args.key_size is not None and args.record_size is None:
        parser.error("--key-size needs --record-size")
    if options.get("reducers") == 0:
        parser.error("sorting needs at least one reducer")
    with spooled(args.inputs, options) as paths:
        if args.record_size is None:
            job = fastmr.Job(fastmr.Lines(), total_order=True, name="sort")
            job.run(_lines(paths), args.output, output_format=fastmr.RawOutput(), **options)
        else:
            key_size = args.record_size if args.key_size is None else args.key_size
            records = [fastmr.Records(run, args.record_size, key_size) for run in ascending_runs(paths)]
            job = fastmr.Job(total_order=True, name="sort")
            job.run(records, args.output, output_format=fastmr.RawOutput(terminator=b""), **options)


def grep(parser: Parser) -> int:
    parser.epilog = "Exit status: 0 if a line was selected, 1 if none was, 2 on an error."
    syntax = parser.add_mutually_exclusive_group()
    syntax.add_argument(
        "-E", "--extended-regexp", action="store_true", help="PATTERN is a regular expression (default)"
    )
    syntax.add_argument("-F", "--fixed-strings", action="store_true", help="PATTERN is plain text")
    parser.add_argument("-i", "--ignore-case", action="store_true", help="ignore the case of letters")
    parser.add_argument("-v", "--invert-match", action="store_true", help="select the lines that do not match")
    parser.add_argument("-c", "--count", action="store_true", help="print only the total of selected lines")
    parser.add_argument("pattern", metavar="PATTERN", help="as for grep -E in a UTF-8 locale, without backreferences")
    parser.add_inputs()
    parser.add_output(required=False)
    parser.add_run_flags(without=["output_format", "reducers"])
    args = parser.parse()
    options = parser.options(args)
    if args.output is None and options.get("resume"):
        parser.error("--resume needs -o")
    mapper = fastmr.Grep(
        os.fsencode(args.pattern),
        fixed=args.fixed_strings,
        ignore_case=args.ignore_case,
        invert=args.invert_match,
        count=args.count and args.output is None,
    )
    if not args.fixed_strings:
        _warn_of_extensions(os.fsencode(args.pattern))
    job = fastmr.Job(mapper, name="grep")
    options.update(reducers=0, output_format=fastmr.RawOutput())
    with spooled(args.inputs, options) as paths:
        lines = _lines(paths)
        if args.output is not None:
            result = job.run(lines, args.output, **options)
        else:
            with scratch_folder(options) as folder:
                result = job.run(
                    lines, os.path.join(folder, "matches"), **{**options, "fsync": False, "progress": False}
                )
                _print_files(result.files)
    matches = result.counters.get(MATCHES, 0)
    if args.count:
        print(matches)
    return 0 if matches else 1


def _warn_of_extensions(pattern: bytes) -> None:
    from fastmr.patterns.syntax import translate
    from fastmr.status.wording import printable

    if extensions := ", ".join(form for part in pattern.split(b"\n") for form in translate(part).extensions):
        print(printable(f"fastmr: reading {extensions} as RE2 does. grep -E may select other lines."), file=sys.stderr)


def _print_files(paths: list[str]) -> None:
    from shutil import copyfileobj

    for path in paths:
        with open(path, "rb") as part:
            copyfileobj(part, sys.stdout.buffer)


def wordcount(parser: Parser) -> None:
    parser.add_inputs()
    parser.add_output()
    parser.add_run_flags()
    args = parser.parse()
    options = parser.options(args)
    with spooled(args.inputs, options) as paths:
        fastmr.Job(fastmr.Words(), sum, name="wordcount").run(_lines(paths), args.output, **options)


def _lines(paths: list[str]) -> list[Input]:
    return [fastmr.Text(run, binary=True) for run in ascending_runs(paths)]


def ascending_runs(paths: list[str]) -> list[list[str]]:
    """The arguments as runs of files in ascending order; any other argument is a run of its own.

    An input sorts its files and drops repeats. With one for each run, they are read as given, as Unix tools do.
    """
    runs = [[paths[0]]]
    for before, path in pairwise(paths):
        if not (os.path.isfile(before) and os.path.isfile(path) and os.path.abspath(before) < os.path.abspath(path)):
            runs.append([])
        runs[-1].append(path)
    return runs
