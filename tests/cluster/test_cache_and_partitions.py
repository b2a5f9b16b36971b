"""A daily job on hosts that share no disk with the driver, and hold the input between them."""

import sys

JOB = """
import os, fastmr

def parse(line):
    print("parsed", line)
    return {"day": line[0], "text": line}

rows = fastmr.read("input", hosts="hosts.txt", workers=0).map(parse).cache("cache")
rows.write("out", "jsonl", partition_by="day", part_size="1MB", overwrite="partitions")
"""


def test_spread_input_is_cached_on_the_driver_and_partitions_are_uploaded(cluster):
    files = cluster.driver.files
    (files / "job.py").write_text(JOB)
    (files / "hosts.txt").write_text("h1:1\nh2:1\n")
    for host, name in zip(cluster.hosts, "ba", strict=True):
        (host.files / "input").mkdir()
        (host.files / "input" / name).write_text(f"{name}1\n/{name}\n")
    cluster.driver.run(sys.executable, "job.py", cwd=cluster.disk)
    (cluster.hosts[0].files / "input" / "aa").write_text("/new\n")
    cluster.driver.run(sys.executable, "job.py", cwd=cluster.disk)
    assert [line for line in (files / "out/_log.txt").read_text().splitlines() if "parsed" in line] == ["parsed /new"]
    found = {day.name: "".join(map(type(day).read_text, sorted(day.iterdir()))) for day in files.glob("out/day=*")}
    assert found == {
        "day=a": '{"text":"a1"}\n',
        "day=b": '{"text":"b1"}\n',
        "day=%2F": '{"text":"/a"}\n{"text":"/new"}\n{"text":"/b"}\n',
    }
