"""Partitions and caches where there are no folders, and names travel in URLs."""

import fastmr


def test_partitions_are_written_replaced_and_read(bucket):
    def write(days, text, **options):
        rows = fastmr.Items([{"day": day, "text": text} for day in days])
        format = fastmr.ParquetOutput(key=None, value=["day", "text"])
        options |= {"output_format": format, "partition_by": "day", "reducers": 1, "inline": True}
        return fastmr.Job().run(rows, bucket.url("out"), **options)

    def read(input):
        return {row["day"]: row["text"] for _, row in fastmr.Job().collect(input, inline=True)}

    write(["../a b?#%é", ""], "old")
    assert read(write(["", None], "new", overwrite="partitions", part_size="1MB")) == {"": "new", None: "new"}
    assert read(fastmr.Parquet(bucket.url("out"), partitions=True)) == {"../a b?#%é": "old", "": "new", None: "new"}
    write(["z"], "last", overwrite=True)
    assert [name for name in bucket.objects("out") if "part-" in name] == ["day=z/part-00000.parquet"]


def test_a_cache_of_objects(s3, tmp_path):
    lines = fastmr.read(s3.url("in"), inline=True).cache(tmp_path)
    s3.put("in/b", b"b\n")
    assert lines.collect() == ["b"]
    s3.put("in/a", b"a\n")
    result = lines.write(tmp_path / "out")
    assert (result.counters["output.records"], result.report["rounds"][0]["counters"]["map.input_records"]) == (2, 1)
