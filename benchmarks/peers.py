"""One workload on one other engine, written as its users would: peers.py RECIPE INPUT OUTPUT CORES MEMORY_MB

A recipe is named `<workload>_<engine>`. It imports its own engine, so that no run pays for another's.
The `_floor` recipes give no answer: they do only the work that no engine can avoid.
"""

import os
import sys
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path

PATTERN = "xyz"
# Read as a table of one column: this separator never occurs, and nothing is quoted.
NO_SEPARATOR = "\x01"


@dataclass
class Setting:
    files: list[str]
    output: str
    cores: int
    memory_mb: int


def command_for(recipe, folder, output, cores, memory_mb):
    """The command that runs a recipe. A command-line tool is started without Python, which would slow it."""
    tools = {
        "sort_gnu": ["sort", f"--parallel={cores}", f"--buffer-size={memory_mb}M"],
        "grep_gnu": ["grep", "-Fh", PATTERN],
        "grep_ripgrep": ["rg", f"--threads={cores}", "-F", "--no-filename", PATTERN],
    }
    if recipe in tools:
        return ["sh", "-c", 'LC_ALL=C "$@" > "$0"', output, *tools[recipe], *sorted(folder.iterdir())]
    return [sys.executable, __file__, recipe, folder, output, cores, memory_mb]


def _row(key, value):
    return f"{key}\t{value}"


def _save(rows, setting):
    with open(setting.output, "w", encoding="utf-8") as file:
        file.writelines(f"{_row(key, value)}\n" for key, value in rows)


def _in_pool(function, setting):
    from multiprocessing import Pool

    with Pool(setting.cores) as pool:
        yield from pool.imap_unordered(function, setting.files)


def _lines(path):
    return open(path, encoding="utf-8", newline="\n")


def _lengths(line):
    length = len(line)
    return [(word, length) for word in line.split()]


# DuckDB


def _duckdb(query, setting):
    import duckdb

    database = duckdb.connect()
    database.execute(f"""
        set threads = {setting.cores};
        set memory_limit = '{setting.memory_mb}MiB';
        set temp_directory = '{setting.output}.spill';
        set enable_progress_bar = false;
        create view lines as from read_csv({setting.files}, auto_detect = false, header = false,
            columns = {{line: varchar}}, delim = '{NO_SEPARATOR}', quote = '', escape = '');
        copy ({query}) to '{setting.output}' (header false, delimiter '\t', quote '', escape '');
    """)


def sort_duckdb(setting):
    _duckdb("from lines order by line nulls first", setting)


def wordcount_duckdb(setting):
    words = "select unnest(split(line, ' ')) as word from lines"
    _duckdb(f"select word, count(*) from ({words}) where word != '' group by word", setting)


# Polars


def _polars(transform, setting):
    os.environ["POLARS_MAX_THREADS"] = str(setting.cores)
    import polars

    lines = polars.scan_csv(
        setting.files, schema={"line": polars.String}, has_header=False, separator=NO_SEPARATOR, quote_char=None
    )
    result = transform(lines, polars.col("line"))
    result.sink_csv(setting.output, separator="\t", include_header=False, quote_style="never")


def sort_polars(setting):
    _polars(lambda lines, line: lines.sort(line), setting)


def wordcount_polars(setting):
    _polars(
        lambda lines, line: lines.select(line.str.split(" ").explode()).filter(line != "").group_by(line).len(), setting
    )


# Spark


def spark_session(setting):
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = sys.executable
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": f"local[{setting.cores}]",
        "spark.driver.memory": f"{setting.memory_mb}m",
        "spark.local.dir": os.path.dirname(setting.output),
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def _spark_lines(setting):
    return spark_session(setting).sparkContext.textFile(",".join(setting.files))


def sort_spark(setting):
    spark_session(setting).read.text(setting.files).orderBy("value").write.text(setting.output)


def wordcount_spark(setting):
    counts = _spark_lines(setting).flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(int.__add__)
    counts.map(lambda pair: _row(*pair)).saveAsTextFile(setting.output)


def index_spark(setting):
    groups = _spark_lines(setting).flatMap(_lengths).groupByKey()
    groups.map(lambda group: _row(group[0], sorted(set(group[1])))).saveAsTextFile(setting.output)


# Dask


def wordcount_dask(setting):
    from dask.bag import read_text

    counts = read_text(setting.files, blocksize="32MB", encoding="utf-8").map(str.split).flatten().frequencies()
    _save(counts.compute(scheduler="processes", num_workers=setting.cores), setting)


# multiprocessing, by hand


def _count_words(path):
    counts = Counter()
    with _lines(path) as lines:
        for line in lines:
            counts.update(line.split())
    return counts


def wordcount_pool(setting):
    counts = Counter()
    for share in _in_pool(_count_words, setting):
        counts.update(share)
    _save(sorted(counts.items()), setting)


def _group_lengths(path):
    groups = defaultdict(list)
    with _lines(path) as lines:
        for line in lines:
            for word, length in _lengths(line[:-1]):
                groups[word].append(length)
    return groups


def index_pool(setting):
    groups = defaultdict(list)
    for share in _in_pool(_group_lengths, setting):
        for word, lengths in share.items():
            groups[word].extend(lengths)
    _save(((word, sorted(set(groups[word]))) for word in sorted(groups)), setting)


# Floors


def _blocks(path):
    block = bytearray(256 << 10)
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(block):
            yield memoryview(block)[:size]


def _read(path):
    deque(_blocks(path), maxlen=0)


def _copy(folder, sync, path):
    with open(Path(folder, Path(path).name), "wb") as copy:
        copy.writelines(_blocks(path))
        copy.flush()
        if sync:
            os.fsync(copy.fileno())


def _drain(mapper, path):
    discard = deque(maxlen=0).extend
    with _lines(path) as lines:
        for line in lines:
            discard(mapper(0, line))


def read_floor(setting):
    list(_in_pool(_read, setting))


def copy_floor(setting, sync=False):
    os.mkdir(setting.output)
    list(_in_pool(partial(_copy, setting.output, sync), setting))


def synced_copy_floor(setting):
    copy_floor(setting, sync=True)


def wordcount_floor(setting):
    from python_jobs import words

    list(_in_pool(partial(_drain, words), setting))


def index_floor(setting):
    from python_jobs import line_lengths

    list(_in_pool(partial(_drain, line_lengths), setting))


if __name__ == "__main__":
    recipe, folder, output, cores, memory_mb = sys.argv[1:]
    globals()[recipe](Setting(sorted(map(str, Path(folder).iterdir())), output, int(cores), int(memory_mb)))
