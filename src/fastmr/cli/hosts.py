"""`fastmr hosts`: a table of the hosts in a hosts file, then what to fix."""

from fastmr.cli.parser import Parser
from fastmr.launch.hostsfile import read_hosts
from fastmr.launch.survey import Finding, survey

_HEADINGS = ["HOST", "STATE", "FASTMR", "PYTHON", "CORES", "SLOTS", "MEMORY", "FREE SCRATCH"]


def hosts(parser: Parser) -> int:
    parser.add_argument("file", metavar="FILE", help="the hosts file")
    findings = survey(read_hosts(parser.parse().file))
    rows = [_HEADINGS, *map(_row, findings)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    problems = [f"{finding.host.label}: {problem}" for finding in findings for problem in finding.problems]
    for line in [*lines, "", *problems] if problems else lines:
        print("".join(filter(str.isprintable, line)))
    return 1 if problems else 0


def _row(finding: Finding) -> list[str]:
    state = "ready" if not finding.problems else "not ready" if finding.reached else "unreachable"
    versions = finding.greeting.versions if finding.greeting else {}
    row = [finding.host.label, state, versions.get("fastmr", "-"), versions.get("Python", "-")]
    if not (facts := finding.facts):
        return row + ["-"] * (len(_HEADINGS) - len(row))
    scratch = ", ".join(f"{_gigabytes(free)} in {folder}" for folder, free in facts.scratch.items())
    return [*row, str(facts.cores), str(finding.host.slots or facts.cores), _gigabytes(facts.memory), scratch or "-"]


def _gigabytes(size: int) -> str:
    return f"{size / (1 << 30):,.1f} GB"
