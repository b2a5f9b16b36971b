"""A dataset on hosts with no shared scratch, one of which holds a file that the driver lacks."""

import sys

PROGRAM = """
from operator import add
from typing import NamedTuple
import sys
import fastmr

class Total(NamedTuple):
    rest: int
    total: int

with fastmr.Session(hosts="hosts.txt", workers=0, reducers=3, split_size=2000) as session:
    lines = session.read(sys.argv[1])
    assert lines.filter(lambda line: line.endswith("999")).take(2) == ["999", "1999"]
    pairs = lines.pipe("cat").map(lambda line: (int(line) % 7, int(line))).cache()
    totals = pairs.reduce_by_key(add)
    expected = [Total(rest, sum(range(rest, 3000, 7))) for rest in range(7)]
    found = totals.map(Total._make).collect()
    assert found == expected and type(found[0]) is Total
    joined = pairs.join(totals).map(lambda pair: pair[1][0]).distinct().sort(reverse=True)
    parts = joined.write("out").files
    assert [int(line) for part in parts for line in open(part)] == list(reversed(range(3000)))
"""


def test_a_session_runs_on_hosts(cluster):
    for number, machine in enumerate([cluster.driver, *cluster.hosts]):
        (folder := machine.files / "home/numbers").mkdir()
        (folder / f"{number}.txt").write_text("".join(f"{n}\n" for n in range(1000 * number, 1000 * number + 1000)))
    (cluster.shared / "hosts.txt").write_text("h1:1\nh2:1")
    cluster.driver.run(sys.executable, "-c", PROGRAM, cluster.disk / "home/numbers")
