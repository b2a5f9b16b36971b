"""Carries over the rounds that a pipeline of release 0.1 kept. It had a journal of its own for them."""

import os
from pathlib import Path

import msgspec

from fastmr.driver.plan import Plan
from fastmr.errors import UsageError
from fastmr.status.report import Report, RoundDetail
from fastmr.storage import journal, names
from fastmr.storage.committer import OutputCommitter
from fastmr.storage.destination import TEMPORARY, staged_name
from fastmr.storage.kept import KeptRounds

_STAMP = b'{"format":"fastmr-rounds","version":1}\n'
_UNCHANGED_JOBS = ("index", "urls", "backlinks", "terms", "distinct")


class _Entry(msgspec.Struct):
    name: str
    fingerprint: str
    counters: dict[str, int]
    parts: dict[str, int]


def tokens(kept: KeptRounds) -> list[str]:
    """Each round had its own."""
    headers = (journal.read(str(path))[:1] for path in Path(kept.folder).glob(f"round-*/{TEMPORARY}/journal"))
    return [header.token for found in headers for header in found if isinstance(header, journal.Header)]


def migrated(
    kept: KeptRounds, records: list[journal.Record], committer: OutputCommitter, overwrite: bool
) -> list[journal.Record]:
    """The kept rounds, and then `records`, which are those of the last round if it had begun."""
    if any(isinstance(record, journal.Finished) for record in records):
        return records
    lines = [line for line in Path(kept.folder, "journal").read_bytes().splitlines(True) if line.endswith(b"\n")]
    try:
        if lines and lines[0] != _STAMP:
            raise msgspec.DecodeError
        entries = [msgspec.json.decode(line, type=_Entry) for line in lines[1:]]
        if not records:
            committer.check_room(overwrite)
        header = records[0] if records else journal.Header(journal.VERSION, os.urandom(8).hex())
        assert isinstance(header, journal.Header)
        header.stale_tokens = tokens(kept)
        committer.lock()
        committer.stage(header.token, may_displace=True)
        rounds = [_finished(kept, number, entry, committer) for number, entry in enumerate(entries, 1)]
    except (msgspec.DecodeError, FileNotFoundError):
        cure = "Run it again without resume (--resume)."
        raise UsageError(f"The rounds kept in {kept.folder} are damaged or from a later fastmr. {cure}") from None
    for record in records:
        if isinstance(record, journal.Started):
            record.number = len(rounds) + 1
    return [header, *rounds, *records[1:]]


def _finished(kept: KeptRounds, number: int, entry: _Entry, committer: OutputCommitter) -> journal.Finished:
    folder = Path(kept.place(number))
    report = msgspec.json.decode((folder / names.REPORT).read_bytes(), type=Report)
    detail = RoundDetail(input_size=report.input_size, phases=report.phases, skew=report.skew, c3=report.c3)
    round = msgspec.structs.replace(report.rounds[-1], number=number, detail=detail, **msgspec.structs.asdict(entry))
    side = {}
    for file in sorted(folder.glob(f"{names.SIDE}/*")):
        name = names.in_round(f"{names.SIDE}/{file.name}", number)
        side[name] = staged_name(committer.token, -1, name)
        with file.open("rb") as source, committer.destination.create(side[name]) as copy:
            while block := source.read(1 << 20):
                copy.write(block)
    skipped = (folder / names.SKIPPED).read_text("utf-8") if entry.counters.get("skipped.records") else ""
    return journal.Finished(round, side, skipped, v1=True)


def has_other_rounds(plan: Plan) -> bool:
    """Whether the round belongs to a ready job that has been rebuilt since: `join`, `pagerank` or `components`."""
    program = plan.program
    functions = [*(source.mapper for source in program.sources), program.reducer, program.batch_reducer]
    if not any(functions):
        return plan.name == "components"
    modules = [str(getattr(getattr(each, "func", each), "__module__", "")) for each in functions]
    return plan.name not in _UNCHANGED_JOBS and any(module.startswith("fastmr.jobs.") for module in modules)
