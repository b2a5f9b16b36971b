"""Input, output and code reach the right place whether or not the hosts share a disk."""

import gzip
import shutil
import sys

import pytest
from support.cluster import wait_for
from support.command import FASTMR
from support.steering import FILES, MAPS, REDUCERS, parts, write_input

NAMES = list(FILES)


def test_shared_paths_give_the_local_bytes_and_leave_nothing_behind(cluster, job):
    job.set("hold-map")
    job.start("h1:1\r\n# spare\r\nroot@h2 slots=1\r\nlocalhost:1\r\n")
    job.map_on("h1", "h2", "driver")
    counters = job.succeeds()
    assert (counters["map.local_tasks"], counters.get("map.remote_tasks", 0)) == (MAPS, 0)
    for machine in (cluster.driver, *cluster.hosts):
        wait_for(lambda machine=machine: not machine.processes("python") and not machine.leftovers(), "the clean-up")
    assert [(host.folder / "sshd.log").read_text().count("Accepted") for host in cluster.hosts] == [1, 1]
    assert parts(job.output) == job.local_parts()


def test_input_and_output_on_the_driver_alone(cluster, job):
    write_input(cluster.driver.files / "input")
    job.input, job.output = cluster.disk / "input", cluster.disk / "output"
    job.set("hold-map")
    job.start()
    job.map_on("h1", "h2")
    counters = job.succeeds()
    assert (counters.get("map.local_tasks", 0), counters["map.remote_tasks"]) == (0, MAPS)
    assert not any((host.files / "output").exists() for host in cluster.hosts)


def spread(cluster, job, *shares):
    job.input = cluster.disk / "input"
    for machine, names in zip((cluster.driver, *cluster.hosts), shares, strict=True):
        if names:
            write_input(machine.files / "input", names)


def test_spread_input_is_mapped_where_it_lies(cluster, job):
    spread(cluster, job, [], NAMES[:3], NAMES[3:])
    job.set("hold-map")
    job.start("h1:3\nh2:3")
    job.wait(lambda: len(job.attempts("map")) == MAPS, "all maps")
    job.clear("hold-map")
    assert job.succeeds()["map.local_tasks"] == MAPS
    assert [host for _, host in sorted(job.attempts("map"))] == ["h1"] * 3 + ["h2"] * 3


def test_an_idle_host_streams_from_the_one_that_holds_the_input(cluster, job):
    spread(cluster, job, [], NAMES, [])
    job.set("hold-map")
    job.start()
    job.map_on("h1", "h2")
    counters = job.succeeds()
    assert counters["map.remote_tasks"] == len(job.attempts("map", "h2"))
    assert counters["map.local_tasks"] == len(job.attempts("map", "h1"))


@pytest.mark.parametrize("holder", ["driver", "h1"])
def test_one_compressed_file_is_shared_among_hosts(cluster, job, holder):
    machine = cluster.driver if holder == "driver" else cluster.hosts[0]
    (machine.files / "input").mkdir()
    (machine.files / "input/all.gz").write_bytes(gzip.compress("".join(FILES.values()).encode()))
    job.input = cluster.disk / "input"
    job.set("hold-map")
    job.start()
    job.map_on("h1", "h2")
    assert job.succeeds()["map.input_bytes"] == sum(map(len, FILES.values()))


def test_copies_count_once_and_files_that_the_driver_lacks_count_too(cluster, job):
    spread(cluster, job, NAMES[:2], NAMES[1:4], NAMES[3:])
    job.start()
    job.succeeds()


@pytest.mark.parametrize("first", ["driver", "h1"], ids=["the driver by its name", "an exact copy"])
def test_a_quick_host_with_the_drivers_files_does_not_hide_a_slow_hosts_part(cluster, job, first):
    spread(cluster, job, NAMES[:3], [], NAMES[3:])
    shutil.copytree(cluster.driver.files / "input", cluster.hosts[0].files / "input")
    job.slow_login(cluster.hosts[1])
    job.start(f"{first}:1\nh2:1")
    job.wait(lambda: len(job.attempts("reduce")) == REDUCERS, "a whole job on the driver's part")
    job.clear("slow")
    job.succeeds()


def test_different_files_under_one_name_are_not_taken_for_copies(cluster, job):
    spread(cluster, job, [], NAMES, [])
    (cluster.hosts[1].files / "input").mkdir()
    (cluster.hosts[1].files / "input" / NAMES[0]).write_text(FILES[NAMES[0]].replace("w", "x"))
    job.start()
    assert NAMES[0] in job.fails()


@pytest.mark.parametrize("on_driver", [[], NAMES[:1]], ids=["none on the driver", "some on the driver"])
def test_spread_input_is_not_short_counted_when_a_host_is_down(cluster, job, on_driver):
    spread(cluster, job, on_driver, NAMES[:3], NAMES[3:])
    job.start("h1:1\nh2:1 ssh_port=23")
    assert "h2" in job.fails()


def test_the_death_of_the_only_holder_fails_the_job(cluster, job):
    spread(cluster, job, [], NAMES[:3], NAMES[3:])
    job.set("hold-map")
    job.start(_host_timeout=3)
    job.reach("map", "h1", "h2")
    cluster.hosts[1].kill()
    job.clear("hold-map")
    assert "h2" in job.fails()


def test_a_copy_takes_over_from_a_dead_holder(cluster, job):
    spread(cluster, job, [], NAMES, NAMES[3:])
    job.set("hold-map")
    job.start(_host_timeout=3)
    job.reach("map", "h1", "h2")
    cluster.hosts[1].kill()
    job.clear("hold-map")
    job.succeeds()


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_the_shuffle_bypasses_the_driver_and_may_be_compressed(cluster, job, codec):
    job.stop_at_reduce(mapper="padded", shuffle_compression=codec)
    job.clear("hold-reduce")
    assert job.succeeds()["shuffle.bytes"] > 30_000_000
    between_hosts = sum(host.received() for host in cluster.hosts)
    assert between_hosts < 1_000_000 if codec else between_hosts > 2_000_000
    assert cluster.driver.received() < 500_000


PROJECT = {
    "rules/__init__.py": "",
    "rules/stem.py": "def stem(word):\n    return word.rstrip('s')\n",
    "late.py": "def shout(word):\n    return word.upper()\n",
    "kinds.py": "import dataclasses\n@dataclasses.dataclass\nclass Seen:\n    times: int\n",
    "stop.txt": "the\n",
    "words.txt": "the cats\nthe cat\n",
    "job.py": """
import fastmr
from kinds import Seen
from rules.stem import stem

def mapper(_, line):
    import late
    with open(fastmr.context().file("stop.txt")) as file:
        stop = file.read().split()
    print("noise")
    return [(late.shout(stem(word)), Seen(1)) for word in line.split() if word not in stop]

job = fastmr.Job(mapper, lambda word, seen: [(word, sum(each.times for each in seen))])
if __name__ == "__main__":
    print(list(job.collect("words.txt", hosts="hosts.txt", files=["stop.txt"])))
""",
    "hosts.txt": "h1\n",
}


def test_modules_and_side_files_travel(cluster):
    for name, text in PROJECT.items():
        (cluster.driver.files / name).parent.mkdir(exist_ok=True)
        (cluster.driver.files / name).write_text(text)
    assert cluster.driver.run(sys.executable, "job.py", cwd=cluster.disk).stdout == "[('CAT', 2)]\n"
    command = ["run", "job.py", "words.txt", "-o", "out", "--hosts", "hosts.txt", "--file", "stop.txt"]
    cluster.driver.run(*FASTMR, *command, cwd=cluster.disk)
    assert parts(cluster.driver.files / "out") == {"part-00000": b"CAT\t2\n"}


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "on the driver"])
def test_a_job_of_many_rounds(cluster, shared):
    (cluster.shared / "hosts.txt").write_text("h1:1\nh2:1\n")
    (cluster.shared / "edges").write_text("".join(f"{n} {n + 2}\n" for n in range(20)))
    shutil.copy(cluster.shared / "edges", cluster.driver.files)
    folder, files = (cluster.shared,) * 2 if shared else (cluster.disk, cluster.driver.files)
    cluster.driver.run(*FASTMR, "components", folder / "edges", "-o", folder / "out", "--hosts", "hosts.txt")
    rows = b"".join(parts(files / "out").values()).decode().splitlines()
    assert sorted(rows) == sorted(f"{n}\t{n % 2}" for n in range(22))
