"""`fastmr stream`: Hadoop Streaming's command line, beside fastmr's own run flags."""

import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Iterator
from typing import Any

from fastmr.cli.builtin import ascending_runs
from fastmr.cli.parser import Parser, scratch_folder, spooled
from fastmr.errors import JobError, OutputExists, UsageError
from fastmr.status.wording import printable
from fastmr.streaming.child import CUT_OFF, UNREAD
from fastmr.streaming.hadoop import Flags, StreamJob
from fastmr.streaming.paths import input_patterns, plain_path
from fastmr.streaming.properties import Properties, assignment, from_xml
from fastmr.streaming.shipping import Gathered
from fastmr.task.context import BUILT_IN_COUNTERS

# flag -> (the properties that it sets, its value's name, help)
_AS_PROPERTIES = {
    "numReduceTasks": (["mapreduce.job.reduces"], "N", "reduce tasks, and so parts (default: 1); 0 is map only"),
    "partitioner": (["mapred.partitioner.class"], "CLASS", "HashPartitioner (default) or KeyFieldBasedPartitioner"),
    "inputformat": (["mapred.input.format.class"], "CLASS", "TextInputFormat (default) or KeyValueTextInputFormat"),
    "outputformat": (["mapred.output.format.class"], "CLASS", SUPPRESS),
    "io": ([f"stream.{phase}.{way}" for phase in ("map", "reduce") for way in ("input", "output")], "KIND", SUPPRESS),
}
_NEED_JAVA = ("inputreader", "libjars")
_IGNORED = ("jt", "mapdebug", "reducedebug")
_IGNORED_SWITCHES = ("verbose", "debug", "background")


def stream(parser: Parser) -> int:
    parser.epilog = "Exit status: 1 if the job failed, 2 on bad input or usage, 4 if the output exists."
    _add_flags(parser)
    args = parser.parse()
    options = parser.options(args)
    if not args.input or not args.output:
        parser.error("-input and -output are required")
    ignored = [f"-{name}" for name in (*_IGNORED, *_IGNORED_SWITCHES) if getattr(args, name)]
    for name in filter(vars(args).get, _NEED_JAVA):
        raise UsageError(f"-{name} {getattr(args, name)} needs Java, which fastmr stream does not run.")
    if args.fs not in (None, "local", "file:///"):
        raise UsageError(f"fastmr stream cannot do -fs {args.fs}. Give -input and -output as whole URLs.")
    environment = dict(assignment(each, "-cmdenv") for each in args.cmdenv)
    flags = Flags(plain_path(args.output), args.mapper, args.combiner, args.reducer, environment, args.lazyOutput)
    gathered = Gathered([*_listed(args.listed_files), *args.file], _listed(args.archives))
    job = StreamJob(flags, Properties(_properties(args)), gathered, options)
    if ignored := ignored + job.ignored:
        _say(f"ignoring what does not apply here: {', '.join(ignored)}")
    patterns = [pattern for given in args.input for pattern in input_patterns(given)]
    try:
        with spooled(patterns, options) as paths, scratch_folder(options) as folder:
            inputs = [job.input(run) for run in ascending_runs(paths)]
            result = job.job.run(inputs, flags.output, files=gathered.side_files(folder), **job.options)
    except (JobError, OutputExists) as error:
        failed = isinstance(error, JobError)
        _say("\n".join([str(error), *getattr(error, "__notes__", ()), *dict.fromkeys(job.hints if failed else ())]))
        return 1 if failed else 4
    _show_counters(result.counters, quiet=options.get("progress") is False)
    return 0


def _add_flags(parser: Parser) -> None:
    def add(name: str, *older: str, **settings: Any) -> None:
        parser.add_argument(f"-{name}", **settings)
        settings["help"] = SUPPRESS
        parser.add_argument(f"--{name}", *older, **settings)  # Hadoop takes one dash or two.

    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("input", metavar="PATH", help="file, folder, glob or URL (repeatable)", **several)
    add("output", metavar="OUT", help="the output folder")
    add("mapper", metavar="CMD", help="a program and its arguments; there is no shell")
    add("combiner", metavar="CMD", help="run once on each map's sorted output")
    add("reducer", metavar="CMD", help="also `aggregate`, or NONE for map only (default: the identity)")
    parser.add_argument("-D", "-jobconf", dest="set", metavar="NAME=VALUE", help="set a property", **repeated)
    add("conf", "-additionalconfspec", metavar="XML", help="set the properties in this file", **repeated)
    add("files", "-cacheFile", dest="listed_files", metavar="PATH[#NAME],...", help="ship these", **several)
    add("file", metavar="PATH", help="ship one file", **several)
    add("archives", "-cacheArchive", metavar="PATH[#NAME],...", help="ship and unpack these", **several)
    add("cmdenv", metavar="NAME=VALUE", help="set a variable for the programs", **repeated)
    add("lazyOutput", action="store_true", help="write no empty parts")
    for name, (_, metavar, text) in _AS_PROPERTIES.items():
        add(name, metavar=metavar, help=text)
    add("fs", "-dfs", help=SUPPRESS)
    for name in (*_NEED_JAVA, *_IGNORED):
        add(name, help=SUPPRESS)
    for name in _IGNORED_SWITCHES:
        add(name, action="store_true", help=SUPPRESS)
    parser.add_argument("-help", "-info", action="help", help=SUPPRESS)
    parser.add_run_flags(without=["output_format", "files", "skip_bad_records", "part_size"])
    parser.usage = "fastmr stream -input PATH -output OUT [-mapper CMD] [-reducer CMD] [options]"


def _listed(lists: list[str]) -> list[str]:
    return [each for given in lists for each in given.split(",") if each]


def _properties(args: Namespace) -> Iterator[tuple[str, str]]:
    for path in args.conf:
        yield from from_xml(path)
    yield from (assignment(each, "-D") for each in args.set)
    for flag, (names, *_) in _AS_PROPERTIES.items():
        if (value := getattr(args, flag)) is not None:
            yield from ((name, value) for name in names)


def _show_counters(counters: dict[str, int], *, quiet: bool) -> None:
    if unread := counters.get(UNREAD):
        _say(f"programs ended with {unread:,} bytes of their input unread.")
    if cut_off := counters.get(CUT_OFF):
        _say(f"programs left idle processes that held their output; {cut_off:,} were killed.")
    for name in () if quiet else sorted(counters.keys() - BUILT_IN_COUNTERS - {UNREAD, CUT_OFF}):
        print(printable(f"{name}={counters[name]}"), file=sys.stderr)


def _say(text: str) -> None:
    print(printable(f"fastmr: {text}"), file=sys.stderr)
