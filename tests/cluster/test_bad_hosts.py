"""Hosts that are late, down, stuck, slow or short of rights. Each is named, and the job goes on without it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support.cluster import wait_for
from support.steering import FILES, MAPS, REDUCERS, write_input

NAMES = list(FILES)

# Mounts a FUSE file system that no server answers for, so that every use of it blocks.
HANG = """
import ctypes, os, sys, time
options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0"
assert ctypes.CDLL(None).mount(b"hang", sys.argv[1].encode(), b"fuse", 0, options.encode()) == 0
print(flush=True)
time.sleep(600)
"""


def hang(host, folder):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("a file system that hangs needs /dev/fuse")
    assert host.start(os.path.realpath(sys.executable), "-c", HANG, folder).stdout.readline() == "\n"


def report(job):
    return json.loads((job.files_of_output() / "_report.json").read_text())


def further_file_on_h2(cluster, job):
    """h1 shares the driver's folder. h2 has a folder of its own there, with one more file."""
    write_input(own := cluster.shared / "own")
    (job.input / NAMES[-1]).unlink()
    cluster.hosts[1].run("mount", "--bind", own, job.input)


def test_a_late_hosts_file_is_read_though_another_host_shares_the_folder(cluster, job):
    further_file_on_h2(cluster, job)
    job.slow_login(cluster.hosts[1])
    job.start()
    job.wait(lambda: len(job.attempts("reduce")) == REDUCERS, "a whole job on the shared files")
    job.clear("slow")
    job.succeeds()
    assert [each["number"] for each in report(job)["rounds"]] == [1]


def test_a_host_that_is_down_is_named_and_may_be_required(job):
    job.start("h1:1\nh2:1 ssh_port=23", require_hosts=True)
    assert "h2" in job.fails()
    assert "h2" in report(job)["error"]
    job.start("h1:1\nh2:1 ssh_port=23")
    job.succeeds()
    assert "h2/23 could not be asked" in job.stderr
    assert any("h2/23 could not be asked" in warning for warning in report(job)["warnings"])


@pytest.mark.parametrize("folder", ["input", "scratch", "scratch, in mid-job"])
def test_a_host_whose_folder_hangs_is_named_and_set_aside(cluster, job, folder):
    stuck, place = cluster.hosts[1], job.input if folder == "input" else cluster.disk / "tmp"
    if folder == "scratch, in mid-job":
        job.stop_at_reduce(_host_timeout=1.5)
        hang(stuck, place)
        job.clear("hold-reduce")
    else:
        hang(stuck, place)
        job.start(_host_timeout=1.5)
    job.succeeds()
    # In mid-job, h1 may notice first, as it cannot fetch.
    said = [f"{host['name']}: {host['reason']}" for host in report(job)["hosts"]] + report(job)["warnings"]
    assert [text for text in said if re.match("h2: .* hangs|No more tasks go to h2", text)], said
    wait_for(lambda: not stuck.processes("fastmr"), "its agent to end")


def test_an_interrupt_does_not_wait_for_a_stuck_host(cluster, job):
    job.stop_at_reduce()
    hang(cluster.hosts[1], cluster.disk / "tmp")
    began = time.monotonic()
    cluster.driver.processes("gatedjob")[-1].send_signal(signal.SIGINT)
    job.process.wait(100)
    assert time.monotonic() - began < 30  # Half of what agents that are at work get to clean up.


def test_input_that_one_host_may_not_read_is_read_elsewhere(cluster, job):
    job.set("hold-map")
    job.start()
    job.reach("map", "h1", "h2")
    cluster.hosts[1].run("mount", "-t", "tmpfs", "nothing", job.input)
    job.set("hold-map@h1")
    job.clear("hold-map")
    job.wait(lambda: len(job.attempts("map", "h2")) > MAPS - 1, "h2 to try its maps again")
    job.clear("hold-map@h1")
    assert job.succeeds()["map.remote_tasks"] > 0


def test_a_host_with_a_slow_link_is_named_and_its_maps_are_rerun(cluster, job):
    if not shutil.which("tc"):
        pytest.skip("slowing a link needs tc")
    cluster.add_host()
    job.set("hold-map")
    job.start("h1:1\nh2:1\nh3:1", mapper="padded")
    job.reach("map", "h1", "h2", "h3")
    limit = "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "1mbit", "burst", "16kb", "latency", "200ms"
    subprocess.run(["nsenter", f"--target={cluster.hosts[2].pid}", "--net", "tc", *limit], check=True)
    job.clear("hold-map")
    job.succeeds()
    assert len(job.attempts("map", "h1") + job.attempts("map", "h2")) == MAPS
    assert [warning for warning in report(job)["warnings"] if "Mbit/s" in warning and "to h3" in warning]
