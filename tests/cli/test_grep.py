import subprocess

import pytest
from support.command import FASTMR, fastmr_command, refusal
from support.gnu import awkward_files, gnu, joined_parts

import fastmr
from fastmr.driver.plan import Plan
from fastmr.formats.files import FileInfo
from fastmr.options import Options
from fastmr.spec import MappedInput


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return awkward_files(tmp_path_factory.mktemp("grep") / "in")


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("-F", b"xyz"),
        ("-F", b"a.b"),
        ("-F", b""),
        ("-F", b"\xff"),
        ("-F", b"-x"),
        ("-F", b"xyz\n42"),
        ("-Fi", b"aB"),
        ("-Fv", b"a"),
        ("-E", b"x.z|a[.]b"),
        ("-E", b"^$"),
        ("-E", b"z$"),
        ("-E", b"^(ab|xyz)+[0-9]{2}"),
        ("-E", b"7[^a-z]+4"),
        ("-E", b"[[:space:]]7"),
        ("-Ei", b"^ab+$"),
        ("-Eiv", b"b|z"),
    ],
    ids=repr,
)
def test_equals_gnu_grep(files, flags, pattern):
    expected = gnu("grep", "-ah", flags, "--", pattern, *files)
    assert expected
    assert fastmr_command("grep", flags, "--split-size", "7KB", "--", pattern, *files).stdout == expected


@pytest.mark.parametrize("flags", ["-F", "-Fv", "-E"])
def test_count_is_the_total_over_all_files(files, flags):
    expected = gnu("grep", "-ah", flags, "ab", *files).count(b"\n")
    assert fastmr_command("grep", "-c", flags, "ab", *files).stdout == b"%d\n" % expected


def test_output_folder_holds_the_lines(files, tmp_path):
    expected = gnu("grep", "-ah", "xyz", *files)
    done = fastmr_command("grep", "-c", "xyz", *files, "-o", tmp_path / "out", "--split-size", "7KB")
    assert joined_parts(tmp_path / "out") == expected
    assert int(done.stdout) == expected.count(b"\n")


def test_files_are_searched_in_the_order_given(files):
    backwards = files[::-1]
    assert fastmr_command("grep", "xyz", *backwards).stdout == gnu("grep", "-ah", "xyz", *backwards)


def test_folders_are_searched_in_the_order_given(tmp_path):
    for folder in ("logs", "logs-old"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "file").write_text(folder)
    assert fastmr_command("grep", "logs", "logs", "logs-old", cwd=tmp_path).stdout == b"logs\nlogs-old\n"


def test_utf8_lines_are_matched_as_characters():
    assert fastmr_command("grep", "-i", "^É.$", "-", input="éü\neü\n".encode()).stdout == "éü\n".encode()


def test_a_form_that_grep_reads_otherwise_is_named():
    done = fastmr_command("grep", r"\d", "-", input=b"d\n1\n")
    assert done.stdout == b"1\n"
    assert rb"reading \d as RE2 does" in done.stderr


def test_streams_under_any_name(tmp_path):
    script = """
        mkfifo pipe; echo a4 > pipe &
        echo a5 > file
        echo a1 | gzip |
            "$@" grep '^a|^Name:' /dev/stdin <(echo a2) <(echo a3 | gzip) pipe /dev/fd/7 /proc/1/status 7< file
    """
    done = subprocess.run(["bash", "-c", script, "bash", *FASTMR], cwd=tmp_path, capture_output=True, timeout=60)
    assert done.stdout.startswith(b"a1\na2\na3\na4\na5\nName:"), done.stderr


def test_a_literal_search_of_much_plain_input_has_few_tasks(tmp_path):
    def split_size(pattern, name="in", v1=False):
        text = fastmr.Text(tmp_path, binary=True)
        text._use([FileInfo(str(tmp_path / name), 10**10, 0)])
        if v1:
            text._split_as_v1()
        return Plan(fastmr.Job(), [MappedInput(text, fastmr.Grep(pattern), False)], Options()).split_size >> 20

    assert split_size("xyz") == 256
    assert split_size("x.z") == split_size("xyz", "in.gz") == split_size("xyz", v1=True) == 64


def test_no_match_is_status_one(files):
    assert fastmr_command("grep", "absent", *files, status=1).stdout == b""
    assert fastmr_command("grep", "-c", "absent", *files, status=1).stdout == b"0\n"


def test_standard_input_leaves_nothing_behind(tmp_path):
    done = fastmr_command("grep", "b", "-", "--scratch", tmp_path, input=b"a\nb\r\nbb")
    assert (done.stdout, done.stderr) == (b"b\r\nbb\n", b"")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("pattern", [r"(a)\1", "a(?=b)", "(a"])
def test_syntax_that_the_engine_lacks_is_refused(files, pattern):
    message = refusal("grep", pattern, *files)
    assert "Traceback" not in message
    assert "pattern" in message or "regular expression" in message


def test_a_reader_that_leaves_early_is_no_error(tmp_path):
    (tmp_path / "in").write_bytes(b"line\n" * 200_000)
    command = [*FASTMR, "grep", "line", tmp_path / "in"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
