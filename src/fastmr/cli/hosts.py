"""`fastmr hosts`: a table of the hosts in a hosts file, then what to fix and what a job would send. Or their caches."""

import time

from fastmr.cli.parser import Parser
from fastmr.launch.hostsfile import read_hosts
from fastmr.launch.survey import Finding, caches, survey

_HEADINGS = ["HOST", "STATE", "FASTMR", "PYTHON", "CORES", "SLOTS", "MEMORY", "FREE SCRATCH"]
_CACHE_HEADINGS = ["HOST", "ENTRY", "HASH", "SIZE", "LAST USED"]


def hosts(parser: Parser) -> int:
    add = parser.add_argument
    add("file", metavar="FILE", help="the hosts file")
    add("--import", dest="imports", metavar="MODULE", action="append", default=[], help="as if the job imported this")
    only_one = parser.add_mutually_exclusive_group().add_argument
    only_one("--send", action="store_true", help="send now what a job would send")
    only_one("--cache", action="store_true", help="list what each host has been sent")
    only_one("--clear-cache", action="store_true", help="remove what each host has been sent and no job is using")
    args = parser.parse()
    if args.cache or args.clear_cache:
        findings = caches(read_hosts(args.file), clear=args.clear_cache)
        rows = [row for finding in findings for row in _cache_rows(finding)]
        rows = rows and [_CACHE_HEADINGS, *rows]
        notes = [f"{finding.host.label}: {_cache_note(finding)}" for finding in findings if finding.cache]
    else:
        findings = survey(read_hosts(args.file), args.imports, send=args.send)
        rows = [_HEADINGS, *map(_row, findings)]
        notes = _sending_notes(findings, args.send)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    problems = [f"{finding.host.label}: {problem}" for finding in findings for problem in finding.problems]
    for line in lines + [""] * bool(lines and problems + notes) + problems + notes:
        print("".join(filter(str.isprintable, line)))
    return 1 if problems else 0


def _row(finding: Finding) -> list[str]:
    sound = "ready" if finding.greeting else "to be sent"
    state = sound if not finding.problems else "not ready" if finding.reached else "unreachable"
    versions = finding.greeting.versions if finding.greeting else {}
    row = [finding.host.label, state, versions.get("fastmr", "-"), versions.get("Python", "-")]
    if not (facts := finding.facts):
        return row + ["-"] * (len(_HEADINGS) - len(row))
    scratch = ", ".join(f"{_gigabytes(free)} in {folder}" for folder, free in facts.scratch.items())
    return [*row, str(facts.cores), str(finding.host.slots or facts.cores), _gigabytes(facts.memory), scratch or "-"]


def _sending_notes(findings: list[Finding], sent: bool) -> list[str]:
    """Hosts that lack the same share a note."""
    labels: dict[str, list[str]] = {}
    for finding in findings:
        if lacks := sorted(finding.lacks, key=lambda parcel: -parcel.size):
            parcels = ", ".join(f"{parcel.label} ({_megabytes(parcel.size)})" for parcel in lacks)
            what = f"{_megabytes(sum(parcel.size for parcel in lacks))}: {parcels}."
            labels.setdefault(what, []).append(finding.host.label)
    notes = [f"{', '.join(each)}: {'Sent' if sent else 'A job would send'} {what}" for what, each in labels.items()]
    if any(finding.lacks and not finding.greeting for finding in findings):
        notes.append("With --send, that is done now, and each host's scratch and port are tested.")
    return notes


def _cache_rows(finding: Finding) -> list[list[str]]:
    rows = []
    for entry in reversed(finding.cache[1] if finding.cache else []):
        used = "in use" if entry.in_use else time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
        rows.append([finding.host.label, entry.label, entry.id.rpartition("-")[2][:12], _megabytes(entry.size), used])
    return rows


def _cache_note(finding: Finding) -> str:
    assert finding.cache
    folder, entries = finding.cache
    total = _megabytes(sum(entry.size for entry in entries))
    return f"{folder} holds {total}, and may hold {_megabytes(finding.host.cache_limit)}."


def _megabytes(size: int) -> str:
    return f"{max(size / (1 << 20), 0.1):.1f} MB" if 0 < size < 10 << 20 else f"{size / (1 << 20):,.0f} MB"


def _gigabytes(size: int) -> str:
    return f"{size / (1 << 30):,.1f} GB"
