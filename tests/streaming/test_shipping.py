"""`-files` and `-archives`."""

import gzip
import io
import tarfile
import zipfile
from pathlib import Path
from random import Random

import pytest

UPPER = "#!/bin/sh\ntr a-z A-Z\n"
SHOUTED = ["A\t1\nB\t2\nC\t\n"]


def tar(name, *members):
    """A member is (name, text) or (name, type, target)."""
    with tarfile.open(name, "w:gz") as archive:
        for member, *rest in members:
            info, content = tarfile.TarInfo(member), b""
            if len(rest) == 2:
                info.type, info.linkname = rest
            else:
                info.size = len(content := rest[0].encode())
            archive.addfile(info, io.BytesIO(content))


@pytest.mark.parametrize(
    "line",
    [
        "-files tools/upper -mapper upper",
        "-file tools/upper -mapper ./upper",
        "-file tools/upper -mapper tools/upper",
        "-file {0}/tools/upper -mapper {0}/tools/upper",
        "-files in/0,file://{0}/tools/upper#cat -reducer cat",
        "-cacheFile 'tools/up*' -mapper 'sh upper'",
        "-files tools -mapper tools/upper",
        "-files tools/bare -mapper bare",
    ],
)
def test_a_shipped_program_is_found_first_and_made_executable(stream, line):
    Path("tools").mkdir()
    Path("tools/upper").write_text(UPPER)
    Path("tools/bare").write_text("tr a-z A-Z")
    assert stream.run(line.format(Path.cwd())) == SHOUTED
    assert not Path("tools/upper").stat().st_mode & 0o111


def test_each_program_has_a_folder_of_its_own(stream):
    Path("table").write_text("mine\n")
    command = "sh -c 'cat >made; ls; echo changed >table'"
    assert stream.given("a\n", "b\n").run("-file table -reducer NONE -mapper", command) == ["made\t\ntable\t\n"] * 2
    assert Path("table").read_text() == "mine\n" and not Path("made").exists()


def test_a_script_saved_with_crlf_is_explained(stream):
    Path("upper").write_text(UPPER, newline="\r\n")
    assert "must not end with CRLF" in stream.failure("-file upper -mapper upper")


def test_archives_are_unpacked(stream):
    links = ("bin/hard", tarfile.LNKTYPE, "lib/upper"), ("bin/soft", tarfile.SYMTYPE, "../bin/hard")
    tar("env.tgz", ("./lib/upper", UPPER), *links)
    with zipfile.ZipFile("more.zip", "w") as archive:
        archive.writestr("deep/copy", "cat")
    assert stream.run("-archives env.tgz#env,more.zip -mapper env/bin/soft -reducer more.zip/deep/copy") == SHOUTED


@pytest.mark.parametrize(
    "members",
    [
        [("../outside", "")],
        [("/outside", "")],
        [("link", tarfile.SYMTYPE, "..")],
        [("link", tarfile.SYMTYPE, "/outside")],
        [("here", tarfile.SYMTYPE, "."), ("a/link", tarfile.SYMTYPE, "../here/..")],
        [("here", tarfile.SYMTYPE, "."), ("here/link", tarfile.SYMTYPE, "..")],
        [("link", tarfile.LNKTYPE, "../outside")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_archive_that_leads_out_of_its_folder_is_refused(stream, members):
    tar("bad.tgz", *members)
    assert f"its member {members[-1][0]!r}" in stream.refusal("-archives bad.tgz")


@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_a_damaged_archive_is_refused(stream, name, damage):
    tar("a.tgz", ("data", text := Random(1).randbytes(50_000).hex()))
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("data", text)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[:20_000] + (b"" if damage == "cut" else bytes([whole[20_000] ^ 1]) + whole[20_001:]))
    assert f"{name} is damaged" in stream.refusal(f"-archives {name} -mapper cat")


def test_a_tar_with_a_damaged_header_is_not_taken_to_end_there(stream):
    tar("a.tgz", ("first", "text"), ("second", ""))
    Path("a.tar").write_bytes(gzip.decompress(Path("a.tgz").read_bytes()).replace(b"second", b"secont"))
    assert "a.tar is damaged" in stream.refusal("-archives a.tar")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-files missing", "missing, does not exist"),
        ("-files in/0#../up", "plain name"),
        ("-files in/0#x,in#x", "would both be named x"),
        ("-files hdfs:///table", "Only files on this machine"),
        ("-archives in", "is a folder"),
        ("-archives in/0", "neither zip nor tar"),
    ],
)
def test_what_cannot_be_shipped(stream, line, message):
    assert message in stream.refusal(line)
