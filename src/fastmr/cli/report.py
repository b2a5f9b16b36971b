"""`fastmr report`: how a run went, from the report that it left."""

import os
import sys

import msgspec

from fastmr.cli.parser import Parser
from fastmr.errors import InputError, UsageError
from fastmr.formats.stores import Disk, public_name, store_for
from fastmr.status.report import Report, decode
from fastmr.status.text_report import story
from fastmr.status.view import view

LARGEST_REPORT = 256 << 20


def report(parser: Parser) -> None:
    parser.add_argument("output", metavar="OUT", help="a job's output folder, or the _report.json from one")
    parser.add_argument("--html", metavar="FILE", help="write the status page as one self-contained file")
    parser.add_argument("--round", type=int, metavar="N", help="describe this round (default: the last)")
    parser.add_argument("--full", action="store_true", help="describe every round, and shorten no list and no log")
    args = parser.parse()
    found = _load(args.output)
    opened = [round for round in found.rounds if args.round in (None, round.number)]
    if not opened:
        raise UsageError(f"There is no round {args.round}. The report's last is round {found.rounds[-1].number}.")
    if args.html is None:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        print(story(view(found, opened if args.full else opened[-1:]), full=args.full))
        return
    from fastmr.status.page import render

    shown = msgspec.structs.replace(view(found, found.rounds), latest=opened[-1].number)
    with open(args.html, "wb") as file:
        file.write(render(msgspec.json.encode(shown), live=False))


def _load(output: str) -> Report:
    """A failed run that was to replace earlier output leaves its report under another name, and is the newer."""
    store, path = store_for(output), public_name(output)
    places = [os.path.join(path, name) for name in ("_failed_report.json", "_report.json")]
    for place in [*places, path]:
        entry = (store or Disk()).stat(place)
        if entry and entry.kind == "file":
            if entry.size > LARGEST_REPORT:
                raise InputError(f"{place} is too large to be a report. Name a job's output folder.")
            with store.open(place) if store else open(place, "rb") as file:
                return decode(file.read(), place)
    if entry is None:
        raise InputError(f"{path} does not exist. Name a job's output folder.")
    raise InputError(f"{path} holds no _report.json. A job writes one as it ends; until then, watch it with --status.")
