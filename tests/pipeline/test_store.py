from pathlib import Path

import pytest

import fastmr
from fastmr.pipeline.store import Entry, RoundStore

GOLDEN = (Path(__file__).parent / "journal-v1.jsonl").read_bytes()
ENTRY = Entry("count", "5eed", {"output.records": 2}, {"part-00000.pairs": 61})


@pytest.fixture
def journal(tmp_path):
    store = RoundStore(tmp_path, "out", resume=False)
    store.record(ENTRY)
    store.close(keep=True)
    return store.folder / "journal"


def test_the_journal_has_the_golden_format(journal):
    assert journal.read_bytes() == GOLDEN


@pytest.mark.parametrize("cut", [0, 10, 39, 60, len(GOLDEN) - 1, len(GOLDEN)])
def test_a_journal_cut_short_gives_its_whole_lines_and_goes_on(journal, tmp_path, cut):
    journal.write_bytes(GOLDEN[:cut])
    store = RoundStore(tmp_path, "out", resume=True)
    assert store.entries == [ENTRY] * (cut == len(GOLDEN))
    if not store.entries:
        store.record(ENTRY)
    store.close(keep=True)
    assert journal.read_bytes() == GOLDEN


@pytest.mark.parametrize("content", [GOLDEN.replace(b'"version":1', b'"version":2'), GOLDEN + b"\0\0\n"])
def test_another_journal_is_refused(journal, tmp_path, content):
    journal.write_bytes(content)
    with pytest.raises(fastmr.UsageError, match="damaged or from a later fastmr"):
        RoundStore(tmp_path, "out", resume=True)
