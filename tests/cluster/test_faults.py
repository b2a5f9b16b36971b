"""Hosts die, are cut off and go bad. The job gives the sequential answer with exact counters, or a clear failure."""

import os
import signal
from collections import Counter

import pytest
from support.cluster import finish, wait_for
from support.steering import LINES, MAPS, REDUCERS, parts, write_input

from fastmr.spec import MAP_OUTPUT


def map_files(host):
    return list((host.files / "tmp").rglob(MAP_OUTPUT))


def gone(*machines):
    wait_for(lambda: not any(machine.processes("python") for machine in machines), "the workers to end")


@pytest.mark.parametrize("shared", [True, False], ids=["shared output", "output on the driver"])
def test_a_dead_host_has_its_maps_rerun_but_not_its_committed_reduces(cluster, job, shared):
    if not shared:
        job.output = cluster.disk / "output"
    job.set("hold-map", "hold-reduce@h1")
    job.start(reducers=40)
    job.set("hold-reduce-5", "hold-reduce-6")
    job.map_on("h1", "h2")
    job.wait(lambda: any(task in ("5", "6") for task, _ in job.attempts("reduce", "h2")), "h2 to be held")
    *committed, _ = job.attempts("reduce", "h2")
    cluster.hosts[1].kill()
    job.clear("hold-reduce@h1", "hold-reduce-5", "hold-reduce-6")
    job.succeeds()
    assert committed
    assert {task for task, _ in committed}.isdisjoint(task for task, _ in job.attempts("reduce", "h1"))
    assert len(job.attempts("map", "h1")) == MAPS


def test_random_keys_are_neither_lost_nor_doubled_when_their_map_reruns(cluster, job):
    job.set("hold-map", "hold-reduce@h2", "hold-reduce-9", "hold-reduce-10")
    job.start(mapper="by_chance", reducers=40)
    job.map_on("h1", "h2")
    job.wait(lambda: any(task in ("9", "10") for task, _ in job.attempts("reduce", "h1")), "h1 to be held")
    cluster.hosts[1].kill()
    job.clear("hold-reduce-9", "hold-reduce-10")
    finish(job.process)
    rows = b"".join(parts(job.output).values()).decode().splitlines()
    assert sorted(int(number) for row in rows for number in row.split()[1:]) == list(range(MAPS * LINES))


@pytest.mark.parametrize("harm", ["delete", "flip", "truncate"])
def test_damaged_map_output_under_a_live_agent_is_made_again(cluster, job, harm):
    job.set("hold-map", "hold-map@h1", "hold-reduce")
    job.start(reducers=40)
    job.map_on("h1", "h2")
    # One of h2's maps may be given to h2 again, and wait there behind the reducer that is held.
    job.wait(lambda: len(job.attempts("map", "h2")) > 2, "several maps on h2")
    job.clear("hold-map@h1")
    job.reach("reduce", "h1", "h2")
    for path in map_files(cluster.hosts[1]):
        content = path.read_bytes()
        if harm == "delete":
            path.unlink()
        elif harm == "truncate":
            os.truncate(path, len(content) // 2)
        else:
            path.write_bytes(
                bytes(byte ^ (at % 50 == 0 and at < len(content) * 0.7) for at, byte in enumerate(content))
            )
    # h2 may have read its own files ahead. While it is held, h1 has to fetch from them.
    job.set("hold-reduce@h2")
    job.clear("hold-reduce")
    job.wait(lambda: len(job.attempts("map")) > MAPS, "a map to run again")
    job.clear("hold-reduce@h2")
    job.succeeds()


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_bytes_damaged_in_a_transfer_are_noticed(cluster, job, codec):
    # Virtual cables check no TCP checksum, so the changed byte gets through.
    damage = "tcp sport 7000 meta length > 500 limit rate 1/day burst 2 packets counter @th,3200,8 set 0x55"
    host = cluster.hosts[0]
    host.run("nft", f"table ip noise {{ chain input {{ type filter hook input priority 0; {damage}; }}; }}")
    job.stop_at_reduce("h1:1\nh2:1 port=7000", mapper="padded", shuffle_compression=codec)
    job.clear("hold-reduce")
    job.succeeds()
    assert "counter packets 2 " in host.run("nft", "list table ip noise").stdout


def test_a_killed_agent_is_started_again(cluster, job):
    job.set("hold-map")
    job.start("h1:1")
    job.reach("map", "h1")
    agent = next(process for process in cluster.hosts[0].processes("fastmr") if process.name() != "sh")
    agent.kill()
    job.wait(lambda: len(job.attempts("map")) == 2, "the restart")
    job.clear("hold-map")
    job.succeeds()
    gone(cluster.hosts[0])
    wait_for(lambda: not cluster.hosts[0].leftovers(), "the first agent's scratch to go")


def test_a_host_that_was_given_up_cannot_touch_the_output(cluster, job):
    job.stop_at_reduce(_host_timeout=3)
    lost = cluster.hosts[1]
    lost.cut_off()
    frozen = lost.processes("python")
    for process in frozen:
        process.send_signal(signal.SIGSTOP)
    job.clear("hold-reduce")
    job.succeeds()
    before = sorted(job.output.rglob("*")), parts(job.output)
    for process in frozen:
        process.send_signal(signal.SIGCONT)
    lost.reconnect()
    gone(lost)
    assert (sorted(job.output.rglob("*")), parts(job.output)) == before


def test_a_host_rejoins_when_the_network_heals(cluster, job):
    job.set("hold-map")
    job.start(_host_timeout=3)
    job.reach("map", "h1", "h2")
    (ssh,) = cluster.driver.processes("-- h2")
    cluster.hosts[1].cut_off()
    job.wait(lambda: not ssh.is_running(), "h2 to be given up")
    cluster.hosts[1].reconnect()
    job.wait(lambda: len(job.attempts("map", "h2")) == 2, "h2 to rejoin")
    job.clear("hold-map")
    job.succeeds()


def test_hosts_that_reach_the_driver_but_not_each_other(cluster, job):
    cluster.hosts[0].cut_off(cluster.hosts[1])
    job.set("hold-map")
    job.start(_host_timeout=3)
    job.map_on("h1", "h2")
    job.succeeds()


def test_a_host_that_fails_every_task_is_excluded(job):
    job.set("fail-map@h2", "fail-reduce@h2", "hold-map@h1")
    job.start()
    job.wait(lambda: len(job.attempts("map", "h2")) > 1, "failures on h2")
    job.clear("hold-map@h1")
    job.succeeds()
    assert len(job.attempts("reduce", "h2")) < REDUCERS


def test_a_host_with_a_full_disk_is_worked_around(cluster, job):
    cluster.hosts[1].run("mount", "-t", "tmpfs", "-o", "size=4k", "full", cluster.disk / "tmp")
    job.set("hold-map")
    job.start()
    job.map_on("h1", "h2")
    job.succeeds()


def test_a_task_that_fails_everywhere_shows_its_traceback(cluster, job):
    job.set("fail-map-2")
    job.start()
    message = job.fails()
    assert "RuntimeError: told to fail" in message
    assert "gatedjob.py" in message
    gone(*cluster.hosts)


def test_the_job_fails_when_no_host_is_left(cluster, job):
    job.set("hold-map")
    job.start("h1:1", _host_timeout=2)
    job.reach("map", "h1")
    cluster.hosts[0].run("nft", "table ip down { chain input { type filter hook input priority 0; reject; }; }")
    assert "h1" in job.fails()


def test_a_backup_overtakes_a_stuck_host(job):
    job.set("hold-map", "hold-map@h2", "hold-reduce@h2")
    job.start(backup_tasks=True)
    job.map_on("h1", "h2")
    job.succeeds()
    assert len(job.attempts("map", "h1")) == MAPS


def test_ctrl_c_ends_every_worker(cluster, job):
    job.stop_at_reduce()
    os.kill(cluster.driver.processes("gatedjob")[-1].pid, signal.SIGINT)
    job.process.wait(60)
    gone(cluster.driver, *cluster.hosts)
    assert not (job.output / "_SUCCESS").exists()


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "on the driver"])
def test_resume_reuses_map_output_and_committed_reduces(cluster, job, shared):
    if not shared:
        write_input(cluster.driver.files / "input")
        job.input, job.output = cluster.disk / "input", cluster.disk / "output"
    job.set("hold-map", "hold-reduce-2", "hold-reduce-3")
    job.start()
    job.map_on("h1", "h2")
    job.wait(lambda: {"2", "3"} <= {task for task, _ in job.attempts("reduce")}, "the last reduces")
    finished = {task for task, _ in job.attempts("reduce")} - {"2", "3"}
    cluster.driver.processes("gatedjob")[-1].kill()
    gone(cluster.driver, *cluster.hosts)
    assert all(map_files(host) for host in cluster.hosts)

    job.clear("hold-reduce-2", "hold-reduce-3")
    job.start(resume=True)
    job.succeeds()
    assert len(job.attempts("map")) == MAPS
    assert finished
    assert all(Counter(task for task, _ in job.attempts("reduce"))[task] == 1 for task in finished)
    wait_for(lambda: not any(host.leftovers() for host in cluster.hosts), "the kept scratch to go")


def test_resume_refuses_input_that_changed_on_a_host(cluster, job):
    write_input(cluster.hosts[1].files / "input")
    job.input = cluster.disk / "input"
    job.stop_at_reduce()
    cluster.driver.processes("gatedjob")[-1].kill()
    gone(*cluster.hosts)
    job.clear("hold-reduce")
    (cluster.hosts[1].files / "input/0.txt").write_text("0 changed\n")
    job.start(resume=True)
    assert "the input changed" in job.fails()


def test_resume_without_one_host_redoes_its_maps(cluster, job):
    job.stop_at_reduce()
    cluster.driver.processes("gatedjob")[-1].kill()
    gone(*cluster.hosts)
    job.clear("hold-reduce")
    job.start("h1:1", resume=True)
    job.succeeds()
    assert len(job.attempts("map", "h1")) == MAPS
