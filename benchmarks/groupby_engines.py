"""The entrants of groupby.py, written as their users would: groupby_engines.py RECIPE FILE OUTPUT CORES MEMORY_MB"""

import json
import sys
from operator import add, itemgetter

from peers import Setting, _save, _spark_lines


def _run(job, source, setting):
    job.run(source, setting.output, workers=setting.cores, fsync=False, progress=False)


def jsonl_fastmr(setting):
    import fastmr

    def mapper(offset, event):
        yield event["user"], event["bytes"]

    _run(fastmr.Job(mapper, sum), fastmr.JsonLines(setting.files), setting)


def jsonl_spark(setting):
    totals = _spark_lines(setting).map(json.loads).map(itemgetter("user", "bytes")).reduceByKey(add)
    totals.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(setting.output)


def jsonl_dask(setting, parse=json.loads):
    from dask.bag import read_text

    events = read_text(setting.files, blocksize="32MB", encoding="utf-8").map(parse)
    totals = events.foldby(itemgetter("user"), lambda total, event: total + event["bytes"], 0, add, 0)
    _save(totals.compute(scheduler="processes", num_workers=setting.cores), setting)


def jsonl_dask_msgspec(setting):
    from msgspec.json import decode

    jsonl_dask(setting, decode)


def parquet_fastmr(setting):
    import fastmr

    job = fastmr.Job(batch_mapper=lambda batch: (batch["key"], batch["value"]), reducer=sum)
    _run(job, fastmr.Parquet(setting.files), setting)


def parquet_duckdb(setting):
    import duckdb

    duckdb.execute(f"""
        set threads = {setting.cores};
        set enable_progress_bar = false;
        copy (select key, sum(value) from read_parquet({setting.files}) group by key)
        to '{setting.output}' (header false, delimiter '\t');
    """)


if __name__ == "__main__":
    recipe, source, output, cores, memory_mb = sys.argv[1:]
    globals()[recipe](Setting([source], output, int(cores), int(memory_mb)))
