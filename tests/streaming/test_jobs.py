"""Hadoop Streaming jobs with real programs."""

import gzip
import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from support.cluster import wait_for
from support.command import FASTMR, fastmr_command, refusal

import fastmr

AWK_WORDS = r"""awk '{ for (i = 1; i <= NF; i++) print $i "\t1" }'"""
AWK_SUM = r"""awk '$1 != w { if (NR > 1) print w "\t" n; w = $1; n = 0 } { n += $2 } END { print w "\t" n }'"""
PERL_WORDS = r"""perl -ane 'print "$_\t1\n" for @F'"""
PERL_SUM = r"""perl -ane '$n{$F[0]} += $F[1]; END { print "$_\t$n{$_}\n" for sort keys %n }'"""
PARTITIONER = "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
COMPARATOR = "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator"
ADDRESSES = "11.12.1.2\n11.14.2.3\n11.11.4.1\n11.12.1.1\n11.14.2.2\n"


def prose(lines):
    random = Random(1)
    return "".join(" ".join(f"w{int(random.paretovariate(0.5))}" for _ in range(10)) + "\n" for _ in range(lines))


def default_part(key, reducers):
    code = 1
    for byte in key.encode():
        code = 31 * code + byte
    return (code & 0x7FFFFFFF) % reducers


@pytest.mark.parametrize(
    ("mapper", "combiner", "reducer"),
    [(AWK_WORDS, None, AWK_SUM), (PERL_WORDS, AWK_SUM, PERL_SUM)],
    ids=["awk", "perl"],
)
def test_a_word_count_that_spills_gives_hadoops_parts(stream, mapper, combiner, reducer):
    stream.given(text := prose(15_000))
    job = ["-input", "in", "-output", "out", "-mapper", mapper, "-reducer", reducer, "-numReduceTasks", 3]
    options = ["--workers", 2, "--memory", "256KB", "--split-size", "200KB", "--no-fsync"]
    fastmr_command("stream", *job, *options, *["-combiner", combiner] * bool(combiner))
    counts = sorted(Counter(text.split()).items())
    for part in range(3):
        expected = "".join(f"{word}\t{count}\n" for word, count in counts if default_part(word, 3) == part)
        assert Path(f"out/part-0000{part}").read_text() == expected
    counters = json.loads(Path("out/_report.json").read_text())["counters"]
    assert counters["spill.files"] > 0
    assert (counters["shuffle.records"] < 15_000) == bool(combiner)


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("", ["a\t1\nb\t2\nc\t\n"]),
        ("-mapper /bin/cat -reducer 'wc -l'", ["3\t\n"]),
        ("-mapper 'cut -f 2' -reducer 'uniq'", ["1\t\n2\t\nc\t\n"]),
        ("-mapper 'tr a-c A-C' -reducer NONE", ["B\t2\nA\t1\nC\t\n"]),
        ("--mapper tac -numReduceTasks 0 -reducer false", ["c\t\na\t1\nb\t2\n"]),
        ("-reducer 'sed s/$/./' -D mapred.reduce.tasks=2", ["a\t1.\nc\t.\n", "b\t2.\n"]),
        ("-reducer 'wc -l' -Dmapreduce.job.reduces=4", ["1\t\n", "1\t\n", "1\t\n", ""]),
        ("-jobconf mapred.reduce.tasks=4 -lazyOutput", ["a\t1\n", "b\t2\n", "c\t\n"]),
        ("-reducer org.apache.hadoop.mapred.lib.IdentityReducer", ["a\t1\nb\t2\nc\t\n"]),
        (
            "-inputformat KeyValueTextInputFormat -D stream.map.input.field.separator=- -mapper cat",
            ["a-1\t\nb-2\t\nc-\t\n"],
        ),
        ("-D stream.reduce.input.field.separator=:: -reducer cat", ["a::1\t\nb::2\t\nc::\t\n"]),
        ("-D mapred.textoutputformat.separator=,", ["a,1\nb,2\nc,\n"]),
        (
            "-reducer 'sed s/^/x.y./' -D stream.reduce.output.field.separator=. "
            "-D stream.num.reduce.output.key.fields=2",
            ["x.y\ta\t1\nx.y\tb\t2\nx.y\tc\t\n"],
        ),
    ],
)
def test_flags_and_separators(stream, line, parts):
    assert stream.run(line) == parts
    assert stream.stderr == ""


@pytest.mark.parametrize(
    ("line", "maps"),
    [
        ("-D mapred.map.tasks=4", 4),
        ("-D mapreduce.input.fileinputformat.split.maxsize=200", 5),
        ("-D mapreduce.job.maps=4 -D mapred.min.split.size=500", 2),
        ("-D mapreduce.job.maps=4 --split-size 100", 10),
    ],
)
def test_the_number_of_maps(stream, line, maps):
    parts = stream.given(text := "".join(f"{number:03}\tvalue\n" for number in range(100))).run(f"{line} -reducer NONE")
    assert len(parts) == maps and "".join(parts) == text


def test_a_command_is_cut_as_hadoop_cuts_it(stream):
    command = r"""sh -c 'cat >/dev/null; printf "<%s>" "$@"' - a\ b  "c 'd"e '' $HOME * |"""
    assert stream.run("-mapper", command) == ["<a\\><b><c 'd><e><$HOME><*><|>\t\n"]


def test_files_as_they_are_saved(stream):
    stream.given(b"\xef\xbb\xbfmark\r\ncr\rcaf\xe9\t\0\n\nlast", b"")
    Path("in/packed.gz").write_bytes(gzip.compress(b"\xff\n\x7f\n"))
    Path("in/_logs").write_text("hidden\n")
    expected = "\t\ncaf\udce9\t\0\ncr\t\nlast\t\nmark\t\n\x7f\t\n\udcff\t\n"
    assert stream.run("-mapper cat -reducer cat") == stream.run() == [expected]


def test_a_line_longer_than_any_pipe(stream):
    line = f"key\t{'v' * 3_000_000}\n"
    assert stream.given(line * 2).run("-mapper cat -reducer cat") == [line * 2]


def test_inputs_repeat_and_hold_globs_lists_and_uris(stream):
    stream.given(*(f"{number}\n" for number in range(7)))
    parts = stream.run("-reducer NONE", input=f"-input in/6 'in/[01]' -input 'in/{{2,3,9}},file://{Path.cwd()}/in/4'")
    assert parts == [f"{number}\t\n" for number in (6, 0, 1, 2, 3, 4)]


@pytest.mark.parametrize(
    "options",
    [
        "-D mapreduce.map.output.key.field.separator=. -D mapreduce.partition.keypartitioner.options=-k1,2",
        "-D map.output.key.field.separator=. -D mapred.text.key.partitioner.options=-k1,2",
        "-D map.output.key.field.separator=. -D num.key.fields.for.partition=2",
    ],
)
def test_keys_with_the_same_first_fields_share_a_part(stream, options):
    fields = "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=4"
    parts = stream.given(ADDRESSES).run(f"{fields} {options} {PARTITIONER} -numReduceTasks 12 -lazyOutput")
    assert sorted(map(str.split, parts)) == [["11.11.4.1"], ["11.12.1.1", "11.12.1.2"], ["11.14.2.2", "11.14.2.3"]]


@pytest.mark.parametrize(
    ("comparator", "options"),
    [
        ("mapreduce.job.output.key.comparator.class", "mapreduce.partition.keycomparator.options"),
        ("mapred.output.key.comparator.class", "mapred.text.key.comparator.options"),
    ],
)
def test_a_secondary_sort_through_a_combiner(stream, comparator, options):
    random = Random(2)
    rows = [(f"user{random.randrange(9)}", random.randint(-300, 300), place) for place in range(4000)]
    stream.given(*("".join("{}\t{}\t{}\n".format(*row) for row in half) for half in (rows[:2000], rows[2000:])))
    parts = stream.run(
        f"-D stream.num.map.output.key.fields=2 -D mapreduce.partition.keypartitioner.options=-k1,1 {PARTITIONER} "
        f"-D {comparator}={COMPARATOR} -D '{options}=-k1,1 -k2,2nr' -combiner cat -reducer cat -numReduceTasks 2"
    )
    rows.sort(key=lambda row: (row[0], -row[1]))
    # A digit's hash is odd or even as the digit is, and that of "user" is odd.
    assert parts == ["".join("{}\t{}\t{}\n".format(*row) for row in rows if int(row[0][4]) % 2 != n) for n in (0, 1)]


def test_keys_that_compare_equal_keep_their_bytes(stream):
    order = f"-D mapred.output.key.comparator.class={COMPARATOR} -D mapred.text.key.comparator.options=-k2,2nr"
    (part,) = stream.given(ADDRESSES).run(f"{order} -D map.output.key.field.separator=.")
    assert part.split() == ["11.14.2.3", "11.14.2.2", "11.12.1.2", "11.12.1.1", "11.11.4.1"]


def test_aggregate(stream):
    lines = "LongValueSum:n\t{0}\nDoubleValueSum:x\t{0}.5\nUniqValueCount:u\tsame\nValueHistogram:h\t{0}\n"
    parts = stream.given(lines.format(1) * 3, lines.format(20)).run("-mapper cat -reducer aggregate")
    assert parts == ["x\t25.0\nn\t23\nu\t1\nh\t2\t1\t3\t3\t2.0\t1.0\n"]
    assert "a key is Type:id, unlike 'Sum:n'" in stream.given("Sum:n\t1").failure("-reducer aggregate")
    assert "'LongValueSum:n' has a value that is not" in stream.given("LongValueSum:n\t1.5").failure(
        "-reducer aggregate"
    )


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [("Default", "deflate"), ("Gzip", "gz"), ("BZip2", "bz2"), ("ZStandard", "zst"), ("Snappy", "snappy")],
)
def test_compressed_parts_can_be_the_next_input(stream, codec, suffix):
    stream.given(text := "".join(f"{number:06}\tvalue\n" for number in range(30_000)))
    stream.run(f"-D mapred.output.compress=true -D mapred.output.compression.codec={codec}Codec")
    (part,) = Path("out").rename("packed").glob("part-*")
    assert part.name == f"part-00000.{suffix}" and part.stat().st_size < len(text) / 2
    assert stream.run(input="-input packed") == [text]


def test_the_environment(stream):
    Path("site.xml").write_text("<configuration><property><name>x-y</name><value>é</value></property></configuration>")
    show = "sh -c 'cat >/dev/null; env'"
    parts = stream.given("a\n", "b\n").run("-D 'my.name=a b=c' -conf site.xml -cmdenv A=1 -reducer NONE -mapper", show)
    for number, part in enumerate(parts):
        seen = dict(line.rstrip("\t").partition("=")[::2] for line in part.splitlines())
        job = seen["mapreduce_job_id"].removeprefix("job_")
        expected = {
            "my_name": "a b=c",
            "x_y": "é",
            "A": "1",
            "mapreduce_map_input_file": f"file:{Path.cwd()}/in/{number}",
            "map_input_file": f"file:{Path.cwd()}/in/{number}",
            "mapreduce_task_partition": str(number),
            "mapreduce_task_id": f"task_{job}_m_00000{number}",
            "mapreduce_task_attempt_id": f"attempt_{job}_m_00000{number}_0",
            "mapreduce_task_ismap": "true",
        }
        assert {name: seen[name] for name in expected} == expected
    assert len(parts) == 2
    second = stream.run("-numReduceTasks 2 -reducer", show)[1]
    assert "mapreduce_task_ismap=false\t" in second and "mapred_task_partition=1\t" in second
    assert "map_input_file" not in second


def test_a_files_name_stays_text(stream):
    name = "a b;$(touch made)`touch made`'\"*"
    Path("in/0").rename(f"in/{name}")
    assert stream.run("-mapper", "sh -c 'cat >/dev/null; echo \"${map_input_file##*/}\"'") == [f"{name}\t\n"]
    assert f"in/{name}\n" in stream.failure("-mapper false")
    assert not list(Path().rglob("made"))


def test_counters(stream):
    lines = ["reporter:counter:Lines,Seen,2", "reporter:counter:Lines,Seen,-1", "reporter:counter:map,input_records,5"]
    Path("said").write_text("\n".join([*lines, "reporter:counter:no good", "reporter:status:busy", lines[0]]))
    stream.given("a\n", "b\n").run("-file said -mapper", "sh -c 'cat - said >&2'")
    assert stream.stderr.endswith("\nLines.Seen=6\nprogram.map.input_records=10\n")
    assert "not counted: reporter:counter:no good" in stream.stderr and "busy" not in stream.stderr


def test_a_status_is_the_tasks():
    fastmr.context()._set_status("")
    assert list(fastmr.Command("echo reporter:status:half way >&2")([])) == []
    assert fastmr.context()._status == "half way"


def test_an_interrupted_job_resumes_unless_its_program_has_changed(stream):
    Path("map.sh").write_text('[ -e "$MARK" ] || { touch "$MARK"; sleep 60; }; cat')
    job = [
        *shlex.split("stream -input in -output out -mapper map.sh --scratch scratch"),
        "-cmdenv",
        f"MARK={Path.cwd()}/started",
    ]
    with subprocess.Popen([*FASTMR, *job, "-file", "map.sh"], stderr=subprocess.DEVNULL) as driver:
        wait_for(Path("started").exists, "the program to start")
        driver.kill()
    Path("other").write_text("tr a-z A-Z")
    assert "changed since it was interrupted" in refusal(*job, "-files", "other#map.sh", "--resume")
    fastmr_command(*job, "-file", "map.sh", "--resume")
    assert Path("out/part-00000").read_text() == "a\t1\nb\t2\nc\t\n"
    fastmr_command(*job, "-file", "map.sh", status=4)


def mrjob_step(stream, script, step, roles, line=""):
    """The flags are those that mrjob gives to Hadoop."""
    library = pytest.importorskip("mrjob.job", reason="needs mrjob, which does not run on Python 3.13 or later")
    script = Path(library.__file__).parent / "examples" / script
    commands = {role: f"'{sys.executable}' {script.name} --step-num={step} --{role}" for role in roles}
    flags = [word for role, command in ({"mapper": "cat"} | commands).items() for word in (f"-{role}", command)]
    return "".join(stream.run(f"-files {shlex.quote(f'{script}#{script.name}')} {line}", *flags)), script


def test_two_steps_of_mrjob_with_sorted_values_give_its_own_answer(stream):
    stream.given(text := prose(40))
    sorts = f"-D stream.num.map.output.key.fields=2 -D mapreduce.partition.keypartitioner.options=-k1,1 {PARTITIONER}"
    first, script = mrjob_step(stream, "mr_next_word_stats.py", 0, ["mapper", "combiner", "reducer"], sorts)
    second, _ = mrjob_step(stream.given(first), script.name, 1, ["reducer"], sorts)
    own = subprocess.run(
        [sys.executable, script, "--no-conf"],
        input=text,
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | {"TMPDIR": str(Path.cwd())},
    )
    assert sorted(second.splitlines()) == sorted(own.stdout.splitlines()) != []


def test_mrjob_finds_its_input_file(stream):
    counts, _ = mrjob_step(stream.given("a\n", "b\n"), "mr_count_lines_by_file.py", 0, ["mapper"], "-reducer NONE")
    pairs = [list(map(json.loads, line.split("\t"))) for line in counts.splitlines()]
    assert pairs == [[f"file:{Path.cwd()}/in/0", 1], [f"file:{Path.cwd()}/in/1", 1]]
