import subprocess
import sys

import pytest
from support.command import fastmr_command, refusal
from support.gnu import joined_parts

JOBS = """
import fastmr
from neighbour import shout

print("loaded")

def words(offset, line):
    for word in line.split():
        yield shout(word), 1

job = fastmr.Job(words, sum)
longest = fastmr.Job(lambda offset, line: [("longest", len(line))], max)
cities = fastmr.Job(lambda position, row: [(row["city"], row["visits"])], max)
typed = lambda paths: fastmr.Csv(paths, types={"visits": int})
broken = fastmr.Job(lambda offset, line: [(line, 1 / offset)])

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "jobs.py").write_text(JOBS)
    (tmp_path / "code" / "neighbour.py").write_text("def shout(word):\n    return word.upper()\n")
    (tmp_path / "in.txt").write_text("b a\nb\n")
    monkeypatch.chdir(tmp_path)


def test_the_file_is_loaded_once_and_finds_its_neighbours():
    done = fastmr_command("run", "code/jobs.py", "in.txt", "-o", "out")
    assert joined_parts("out") == b"A\t1\nB\t2\n"
    assert (done.stdout + done.stderr).count(b"loaded") == 1


def test_a_job_is_chosen_by_name():
    fastmr_command("run", "code/jobs.py:longest", "in.txt", "-o", "out")
    assert joined_parts("out") == b"longest\t3\n"


@pytest.mark.parametrize(("input_format", "most"), [("csv", b"9"), ("typed", b"10")])
def test_the_input_format_is_a_name_or_a_function_in_the_file(input_format, most):
    rows = b"city,visits\nOslo,9\nOslo,10\n"
    fastmr_command("run", "code/jobs.py:cities", "-", "--input-format", input_format, "-o", "out", input=rows)
    assert joined_parts("out") == b"Oslo\t%b\n" % most


def test_an_unknown_input_format_is_refused():
    done = fastmr_command("run", "code/jobs.py", "in.txt", "--input-format", "xml", "-o", "out", status=2)
    assert b"'xml' is not an input format" in done.stderr


def test_a_failing_mapper_shows_its_own_traceback_and_the_place():
    message = fastmr_command("run", "code/jobs.py:broken", "in.txt", "-o", "out", status=2, text=True).stderr
    assert "ZeroDivisionError" in message
    assert "1 / offset" in message
    assert "in.txt" in message


def test_pdb_opens_at_the_failure():
    command = [sys.executable, "-m", "pdb", "-m", "fastmr", "run", "code/jobs.py:broken", "in.txt", "-o", "out"]
    session = subprocess.run([*command, "--inline"], input=b"continue\np line.upper()\n", capture_output=True)
    assert b"'B A'" in session.stdout


def test_an_unforeseen_error_is_not_taken_for_a_negative_answer(tmp_path):
    (tmp_path / "bad.py").write_text("import fastmr\njob = fastmr.Job()\nreader = lambda paths: 1 / 0\n")
    done = fastmr_command("run", "bad.py", "in.txt", "--input-format", "reader", "-o", "out", status=2)
    assert b"ZeroDivisionError" in done.stderr


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", "job = fastmr.Job(mapper, reducer)"),
        ("import fastmr\nother = fastmr.Job()", "Use bad.py:other"),
        ("job = 3", "is not a fastmr.Job"),
        ("def job(:", "SyntaxError"),
        ("import absent_module", "absent_module"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_file_without_a_usable_job_is_explained(tmp_path, source, expected):
    (tmp_path / "bad.py").write_text(source)
    message = refusal("run", "bad.py", "in.txt", "-o", "out")
    assert expected in message
    assert "cli/run.py" not in message


def test_a_missing_file_is_named():
    assert "absent.py is not a file" in refusal("run", "absent.py:job", "in.txt", "-o", "out")
