"""`fastmr.Command` as a job's mapper, combiner and reducer."""

import os
from pathlib import Path

import psutil
import pytest

import fastmr
from fastmr import Command, Items, Job

SUM = r"""awk -F '\t' '{ n[$1] += $2 } END { for (key in n) print key "\t" n[key] }' | sort"""


def collect(job, source, **options):
    return list(job.collect(source, **{"inline": True, "reducers": 1} | options))


def test_programs_and_functions_mix(stream):
    stream.given("a b a\n", "b a\n")
    words, expected = Command(r"tr ' ' '\n' | sed 's/$/\t1/'"), [("a", "3"), ("b", "2")]
    assert collect(Job(words, Command(SUM), combiner=Command(SUM)), "in", inline=False) == expected
    assert collect(Job(lambda _, line: [(word, 1) for word in line.split()], Command(SUM)), "in") == expected
    assert collect(Job(words, lambda word, ones: [(word, str(sum(map(int, ones))))]), "in") == expected


def test_what_a_mapper_reads(stream):
    stream.given(b"\xef\xbb\xbfa\tb\tc\r\nd\n")
    assert collect(Job(Command("cat")), "in") == [("a", "b\tc"), ("d", None)]
    assert collect(Job(Command(["cat"], keys=True)), "in") == [("0", "a\tb\tc"), ("10", "d")]
    assert collect(Job(Command("cat")), Items([{"x": [1]}, "text"])) == [("text", None), ('{"x":[1]}', None)]
    assert list(Command("rev")([(0, "abc")])) == [("cba", None)]


def test_total_order_and_sorted_values():
    numbers = Items([f"{n % 7}\t{n * 37 % 100:02}" for n in range(100)], per_task=50)
    job = Job(Command("cat"), Command("cat"), total_order=True, sort_values=True)
    assert collect(job, numbers, reducers=2) == sorted((str(n % 7), f"{n * 37 % 100:02}") for n in range(100))


def test_side_files_are_in_the_working_folder(stream):
    Path("wanted").write_text("a\n")
    assert collect(Job(Command(["grep", "-f", "wanted"])), "in", files=["wanted"]) == [("a", "1")]


def test_a_record_that_crashes_the_program_can_be_skipped(stream):
    job = Job(Command("awk '/^a/ { exit 1 } { print }'"))
    with pytest.raises(fastmr.JobError, match=r"status 1\.\nIts input: .*in/0"):
        collect(job, "in")
    assert collect(job, "in", skip_bad_records=1) == [("b", "2"), ("c", None)]


def test_an_inline_run_leaves_no_process_or_descriptor(stream):
    def held():
        return psutil.Process().children(), os.listdir("/proc/self/fd")

    collect(Job(Command("cat")), "in")
    before = held()
    collect(Job(Command("cat"), Command("cat")), "in")
    with pytest.raises(fastmr.JobError, match="could not be started"):
        collect(Job(Command(["/no/such/program"])), "in")
    assert held() == before


@pytest.mark.parametrize("command", ["", [], 3, ["cat", 3], "a\0b"])
def test_what_is_no_command(command):
    with pytest.raises(fastmr.UsageError):
        Command(command)
