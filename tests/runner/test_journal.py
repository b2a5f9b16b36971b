from pathlib import Path

import pytest

from fastmr import UsageError
from fastmr.runner import journal
from fastmr.task.spec import Done, Skipped

GOLDEN = Path(__file__).with_name("journal-1.txt")
HEADER = journal.Header(1, "0123456789abcdef", journal.Identity("code", "input", "layout"), False)
SKIPPED = Skipped("map", "/data/a.txt", 7, "bad line", "ValueError")
MAP = journal.Commit("map", 0, 4, True, Done(counters={"lines": 3}, digest=99, skipped=[SKIPPED]), [])
REDUCES = [journal.Commit("reduce", i, 5 + i, False, Done(files=[f"part-0000{i}"]), [12]) for i in range(2)]
RECORDS = [
    journal.Boundaries([b"\x00\xffm"]),
    MAP,
    *REDUCES,
    journal.Undone(0),
    journal.Resumed(),
    journal.Publishing(),
]


def write(path, header=HEADER):
    log = journal.Journal(path, journal.History(header))
    for record in RECORDS:
        log.append(record)
    log.close()
    return path.read_bytes()


def test_the_format_is_as_it_was(tmp_path):
    assert write(tmp_path / "journal") == GOLDEN.read_bytes()
    history = journal.read(GOLDEN)
    assert (history.header, history.boundaries, history.resumes) == (HEADER, [b"\x00\xffm"], 1)
    assert history.commits == {("map", 0): MAP, ("reduce", 1): REDUCES[1]}
    assert history.publishing


def test_a_journal_cut_anywhere_is_read_to_its_last_whole_line_and_continued(tmp_path):
    whole, path = GOLDEN.read_bytes(), tmp_path / "journal"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        history = journal.read(path)
        assert (history.length if history else 0) == whole.rfind(b"\n", 0, length) + 1
    journal.Journal(path, history).close()
    assert journal.read(path).resumes == 2


def test_nothing_after_a_damaged_line_counts(tmp_path):
    (path := tmp_path / "journal").write_bytes(GOLDEN.read_bytes().replace(b'"digest":99', b'"digest":98'))
    assert journal.read(path).commits == {}


def test_another_version_is_refused(tmp_path):
    write(tmp_path / "journal", journal.Header(2, "", HEADER.identity, False))
    with pytest.raises(UsageError, match="format 2"):
        journal.read(tmp_path / "journal")
