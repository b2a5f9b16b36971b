"""Runs of several rounds on hosts with no shared scratch."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import roundsjob_answer
from support.cluster import finish, wait_for
from support.steering import parts


@pytest.fixture
def start(cluster, job):
    """Starts the pipeline. With a `padding` of 1 it also reads a round on the driver."""
    shutil.copy(Path(roundsjob_answer.__file__).with_name("roundsjob.py"), cluster.driver.files / "home")

    def start(hosts="h1:1\nh2:1", padding=0, **options):
        (cluster.shared / "hosts.txt").write_text(hosts)
        arguments = json.dumps([job.gates, job.output, padding, {"hosts": "hosts.txt", **options}], default=str)
        job.process = cluster.driver.start(sys.executable, cluster.disk / "home/roundsjob.py", arguments)

    return start


def succeeds(cluster, job, padding=0):
    finish(job.process)
    rows = b"".join(parts(job.output).values()).decode().splitlines()
    assert sorted(rows) == sorted(f"{key}\t{number}" for key, number in roundsjob_answer.expected(padding).items())
    alive = [machine for machine in (cluster.driver, *cluster.hosts) if machine.files.exists()]
    wait_for(lambda: not any(machine.leftovers() for machine in alive), "the scratch to go")
    return json.loads((job.output / "_report.json").read_text())


def kept(machine):
    return sorted(path.name for path in (machine.files / "tmp").rglob("round-2/part-*"))


def test_rounds_stay_on_the_hosts_and_a_broadcast_goes_there_once(cluster, job, start):
    job.set("hold-map1", "hold-map3")
    start(padding=5_000_000)
    job.reach("map1", "h1", "h2")
    job.clear("hold-map1")
    job.reach("map3", "h1", "h2")
    assert (len(kept(cluster.hosts[0])), kept(cluster.driver)) == (4, [])
    assert kept(cluster.hosts[0]) == kept(cluster.hosts[1])
    job.clear("hold-map3")
    report = succeeds(cluster, job, 5_000_000)
    assert [each["counters"]["map.remote_tasks"] for each in report["rounds"]] == [0] * 5
    assert all(5_000_000 < host.received() < 6_000_000 for host in cluster.hosts)


@pytest.mark.parametrize("phase", ["map2", "reduce3"])
def test_a_host_may_die_in_any_round_and_then_another(cluster, job, start, phase):
    cluster.add_host()
    job.set("hold-map1", f"hold-{phase}", "hold-map4")
    start("h1:1\nh2:1\nh3:1", padding=1, _host_timeout=3)
    job.reach("map1", "h1", "h2", "h3")
    job.clear("hold-map1")
    for gate, host in ((phase, cluster.hosts[0]), ("map4", cluster.hosts[1])):
        job.reach(gate, host.name)
        host.kill()
        job.clear(f"hold-{gate}")
    succeeds(cluster, job, 1)
    assert len(job.attempts("map1")) == 4


def test_the_driver_keeps_the_second_copy_for_a_lone_host(cluster, job, start):
    job.set("hold-map3")
    start("h1:1")
    job.reach("map3", "h1")
    assert len(kept(cluster.driver)) == 4
    job.clear("hold-map3")
    succeeds(cluster, job)


@pytest.mark.parametrize("resume", [True, False])
def test_a_killed_pipeline_goes_on_from_its_last_round_or_afresh_and_leaves_no_scratch(cluster, job, start, resume):
    job.set("hold-map1", "hold-reduce3")
    start()
    job.reach("map1", "h1", "h2")
    job.clear("hold-map1")
    job.reach("reduce3", "h1", "h2")
    cluster.driver.processes("roundsjob")[-1].kill()
    wait_for(lambda: not any(host.processes("python") for host in cluster.hosts), "the workers to end")
    job.clear("hold-reduce3")
    if resume:  # One copy of each part is enough.
        for part in (cluster.hosts[0].files / "tmp").rglob("round-2/part-*"):
            part.write_bytes(b"cut")
    maps = len(job.attempts("map3"))
    start(resume=resume)
    report = succeeds(cluster, job)
    assert [each["resumed"] for each in report["rounds"]] == [resume, resume, False, False, False]
    assert (len(job.attempts("reduce2")), len(job.attempts("map3"))) == ((4, maps) if resume else (8, 2 * maps))


def test_a_damaged_part_is_read_from_its_other_copy(cluster, job, start):
    job.set("hold-map1", "hold-map3")
    start()
    job.reach("map1", "h1", "h2")
    job.clear("hold-map1")
    job.reach("map3", "h1", "h2")
    for part in (cluster.hosts[0].files / "tmp").rglob("round-2/part-*"):
        part.write_bytes(part.read_bytes()[:30] + bytes(part.stat().st_size - 30))
    job.clear("hold-map3")
    assert succeeds(cluster, job)["rounds"][2]["counters"]["map.remote_tasks"]
