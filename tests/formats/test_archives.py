import gzip
import io
import random
import tarfile
import zipfile
from contextlib import suppress

import pytest
from support.packing import COMPRESS, tarred, zipped
from support.reading import batch_rows_of, pairs_of, saved, values_of, write_part

import fastmr
from fastmr.checking.sample import draw
from fastmr.spec import MappedInput

PACK = {
    "a.zip": zipped,
    "a.tar": tarred,
    "a.tgz": lambda members: gzip.compress(tarred(members)),
    "a.tar.zst": lambda members: COMPRESS["zst"](tarred(members)),
}
every_kind = pytest.mark.parametrize("name", PACK)
MEMBERS = {
    "./b.txt": b"1\n2",
    "sub/": b"",
    f"sub/{'long' * 40}.gz": gzip.compress(b"3\n"),
    "empty": b"",
    "__MACOSX/._b.txt": b"\0\5",
    "_a.txt": b"4\n" * 400,
}
LINES = [(0, "1"), (2, "2"), (0, "3"), *((offset, "4") for offset in range(0, 800, 2))]


@every_kind
@pytest.mark.parametrize("named", [True, False])
def test_each_member_is_read_once_at_any_split_size(tmp_path, name, named, monkeypatch):
    text = fastmr.Text(saved(tmp_path, name if named else "a", PACK[name](MEMBERS)))
    for split_size in (1, 3, 30, 700, 1 << 20):
        assert pairs_of(text, split_size) == LINES
    monkeypatch.setattr(fastmr.Text, "_reachable", lambda *_: False)
    assert pairs_of(text, 100) == LINES


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_members_are_shared_among_tasks_that_name_the_real_file(tmp_path, name):
    path = saved(tmp_path, name, PACK[name]({f"{number}": b"x" * 100 for number in range(10)}))
    assert [(split.path, split.size) for split in fastmr.Text(path).splits(200)] == [(str(path), 200)] * 5


@every_kind
def test_every_format_reads_members(tmp_path, name):
    def packed(**members):
        return saved(tmp_path, name, PACK[name]({key.replace("_", "."): value for key, value in members.items()}))

    table = fastmr.Csv(packed(a_csv=b"x,y\n1,2\n", b_tsv=b"y\tx\n4\t3\n"))
    assert values_of(table) == batch_rows_of(table) == [{"x": "1", "y": "2"}, {"x": "3", "y": "4"}]
    assert table.columns() == ["x", "y"]
    assert values_of(fastmr.JsonLines(packed(a=b"[1]", b=b"2\n"))) == [[1], 2]
    assert pairs_of(fastmr.Records(packed(a=b"abcd", b=b"ef"), 2, 1)) == [(b"a", b"b"), (b"c", b"d"), (b"e", b"f")]
    assert pairs_of(fastmr.Pairs(packed(a=write_part(tmp_path, "pairs", [(1, 2.5)]).read_bytes()))) == [(1, 2.5)]
    path = packed(a=b"\0", b_gz=gzip.compress(b"b"), c_zip=b"PK\3\4")
    expected = [(f"{path}/a", b"\0"), (f"{path}/b.gz", b"b"), (f"{path}/c.zip", b"PK\3\4")]
    assert pairs_of(fastmr.WholeFiles(path, members=True)) == expected
    assert values_of(fastmr.WholeFiles(path, decompress=False)) == [path.read_bytes()]
    assert len(values_of(fastmr.WholeFiles(path))) == 1


def test_a_job_sees_each_member_as_a_file(tmp_path):
    path = saved(tmp_path, "a.zip", zipped({"x": b"1\n2\n", "d/y.gz": gzip.compress(b"3\n")}))
    job = fastmr.Job(lambda offset, line: [(fastmr.context().path, 1)], sum)
    result = job.run(path, tmp_path / "out", output_format="pairs", inline=True)
    assert pairs_of(fastmr.Pairs(result)) == [(f"{path}/d/y.gz", 1), (f"{path}/x", 2)]
    assert result.counters["map.input_bytes"] == 6


def test_check_samples_archives_and_compressed_files(tmp_path):
    lines = b"".join(b"%d\n" % number for number in range(30_000))
    for path in (
        saved(tmp_path, "a.zip", zipped({"x": lines, "y": lines})),
        saved(tmp_path, "a.gz", gzip.compress(lines)),
    ):
        for budget in (5000, 1 << 20):
            (mapped,) = draw([MappedInput(fastmr.Text(path), None, False)], budget).inputs()
            assert values_of(mapped.input)[:3] == ["0", "1", "2"]


def test_a_document_is_one_whole_file_and_no_text(tmp_path):
    path = saved(tmp_path, "book.xlsx", zipped({"[Content_Types].xml": b"<a/>"}))
    assert values_of(fastmr.WholeFiles(path, members=True)) == [path.read_bytes()]
    with pytest.raises(fastmr.InputError, match="spreadsheet"):
        values_of(fastmr.Csv(path))


def test_concatenated_tar_archives_are_all_read(tmp_path):
    text = fastmr.Text(saved(tmp_path, "a.tar", tarred({"a": b"1"}) + tarred({}) + tarred({"b": b"2", "c": b"3"})))
    assert values_of(text) == values_of(text, 1) == ["1", "2", "3"]


def with_link():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        entry = tarfile.TarInfo("shortcut")
        entry.type = tarfile.LNKTYPE
        archive.addfile(entry)
    return packed.getvalue()


TWO = tarred({"a": b"1\n", "b": b"2\n"})
REFUSED = {
    "shortcut, which is a link": with_link(),
    "in/inner is a zip archive": tarred({"inner": zipped({"a": b"1"})}),
    "compressed again": gzip.compress(zipped({"a": b"1"})),
    "neither a member nor": TWO[:1024],
    "at offset 1024": TWO[:1030] + b"X" + TWO[1031:],
    "in/b is cut short": TWO[:1537],
    "not zip data": zipped({"a": b"1"})[:-10],
    "Bad CRC": zipped({"a": b"hello"}, zipfile.ZIP_STORED).replace(b"hello", b"jello"),
    "not gzip data": gzip.compress(TWO)[:-8] + bytes(8),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_named(tmp_path, message):
    with pytest.raises(fastmr.InputError, match=message):
        values_of(fastmr.Text(saved(tmp_path, "in", REFUSED[message])))


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_damaged_bytes_give_the_right_lines_or_a_refusal(tmp_path, name):
    sound, choose = PACK[name]({"a": b"1\n" * 50, "b": b"2\n"}), random.Random(3)
    for place in range(len(sound)):
        path = saved(
            tmp_path, name, sound[:place] + bytes([sound[place] ^ choose.randrange(1, 256)]) + sound[place + 1 :]
        )
        with suppress(fastmr.InputError):
            assert values_of(fastmr.Text(path)) == ["1"] * 50 + ["2"], place


def test_a_run_of_release_0_1_keeps_its_splits_and_its_whole_archives(tmp_path):
    sizes = [len(saved(tmp_path, name, pack(MEMBERS)).read_bytes()) for name, pack in sorted(PACK.items())]
    text, files = fastmr.Text(tmp_path), fastmr.WholeFiles(tmp_path / "a.zip", members=True)
    state = text.__getstate__()
    text._split_as_v1()
    files._split_as_v1()
    assert text.__getstate__() == state
    assert [split[1:] for split in text.splits(8192)] == [
        (0, 8192, None),
        (8192, sizes[0] - 8192, None),
        (0, 4 * sizes[1], "whole"),
        (0, sizes[2], None),
        (0, sizes[3], None),
    ]
    assert values_of(files) == [(tmp_path / "a.zip").read_bytes()]
