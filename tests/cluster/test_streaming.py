"""A Hadoop Streaming job on ssh hosts, which have neither its programs nor all of its input."""

import tarfile

from support.cluster import wait_for
from support.command import FASTMR

MAPPER = """setsid sleep 600 >/dev/null &
echo reporter:counter:hosts,$(hostname),1 >&2
awk -v file=${map_input_file##*/} -f lib/rest.awk"""


def test_files_and_archives_reach_the_hosts(cluster):
    for number, machine in enumerate([cluster.driver, *cluster.hosts]):
        (folder := machine.files / "home/numbers").mkdir()
        (folder / f"n{number}").write_text("".join(f"{n}\n" for n in range(1000 * number, 1000 * number + 1000)))
    home, seen = cluster.driver.files / "home", cluster.disk / "home"
    (home / "map.sh").write_text(MAPPER)
    (home / "rest.awk").write_text(r'{ print "LongValueSum:" file "\t" $1 }')
    with tarfile.open(home / "lib.tgz", "w:gz") as archive:
        archive.add(home / "rest.awk", "rest.awk")
    (cluster.shared / "hosts.txt").write_text("h1:1\nh2:1")
    job = "-files map.sh -archives lib.tgz#lib -mapper map.sh -reducer aggregate -numReduceTasks 2 -output out"
    hosts = ["--hosts", cluster.shared / "hosts.txt", "--workers", 0]
    done = cluster.driver.run(*FASTMR, "stream", *job.split(), "-input", seen / "numbers", *hosts, cwd=seen)
    lines = sorted(line for part in home.glob("out/part-*") for line in part.read_text().splitlines())
    assert lines == [f"n{number}\t{sum(range(1000 * number, 1000 * number + 1000))}" for number in range(3)]
    assert "hosts.h1=" in done.stderr and "hosts.h2=" in done.stderr
    for host in cluster.hosts:
        assert not host.processes("sleep 600")
        wait_for(lambda host=host: not host.processes("keeper.py") and not host.leftovers(), "the host to be clean")
