"""What `fastmr stream` cannot do is refused by name before the job starts, and what it can ignore is named."""

from pathlib import Path

import pytest

KEY_FIELDS = "-partitioner KeyFieldBasedPartitioner -D mapred.text.key.partitioner.options"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("-mapper com.example.WordMapper", "mapper com.example.WordMapper is a Java class"),
        ("-combiner my.Sum", "combiner my.Sum is a Java class"),
        ("-reducer org.apache.hadoop.mapred.lib.LongSumReducer", "LongSumReducer is a Java class"),
        ("-partitioner com.example.KeyFieldBasedPartitioner", "partitioner com.example.KeyFieldBasedPartitioner"),
        ("-D mapred.output.key.comparator.class=a.b.Mine", "comparator a.b.Mine"),
        ("-D mapred.output.value.groupfn.class=a.b.Mine", "mapred.output.value.groupfn.class=a.b.Mine"),
        ("-inputformat SequenceFileAsTextInputFormat", "SequenceFileAsTextInputFormat"),
        ("-outputformat org.apache.hadoop.mapred.SequenceFileOutputFormat", "SequenceFileOutputFormat"),
        ("-D mapred.output.compress=true -D mapred.output.compression.codec=LzoCodec", "LzoCodec"),
        ("-io typedbytes", "typedbytes"),
        ("-D stream.reduce.output=rawbytes", "rawbytes"),
        ("-libjars mine.jar", "-libjars mine.jar"),
        ("-inputreader StreamXmlRecordReader,begin=a", "-inputreader StreamXmlRecordReader"),
        ("-D textinputformat.record.delimiter=,", "textinputformat.record.delimiter"),
        ("-D stream.map.input.ignoreKey=false", "stream.map.input.ignoreKey"),
        ("-dfs localhost:9000", "-fs localhost:9000"),
        ("-reducer aggregate -D mapred.output.key.comparator.class=KeyFieldBasedComparator "
         "-D mapred.text.key.comparator.options=-r", "aggregate with KeyFieldBasedComparator"),
        ("-mapper no-such-program", "no-such-program is neither shipped nor installed"),
        ("-mapper in/0", "Add -files in/0."),
        ("-mapper ' '", "empty command"),
        ("-numReduceTasks many", "'many'"),
        ("-numReduceTasks 99999999", "reducers at most"),
        ("-D stream.num.map.output.key.fields=0", "1 or more"),
        ("-D stream.map.output.field.separator=", "is empty"),
        ("-D mapred.output.compress=yes", "true or false"),
        (f"{KEY_FIELDS}=-k0", "'-k0'"),
        (f"{KEY_FIELDS}=-k1,x", "'-k1,x'"),
        ("-D name", "NAME=VALUE"),
        ("-cmdenv =1", "NAME=VALUE"),
        ("-conf in/0", "in/0 is not a configuration file"),
        ("-input missing", "missing does not exist"),
        (f"-input {'{a,b}' * 30}", "too many names"),
        ("-overwrite", "-overwrite"),
    ],
)  # fmt: skip
def test_refused(stream, line, named):
    assert named in stream.refusal(line)
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_one_line_names_all_that_is_ignored(stream):
    tuning = "-D mapreduce.map.memory.mb=4096 -D io.sort.mb=9 -D mapred.text.key.comparator.options=-r"
    assert stream.run(f"{tuning} -D my.own=1 -D mapred.job.name=mine -verbose") == ["a\t1\nb\t2\nc\t\n"]
    names = "-verbose, mapreduce.map.memory.mb, io.sort.mb, mapred.text.key.comparator.options"
    assert stream.stderr == f"fastmr: ignoring what does not apply here: {names}\n"


def test_a_failure_names_its_likely_cause(stream):
    Path("count.awk").write_text("{ print }")
    assert "count.awk was not shipped" in stream.failure("-mapper 'awk -f count.awk'")
    assert "No shell runs the reducer" in stream.failure("-reducer 'cat | sort'")
    assert "shell" not in stream.failure("-reducer", "false '|'")
