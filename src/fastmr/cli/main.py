"""Chooses the subcommand and turns its outcome into an exit status.

A subcommand is a function named after it in a module of this package. It takes a `Parser`, adds its arguments,
calls `parse()`, and returns an exit status or None. Only the chosen module is imported.

Exit status: 0 success, 1 a negative answer (such as no match), 2 an error, 128 + N stopped by signal N.
"""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from fastmr import __version__
from fastmr.cli.parser import Parser
from fastmr.errors import Error, Terminated, UsageError

# section -> subcommand -> (module, summary)
SECTIONS = {
    "Run a job": {
        "run": ("run", "Run a job defined in a Python file."),
        "stream": ("stream", "Run a Hadoop Streaming job: a mapper and a reducer in any language."),
        "sort": ("builtin", "Sort lines, or fixed-size records, by their bytes."),
        "grep": ("builtin", "Print the lines that match a pattern, in input order."),
        "wordcount": ("builtin", "Count the words between ASCII whitespace."),
    },
    "Ready jobs": {
        "index": ("ready", "Build an inverted index: each word with the files that hold it."),
        "urls": ("ready", "Count the requests for each URL in web access logs."),
        "backlinks": ("ready", "Reverse a web-link graph: each page with the pages that link to it."),
        "terms": ("ready", "Find the most frequent words of each web host."),
        "distinct": ("ready", "Keep one copy of each line."),
        "dedup": ("ready", "Remove the duplicate and nearly duplicate documents of a corpus."),
        "shuffle": ("ready", "Put lines or rows in a seeded random order, in the format that they came in."),
        "join": ("ready", "Join two tables on a column."),
        "pagerank": ("ready", "Rank the vertices of an edge list."),
        "components": ("ready", "Find the connected components of an edge list."),
    },
    "Understand a job": {
        "check": ("check", "Test on a sample whether a job is correct under splitting and will scale."),
        "report": ("report", "Show how a run went and where its time was spent."),
        "bench": ("bench", "Run the MapReduce paper's grep and sort on generated records."),
    },
    "Use more machines": {
        "hosts": ("hosts", "Test each host in a hosts file."),
        "worker": ("worker", "Join a job that was started with --listen."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


def main(argv: Sequence[str] | None = None) -> int:
    """Run `fastmr` with these arguments (by default the process's own) and return its exit status."""
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes stdout again at exit, so point it elsewhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt as stop:
        print("fastmr: interrupted", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
    except Exception as error:
        if sys.orig_argv[1:3] == ["-m", "pdb"]:
            raise
        _explain(error)
        return 2
    finally:
        signal.signal(signal.SIGTERM, previous)
        if argv is None:
            gc.freeze()  # The process is about to end, and a last collection would take a tenth of a small job's time.


def _explain(error: Exception) -> None:
    from traceback import format_exception

    from fastmr.status.wording import printable

    if isinstance(error, Error | OSError):
        text = "\n".join([f"fastmr: {error}", *getattr(error, "__notes__", ())])
    else:
        text = "".join(format_exception(error)).rstrip()
    print(printable(text), file=sys.stderr)


def _terminate(*_: object) -> None:
    raise Terminated


def _dispatch(argv: list[str]) -> int:
    if not argv:
        print(_overview(), file=sys.stderr)
        return 2
    name, *rest = argv
    if name == "help":
        return _dispatch([*rest, "--help"])
    if name in ("-h", "--help", "--version"):
        print(f"fastmr {__version__}" if name == "--version" else _overview())
        return 0
    if name not in COMMANDS:
        from difflib import get_close_matches

        guesses = [f"Did you mean `fastmr {guess}`? " for guess in get_close_matches(name, COMMANDS, n=1)]
        raise UsageError(f"{name!r} is not a command. {''.join(guesses)}`fastmr --help` lists them.")
    module, summary = COMMANDS[name]
    command = getattr(import_module(f"fastmr.cli.{module}"), name.replace("-", "_"))
    return command(Parser(name, summary, rest)) or 0


def _overview() -> str:
    lines = ["usage: fastmr COMMAND [ARGUMENTS]", "", "MapReduce for Python, on one machine or many."]
    for title, section in SECTIONS.items():
        lines += ["", f"{title}:", *(f"  {name:<14}{summary}" for name, (_, summary) in section.items())]
    return "\n".join(
        [*lines, "", "`fastmr COMMAND --help` describes one command; `fastmr --version` gives the version."]
    )
