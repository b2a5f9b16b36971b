"""One everyday job on one engine, as its users would write it.

    everyday_engines.py ENGINE JOB OUTPUT CORES MEMORY INPUT...

fastmr, Spark's RDDs and Dask's bags run the same Python on each record. Where the work is on whole tables, Spark and
Dask use their data frames. All write rows without a header, or Parquet.
"""

import json
import os
import sys
from collections import namedtuple
from itertools import pairwise
from operator import add

Request = namedtuple("Request", "ms bytes path")
COLUMNS = ["visitor", "ts", "path", "status", "bytes", "ms", "agent"]
STEPS, DAMPING, IDLE_SECONDS = 10, 0.85, 1800


def traffic(_, event):
    yield event["visitor"], event["bytes"]


def bigrams(_, line):
    for bigram in pairwise(line.split()):
        yield bigram, 1


def times(_, event):
    yield event["visitor"], event["ts"]


def requests(_, event):
    yield event["visitor"], Request(event["ms"], event["bytes"], event["path"])


def successes(_, event):
    if event["status"] == 200:
        yield None, event


def visits(ordered_times):
    return 1 + sum(later - earlier > IDLE_SECONDS for earlier, later in pairwise(ordered_times))


def on_fastmr(job, paths, output, cores, memory):
    import fastmr

    options = {"workers": cores, "fsync": False, "progress": False, "memory": memory or None}
    if job == "join":
        return fastmr.jobs.join(*paths, output, on="visitor", output_format="csv", **options)
    if job == "pagerank":
        return fastmr.jobs.pagerank(paths[0], output, iterations=STEPS, **options)
    work, input = fastmr.Job(traffic, sum), paths[0] if job == "bigrams" else fastmr.JsonLines(paths[0])
    if job == "csv-sum":
        input = fastmr.Csv(paths[0], types={"bytes": int})
    elif job == "bigrams":
        work = fastmr.Job(bigrams, lambda bigram, ones: [(" ".join(bigram), sum(ones))], combiner=sum)
    elif job == "sessions":
        work = fastmr.Job(times, lambda visitor, ordered: [(visitor, visits(ordered))], sort_values=True)
    elif job == "objects":
        work = fastmr.Job(requests, lambda visitor, made: [(visitor, max(made).bytes)])
    elif job == "to-parquet":
        work = fastmr.Job(successes)
        options.update(reducers=0, output_format=fastmr.ParquetOutput(key=None, value=COLUMNS))
    elif job == "parquet-sum":
        work = fastmr.Job(batch_mapper=lambda rows: (rows["item"], rows["cents"]), reducer=sum)
        input = fastmr.Parquet(paths[0])
    return work.run(input, output, **options)


def _pagerank_sql(size):
    """One step, from the views `ranks`, `edges` and `degrees`."""
    spare = "select coalesce(sum(rank), 0) from ranks anti join degrees on v = a"
    shares = "select b, sum(rank / degree) as share from edges join degrees using (a) join ranks on v = a group by b"
    rank = f"({1 - DAMPING} + {DAMPING} * ({spare})) / {size} + {DAMPING} * coalesce(share, 0)"
    return f"select v, {rank} as rank from ranks left join ({shares}) on v = b"


DEGREES = "select a, count(*) as degree from edges group by a"
VERTICES = "select a as v from edges union select b from edges"


def on_duckdb(job, paths, output, cores, _memory):
    import duckdb

    database, source = duckdb.connect(config={"threads": cores}), f"'{paths[0]}'"
    database.execute("set enable_progress_bar = false")
    query, settings = f"select visitor, sum(bytes) from {source} group by 1", "header false, delimiter '\t', quote ''"
    if job == "bigrams":
        lines = f"read_csv('{paths[0]}/*', columns={{line: varchar}}, delim='\x01', quote='', auto_detect=false)"
        words = f"select list_filter(split(line, ' '), lambda word: word != '') as words from {lines}"
        pairs = f"select unnest(words[:-2]) as one, unnest(words[2:]) as other from ({words})"
        query = f"select one || ' ' || other, count(*) from ({pairs}) group by one, other"
    elif job == "sessions":
        gaps = f"select visitor, ts - lag(ts) over (partition by visitor order by ts) as gap from {source}"
        query = f"select visitor, 1 + count(*) filter (gap > {IDLE_SECONDS}) from ({gaps}) group by 1"
    elif job == "objects":
        query = f"select visitor, arg_max(bytes, (ms, bytes)) from {source} group by 1"
    elif job == "to-parquet":
        query, settings = f"from {source} where status = 200", "format parquet"
    elif job == "parquet-sum":
        query = f"select item, sum(cents) from {source} group by 1"
    elif job == "join":
        left, right = (f"read_csv('{path}', all_varchar=true)" for path in paths)
        query, settings = f"from {left} as events join {right} as users using (visitor)", "format csv"
    elif job == "pagerank":
        database.execute(
            f"create table edges as select distinct * from read_csv({source}, delim=' ', names=['a', 'b'])"
        )
        database.execute(f"create table degrees as {DEGREES}")
        database.execute(f"create table ranks as select v, 1 / count(*) over () as rank from ({VERTICES})")
        (size,) = database.execute("select count(*) from ranks").fetchone()
        for _ in range(STEPS):
            database.execute(f"create or replace table ranks as {_pagerank_sql(size)}")
        query = "from ranks"
    os.mkdir(output)
    database.execute(f"copy ({query}) to '{output}/part-0' ({settings})")


def _row_job(job):
    """For Spark and Dask: the parser of a line, the mapper, and the function of a key's values, if not a sum."""
    if job == "csv-sum":
        return (lambda line: {"visitor": (row := line.split(","))[0], "bytes": int(row[4])}), traffic, None
    return {
        "bigrams": (str, lambda _, line: [(" ".join(pair), one) for pair, one in bigrams(0, line)], None),
        "sessions": (json.loads, times, lambda values: visits(sorted(values))),
        "objects": (json.loads, requests, lambda values: max(values).bytes),
    }.get(job, (json.loads, traffic, None))


def _is_data(line):
    return not line.startswith("visitor,ts,")


def _tabbed(pair):
    return f"{pair[0]}\t{pair[1]}"


def on_spark(job, paths, output, cores, _memory):
    import peers

    spark = peers.spark_session(peers.Setting(paths, output, cores, 8000))
    if job == "to-parquet":
        spark.read.json(paths[0]).where("status = 200").write.parquet(output)
    elif job == "parquet-sum":
        spark.read.parquet(paths[0]).groupBy("item").sum("cents").write.csv(output, sep="\t")
    elif job == "join":
        left, right = (spark.read.csv(path, header=True) for path in paths)
        left.join(right, "visitor").write.csv(output, header=True)
    elif job == "pagerank":
        spark.conf.set("spark.sql.shuffle.partitions", 2 * cores)
        spark.read.csv(paths[0], "a long, b long", sep=" ").distinct().cache().createTempView("edges")
        spark.sql(DEGREES).cache().createTempView("degrees")
        size = (vertices := spark.sql(VERTICES).cache()).count()
        ranks = vertices.selectExpr("v", f"1d / {size} as rank")
        for _ in range(STEPS):
            ranks.localCheckpoint().createOrReplaceTempView("ranks")
            ranks = spark.sql(_pagerank_sql(size))
        ranks.write.csv(output, sep="\t")
    else:
        parse, mapper, summary = _row_job(job)
        pairs = spark.sparkContext.textFile(paths[0]).filter(_is_data).flatMap(lambda line: mapper(0, parse(line)))
        totals = pairs.groupByKey().mapValues(summary) if summary else pairs.reduceByKey(add)
        totals.map(_tabbed).saveAsTextFile(output)


def on_dask(job, paths, output, cores, _memory):
    import dask

    dask.config.set(
        scheduler="threads" if job in ("parquet-sum", "join", "pagerank") else "processes", num_workers=cores
    )
    os.mkdir(output)
    if job in ("to-parquet", "parquet-sum", "join", "pagerank"):
        return _on_dask_frames(job, paths, output)
    from dask.bag import read_text

    parse, mapper, summary = _row_job(job)
    source = f"{paths[0]}/*" if job == "bigrams" else paths[0]
    lines = read_text(source, blocksize=None if job == "gzip-sum" else "32MB", encoding="utf-8").filter(_is_data)
    pairs = lines.map(lambda line: list(mapper(0, parse(line)))).flatten()
    if summary:
        groups = pairs.groupby(lambda pair: pair[0], shuffle="tasks")
        totals = groups.starmap(lambda key, group: (key, summary(value for _, value in group)))
    else:
        totals = pairs.foldby(0, lambda total, pair: total + pair[1], 0, add, 0)
    return totals.map(_tabbed).to_textfiles(f"{output}/part-*")


def _on_dask_frames(job, paths, output):
    import dask.dataframe as frames

    plain = {"sep": "\t", "header": False}
    if job == "to-parquet":
        events = frames.read_json(paths[0], blocksize=32 << 20, precise_float=True)
        events[events.status == 200].to_parquet(output, write_index=False, name_function="part-{}".format)
    elif job == "parquet-sum":
        frames.read_parquet(paths[0]).groupby("item").cents.sum().to_csv(f"{output}/part-*", **plain)
    elif job == "join":
        left, right = (frames.read_csv(path, dtype=str) for path in paths)
        left.merge(right, on="visitor").to_csv(f"{output}/part-*", index=False)
    else:
        edges = frames.read_csv(paths[0], sep=" ", names=["a", "b"]).drop_duplicates().persist()
        degrees = edges.groupby("a").size().compute()
        vertices = degrees.index.union(edges.b.unique().compute())
        ranks = degrees.reindex(vertices).isna() * 0.0 + 1 / len(vertices)
        for _ in range(STEPS):
            shares = (ranks / degrees).dropna().rename("share").to_frame()
            incoming = edges.merge(shares, left_on="a", right_index=True).groupby("b").share.sum().compute()
            base = (1 - DAMPING + DAMPING * ranks.drop(degrees.index).sum()) / len(vertices)
            ranks = base + DAMPING * incoming.reindex(vertices, fill_value=0)
        ranks.to_csv(f"{output}/part-0", **plain)


if __name__ == "__main__":
    engine, job, output, cores, memory, *paths = sys.argv[1:]
    globals()[f"on_{engine}"](job, paths, output, int(cores), int(memory))
