"""Workers that something else starts, as Slurm and Kubernetes do."""

import json
import os

import pytest
from support.cluster import finish, wait_for
from support.command import FASTMR
from support.steering import MAPS, parts

SECRET = {"FASTMR_SECRET": "correct horse battery staple"}
ADDRESS = "driver:7070"


def worker(host, *flags, env=SECRET, address=ADDRESS, prefix=()):
    return host.start(*prefix, *FASTMR, "worker", "--join", address, *flags, env=env)


def listen(job, **options):
    job.start(None, env=SECRET, **{"listen": "0.0.0.0:7070", "workers": 0} | options)


def test_workers_join_before_and_during_the_job_and_exit_with_it(cluster, job):
    early = worker(cluster.hosts[0], "--slots", 1)
    job.set("hold-map")
    listen(job)
    job.reach("map", "h1")
    late = worker(cluster.hosts[1], "--slots", 1, "--scratch", cluster.disk / "work", "--memory", "8MB")
    job.reach("map", "h2")
    assert list((cluster.hosts[1].files / "work").iterdir())
    assert not any(machine.processes("horse") for machine in (cluster.driver, *cluster.hosts))
    job.clear("hold-map")
    job.succeeds()
    said = job.stderr + finish(early).stderr + finish(late).stderr + (job.output / "_report.json").read_text()
    assert "horse" not in said
    assert not job.attempts("map", "driver")
    assert parts(job.output) == job.local_parts()


def test_waiting_workers_learn_of_a_job_that_was_over_at_once(cluster):
    workers = [worker(host, "--wait", 60) for host in cluster.hosts]
    for host in cluster.hosts:  # The kernel counts the calls that were refused.
        wait_for(lambda host=host: "TcpAttemptFails" in host.run("nstat", "-as").stdout, "a first call")
    (cluster.shared / "empty").touch()
    cluster.driver.run(*FASTMR, "sort", "empty", "-o", "out", "--listen", ADDRESS, env=SECRET)
    for process in workers:
        finish(process)


def test_the_driver_may_work_too_and_workers_may_share_a_name(cluster, job):
    job.set("hold-map")
    listen(job, workers=1)
    workers = [worker(cluster.hosts[0], "--slots", 1) for _ in range(2)]
    workers.append(worker(cluster.driver, "--slots", 1, address="localhost:7070"))
    job.wait(lambda: len(job.attempts("map")) == 4, "four agents")
    job.clear("hold-map")
    job.succeeds()
    for process in workers:
        finish(process)


def test_a_wrong_secret_stops_the_worker_and_not_the_job(cluster, job):
    listen(job)
    said = finish(worker(cluster.hosts[1], env={"FASTMR_SECRET": "stale"}), 2).stderr
    assert "the secret is wrong: the two sides must have the same FASTMR_SECRET" in said
    right = worker(cluster.hosts[0])
    job.succeeds()
    finish(right)
    assert not job.attempts("map", "h2")


def test_on_sigterm_a_worker_leaves_and_another_takes_over(cluster, job):
    job.set("hold-reduce")
    listen(job)
    first = worker(cluster.hosts[0], "--slots", 1)
    job.reach("reduce", "h1")
    next(process for process in cluster.hosts[0].processes("--join") if process.name() != "nsenter").terminate()
    finish(first)
    assert not cluster.hosts[0].leftovers()
    wait_for(lambda: not cluster.hosts[0].processes("python"), "its slots to end")
    job.clear("hold-reduce")
    second = worker(cluster.hosts[1])
    job.succeeds()
    finish(second)
    assert len(job.attempts("map", "h2")) == MAPS


def test_a_worker_fails_when_its_driver_dies(cluster, job):
    job.set("hold-map")
    listen(job)
    process = worker(cluster.hosts[0])
    job.reach("map", "h1")
    cluster.driver.processes("gatedjob")[-1].kill()
    assert "was lost before the job ended" in finish(process, 2).stderr


def test_default_slots_follow_the_cpu_affinity(cluster, job):
    listen(job)
    process = worker(cluster.hosts[0], prefix=["taskset", "-c", min(os.sched_getaffinity(0))])
    job.succeeds()
    finish(process)
    hosts = json.loads((job.output / "_report.json").read_text())["hosts"]
    assert [(host["name"], host["slots"]) for host in hosts] == [("h1", 1)]


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--join", ADDRESS], {}, "FASTMR_SECRET is not set"),
        (["--join", "driver"], SECRET, "must be HOST:PORT"),
        (["--join", ADDRESS, "--slots", 0], SECRET, "--slots must be"),
        (["--join", ADDRESS, "--wait", 0.1], SECRET, "Could not reach the driver at driver:7070"),
    ],
)
def test_a_worker_that_cannot_start_says_why(cluster, flags, env, cause):
    assert cause in cluster.hosts[0].run(*FASTMR, "worker", *flags, env=env, status=2).stderr


@pytest.mark.parametrize(
    ("address", "env", "cause"),
    [
        (ADDRESS, {}, "FASTMR_SECRET is not set"),
        ("driver:22", SECRET, "already in use"),
        ("h1:7070", SECRET, "h1:7070"),
    ],
)
def test_a_driver_that_cannot_listen_says_why(job, address, env, cause):
    job.start(None, listen=address, env=env)
    assert cause in job.fails()
    assert not job.output.exists()
