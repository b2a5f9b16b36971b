import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from fastmr import UsageError
from fastmr.code.fingerprint import Identity
from fastmr.driver import release_1
from fastmr.spec import Done, Skipped
from fastmr.status.report import Round
from fastmr.storage import journal
from fastmr.storage.committer import OutputCommitter
from fastmr.storage.destination import Folder
from fastmr.storage.kept import KeptRounds

HERE = Path(__file__).parent
GOLDEN = HERE / "journal-2.txt"
IDENTITY = Identity("code", "input", "layout")
HEADER = journal.Header(2, "0123456789abcdef", ["fedcba9876543210"])
SKIPPED = Skipped("map", "/data/a.txt", 7, "bad line", "ValueError")
MAP = journal.Commit("map", 0, 4, True, Done(counters={"lines": 3}, digest=99, skipped=[SKIPPED]), [])
REDUCES = [journal.Commit("reduce", i, 5 + i, False, Done(files=[f"part-0000{i}"]), [12]) for i in range(2)]
SIZES = {"start": 0, "seconds": 1, "tasks": {}, "input_bytes": 9, "shuffle_bytes": 0, "output_bytes": 61, "skipped": 0}
ROUND = Round(number=1, name="count", state="succeeded", fingerprint="5eed", parts={"part-00000-1.pairs": 61}, **SIZES)
FIRST = journal.Finished(ROUND, {"_side/notes-round-1-map-00000": "_temporary/0123456789abcdef/1-notes"}, "{}\n")
LAST = [journal.Boundaries([b"\x00\xffm"]), MAP, *REDUCES, journal.Undone(0), journal.Resumed(), journal.Publishing()]
RECORDS = [HEADER, journal.Started(1, IDENTITY), replace(MAP, index=1), FIRST, journal.Started(2, IDENTITY), *LAST]


def assert_in_last_round(log):
    assert (log.boundaries, log.resumes, log.publishing) == ([b"\x00\xffm"], 1, True)
    assert log.commits == {("map", 0): MAP, ("reduce", 1): REDUCES[1]}


def test_the_format_is_as_it_was():
    assert journal.read(GOLDEN) == RECORDS
    log = journal.CommitLog(RECORDS)
    assert (log.header, log.rounds, log.started.number) == (HEADER, [FIRST], 2)
    assert_in_last_round(log)


def test_what_is_written_is_read_back(tmp_path):
    log = journal.CommitLog(RECORDS[:3])
    log.save(tmp_path / "journal")
    for record in RECORDS[3:]:
        log.append(record)
    assert journal.read(tmp_path / "journal") == RECORDS
    log.close()


def test_a_journal_of_version_1_is_one_round():
    log = journal.CommitLog(journal.read(HERE / "journal-1.txt"))
    assert (log.header.token, log.rounds, log.started) == (HEADER.token, [], journal.Started(1, IDENTITY, v1=True))
    assert_in_last_round(log)


def test_a_journal_cut_anywhere_is_read_to_its_last_whole_line(tmp_path):
    whole, path = GOLDEN.read_bytes(), tmp_path / "journal"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert journal.read(path) == RECORDS[: whole.count(b"\n", 0, length)]


def test_nothing_after_a_damaged_line_counts(tmp_path):
    (path := tmp_path / "journal").write_bytes(GOLDEN.read_bytes().replace(b'"digest":99', b'"digest":98', 1))
    assert journal.read(path) == RECORDS[:2]


def test_records_that_a_full_disk_refused_are_written_later(tmp_path, monkeypatch):
    log = journal.CommitLog(RECORDS[:1])
    log.save(tmp_path / "journal")
    with monkeypatch.context() as patch, open("/dev/full", "wb", 0) as full:
        patch.setattr(log, "_fd", full.fileno())
        log.append(RECORDS[1])
    log.append(RECORDS[2])
    assert journal.read(tmp_path / "journal") == RECORDS[:3]
    log.close()


def test_a_later_version_is_refused(tmp_path):
    journal.CommitLog([journal.Header(3, "")]).save(tmp_path / "journal")
    with pytest.raises(UsageError, match="format 3"):
        journal.read(tmp_path / "journal")


@pytest.fixture
def migrate(tmp_path):
    """Gives the records for a folder of rounds that release 0.1 kept, with this journal in it."""
    kept, output = KeptRounds(tmp_path, "out"), OutputCommitter(Folder(tmp_path / "out", False), tmp_path)
    os.mkdir(kept.place(1))
    shutil.copy(HERE.parent / "status/report-v1.json", Path(kept.place(1), "_report.json"))

    def migrate(content):
        Path(kept.folder, "journal").write_bytes(content)
        return release_1.migrated(kept, [], output, overwrite=False)

    yield migrate
    output.release(keep=False)
    kept.close(keep=False)


def test_kept_rounds_of_version_1_are_carried_over(migrate):
    whole = (HERE / "rounds-1.jsonl").read_bytes()
    _, finished = migrate(whole)
    kept = finished.round
    assert (kept.number, kept.name, kept.fingerprint, finished.v1) == (1, "count", "5eed", True)
    assert (kept.counters, kept.parts) == ({"output.records": 2}, {"part-00000.pairs": 61})
    assert len(migrate(whole[:-1])) == 1
    for damaged in (whole.replace(b'"version":1', b'"version":2'), whole + b"\0\0\n"):
        with pytest.raises(UsageError, match="damaged or from a later fastmr"):
            migrate(damaged)
