"""What the test hosts' own network shows of a job, and what a relay between them can do to it."""

import sys

import pytest
from support import relay
from support.capture import Capture
from support.cluster import finish
from support.command import FASTMR
from support.steering import MAPS, write_input

SECRET = {"FASTMR_SECRET": "correct horse battery staple"}


def worker(host, *flags, port=7070, env=SECRET):
    return host.start(*FASTMR, "worker", "--join", f"driver:{port}", "--slots", 1, *flags, env=env)


def listen(job, env=SECRET, **options):
    job.start(None, env=env, listen="0.0.0.0:7070", workers=0, **options)


class Relay:
    """On the driver's machine, at port 7000."""

    def __init__(self, cluster, upstream, mode):
        self._process = cluster.driver.start(sys.executable, "-P", relay.__file__, 7000, upstream, mode)
        self._machine = cluster.driver
        assert self._process.stdout.readline() == "ready\n"

    def events(self):
        self._machine.processes("relay.py")[-1].kill()
        return set(self._process.communicate()[0].split())


@pytest.mark.parametrize("encrypt", [True, False])
def test_a_capture_shows_no_key_of_the_shuffle_or_of_streamed_input(cluster, job, confidential, encrypt):
    job.input = cluster.disk / "input"
    write_input(cluster.hosts[0].files / "input")
    capture = Capture(cluster.hosts[1])
    job.stop_at_reduce(**({} if encrypt else {"encrypt": False}))
    job.clear("hold-reduce")
    job.succeeds()
    packets = capture.stop()
    assert len(packets) > 20_000
    # A line of input has spaces between the keys, and map output has not.
    in_input = packets.count(b" " + confidential)
    assert (in_input > 0, packets.count(confidential) > in_input) == (not encrypt, not encrypt)


@pytest.mark.parametrize("encrypt", [True, False])
def test_a_capture_shows_nothing_of_a_joined_workers_code_input_or_output(cluster, job, confidential, encrypt):
    job.input, job.output = cluster.disk / "input", cluster.disk / "output"
    write_input(cluster.driver.files / "input")
    capture = Capture(cluster.hosts[0])
    listen(job, **({} if encrypt else {"encrypt": False}))
    process = worker(cluster.hosts[0], *([] if encrypt else ["--no-encrypt"]))
    job.succeeds()
    assert finish(process).stderr == ""
    packets = capture.stop()
    assert len(packets) > 100_000
    assert [text in packets for text in (b"by_word", b" " + confidential, b"\n" + confidential)] == [not encrypt] * 3
    assert b"horse" not in packets


@pytest.mark.parametrize(
    ("mode", "events"),
    [
        ("alter-once", {"altered"}),
        ("alter-always", {"altered"}),
        ("pretend", {"refused-as-caller", "refused-as-called"}),
    ],
)
def test_a_relay_in_the_shuffle_gets_nothing_accepted(cluster, job, mode, events):
    between = Relay(cluster, "h2:7000", mode)
    job.set("hold-map")
    job.start(f"h1:1\nh2:1 address={cluster.driver.address} port=7000", mapper="padded", _host_timeout=2)
    job.map_on("h1", "h2")
    job.succeeds()
    assert between.events() == events
    if mode != "alter-once":
        cause = "the secret is wrong" if mode == "pretend" else "altered on the way"
        assert cause in (job.output / "_report.json").read_text()


@pytest.mark.parametrize(
    ("mode", "events", "cause"),
    [
        ("alter-once", {"altered"}, "altered on the way"),
        ("pretend", {"refused-as-caller", "refused-as-called"}, "the secret is wrong"),
    ],
)
def test_a_relay_before_the_driver_gets_nothing_accepted(cluster, job, mode, events, cause):
    between = Relay(cluster, "driver:7070", mode)
    listen(job)
    assert cause in finish(worker(cluster.hosts[1], port=7000), 2).stderr
    direct = worker(cluster.hosts[0])
    job.succeeds()
    finish(direct)
    assert between.events() == events
    assert len(job.attempts("map", "h1")) == MAPS


def test_a_worker_that_disagrees_is_refused_and_a_short_secret_works_with_a_warning(cluster, job):
    short = {"FASTMR_SECRET": "hunter2"}
    listen(job, env=short)
    disagreement = "the worker has --no-encrypt and the driver has not"
    assert disagreement in finish(worker(cluster.hosts[1], "--no-encrypt", env=short), 2).stderr
    agreeing = worker(cluster.hosts[0], env=short)
    job.succeeds()
    assert disagreement in job.stderr
    for said in (job.stderr, finish(agreeing).stderr):
        assert said.count("FASTMR_SECRET is short") == 1
        assert "hunter2" not in said
