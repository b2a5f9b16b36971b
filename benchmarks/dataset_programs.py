"""The programs that datasets.py times, each in a process of its own: NAME INPUT OUTPUT WORKERS.

The peers call the same functions as the examples do. Each program leaves its answer as lines in the folder OUTPUT.
"""

import os
import sys
from functools import partial
from operator import add, itemgetter
from pathlib import Path

EXAMPLES = str(Path(__file__).parent.parent / "examples")
CLUSTERS, ROUNDS = 8, 10
sys.path.insert(0, EXAMPLES)


def _save(lines, output):
    os.mkdir(output)
    Path(output, "part-0").write_text("".join(f"{line}\n" for line in lines))


def _save_centres(centres, output):
    _save((" ".join(map(str, centre)) for centre in centres), output)


# A chain, and the same as a Job


def wordcount_job(input, output, workers):
    import fastmr

    def words(offset, line):
        for word in line.split():
            yield word, 1

    fastmr.Job(words, sum).run(input, output, workers=workers)


def wordcount_chain(input, output, workers):
    import fastmr

    words = fastmr.read(input, workers=workers).flat_map(str.split)
    words.map(lambda word: (word, 1)).reduce_by_key(add).write(output)


def jsonl_job(input, output, workers):
    import fastmr

    def sizes(offset, event):
        yield event["user"], event["bytes"]

    fastmr.Job(sizes, sum).run(fastmr.JsonLines(input), output, workers=workers)


def jsonl_chain(input, output, workers):
    import fastmr

    events = fastmr.read(fastmr.JsonLines(input), workers=workers)
    events.map(lambda event: (event["user"], event["bytes"])).reduce_by_key(add).write(output)


# The examples


def tfidf_fastmr(input, output, workers):
    from tfidf import tfidf

    import fastmr

    with fastmr.Session(workers=workers) as session:
        tfidf(session.read(input)).write(output)


def sessions_fastmr(input, output, workers):
    from log_sessions import sessions

    import fastmr

    sessions(fastmr.read(input, workers=workers)).write(output)


def kmeans_fastmr(input, output, workers):
    from kmeans import kmeans

    import fastmr

    with fastmr.Session(workers=workers) as session:
        _save_centres(kmeans(session.read(input), CLUSTERS, ROUNDS), output)


# PySpark's RDDs


def _spark_lines(input, output, workers):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, PYTHONPATH=EXAMPLES)
    from pyspark import SparkConf, SparkContext

    settings = {
        "spark.master": f"local[{workers}]",
        "spark.app.name": "datasets",
        "spark.driver.memory": "2g",
        "spark.local.dir": os.path.dirname(output),
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkContext(conf=SparkConf().setAll(settings.items())).textFile(",".join(_files(input)))


def _files(input):
    return sorted(map(str, Path(input).iterdir()))


def tfidf_spark(input, output, workers):
    from tfidf import by_word, occurrences, weight

    lines = _spark_lines(input, output, workers)
    documents = lines.count()
    counts = lines.flatMap(occurrences).reduceByKey(add).map(by_word).cache()
    holders = counts.map(lambda pair: (pair[0], 1)).reduceByKey(add)
    counts.join(holders).map(lambda pair: weight(pair, documents)).saveAsTextFile(output)


def sessions_spark(input, output, workers):
    from log_sessions import requests, sessions_of

    _spark_lines(input, output, workers).flatMap(requests).groupByKey().flatMap(sessions_of).saveAsTextFile(output)


def kmeans_spark(input, output, workers):
    import numpy as np
    from kmeans import added, assigned, vector

    points = _spark_lines(input, output, workers).map(vector).cache()
    centres = np.array(points.take(CLUSTERS))
    for _ in range(ROUNDS):
        for cluster, (total, count) in points.map(partial(assigned, centres)).reduceByKey(added).collect():
            centres[cluster] = total / count
    _save_centres(centres, output)


# Dask's bags


def _dask_lines(input, workers):
    """One pool serves all of a program's results."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    import dask.bag

    os.environ["PYTHONHASHSEED"] = "1"
    dask.config.set(scheduler="processes", pool=ProcessPoolExecutor(workers, get_context("spawn")), chunksize=1)
    return dask.bag.read_text(_files(input), encoding="utf-8")


def tfidf_dask(input, output, workers):
    from tfidf import by_word, occurrences, weight

    lines = _dask_lines(input, workers)
    documents = lines.count().compute()
    counts = lines.map(occurrences).flatten().pluck(0).frequencies().map(by_word)
    joined = counts.join(counts.pluck(0).frequencies(), itemgetter(0))
    weights = joined.starmap(lambda holders, count: weight((count[0], (count[1], holders[1])), documents))
    weights.to_textfiles(f"{output}/part-*", encoding="utf-8", last_endline=True)


def sessions_dask(input, output, workers):
    from log_sessions import requests, sessions_of

    groups = _dask_lines(input, workers).map(requests).flatten().groupby(itemgetter(0), shuffle="tasks")
    found = groups.starmap(lambda visitor, pairs: sessions_of((visitor, [visit for _, visit in pairs]))).flatten()
    found.to_textfiles(f"{output}/part-*", last_endline=True)


def kmeans_dask(input, output, workers):
    import numpy as np
    from kmeans import added, assigned, vector

    def add_pairs(one, other):
        return one[0], added(one[1], other[1])

    points = _dask_lines(input, workers).map(vector).persist()
    centres = np.array(points.take(CLUSTERS))
    for _ in range(ROUNDS):
        totals = points.map(partial(assigned, centres)).foldby(itemgetter(0), add_pairs).pluck(1).compute()
        for cluster, (total, count) in totals:
            centres[cluster] = total / count
    _save_centres(centres, output)


# Reading no more than is needed


def take(input, output, workers):
    import fastmr

    words = fastmr.read(input, workers=workers).filter(str.strip).map(str.split)
    _save(words.take(5), output)


def _daily(input, output, workers, cache):
    from log_sessions import requests

    import fastmr

    parsed = fastmr.read(input, workers=workers).flat_map(requests).filter(lambda pair: pair[1][1].endswith("7"))
    parsed = parsed.cache(cache) if cache else parsed
    parsed.map(lambda pair: (pair[1][1], 1)).reduce_by_key(add).write(output)


def daily_full(input, output, workers):
    _daily(input, output, workers, None)


def daily_cached(input, output, workers):
    _daily(input, output, workers, f"{input}.cache")


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], sys.argv[3], int(sys.argv[4]))
