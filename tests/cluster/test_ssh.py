"""Reaching hosts as they really are set up, in a job and in `fastmr hosts`."""

import os
import signal
import site
import sys

import pytest
from support.cluster import wait_for
from support.command import FASTMR
from support.steering import MAPS

from fastmr import __version__

SEND_GARBAGE = """
import contextlib, socket, sys
from fastmr.wire.auth import MAGIC
for garbage in (b"GET / HTTP/1.0\\r\\n\\r\\n", b"\\xff" * 4096, MAGIC + bytes(48) + b"\\xff" * 4):
    with socket.create_connection((sys.argv[1], 7000), 30) as connection, contextlib.suppress(ConnectionResetError):
        connection.sendall(garbage)
        while connection.recv(4096):
            pass
"""

both_versions = pytest.mark.parametrize("cluster", ["system OpenSSH", "OpenSSH 10"], indirect=True)


def survey(cluster, hosts, status):
    """The rows of `fastmr hosts` by host, and the advice under them."""
    (cluster.shared / "hosts.txt").write_text(hosts)
    table, _, advice = cluster.driver.run(*FASTMR, "hosts", "hosts.txt", status=status).stdout.partition("\n\n")
    return {line.split()[0]: " ".join(line.split()[1:]) for line in table.splitlines()[1:]}, advice


def make_environment(host, lines=None):
    """A Python in `~/my env` on this host alone. By default it sees the packages that the tests do."""
    host.run(sys.executable, "-m", "venv", "--without-pip", host.cluster.disk / "home/my env")
    packages = next((host.files / "home/my env/lib").glob("*/site-packages"))
    same = [f"import site; site.addsitedir({folder!r})" for folder in site.getsitepackages()]
    (packages / "packages.pth").write_text("\n".join([] if lines is None else same + lines))
    return "python='~/my env/bin/python'"


def test_survey_of_good_hosts(cluster):
    rows, advice = survey(cluster, "h1:3 scratch=~/a,$TMPDIR/b\nh2 port=7000\nlocalhost\n", status=0)
    assert advice == ""
    assert list(rows) == ["h1", "h2/7000", "localhost"]
    assert all(row.startswith(f"ready {__version__} 3.{sys.version_info.minor} ") for row in rows.values())
    assert rows["h1"].split()[4] == "3"
    assert f"GB in {cluster.disk}/home/a" in rows["h1"]
    assert f"GB in {cluster.disk}/tmp/b" in rows["h1"]


@both_versions
def test_survey_says_what_to_fix(cluster):
    empty = make_environment(cluster.hosts[0])
    old = make_environment(cluster.hosts[1], ["import fastmr; fastmr.__version__ = '0.0.1'"])
    cluster.add_host()
    cluster.add_host()
    (cluster.driver.files / "home/.ssh/config").write_text(
        f"IdentityFile {cluster.root}/key\nHost h3\nUserKnownHostsFile /dev/null\n"
    )
    cases = {
        "h1": (empty, "not ready", "fastmr is not installed for ./my env/bin/python"),
        "h2": (old, "not ready", f"fastmr 0.0.1 and the driver has {__version__}"),
        "h3": ("", "unreachable", "Run `ssh h3` once"),
        "h4": ("scratch=/proc/none memory=900TB", "not ready", "cannot write to /proc/none"),
        "ann@h1": ("", "unreachable", "make `ssh -l ann h1` work with a key"),
        "nowhere": ("", "unreachable", "Check the spelling"),
    }
    rows, advice = survey(cluster, "".join(f"{name} {case[0]}\n" for name, case in cases.items()) + "h4 port=22", 1)
    for name, (_, state, cure) in cases.items():
        assert rows[name].startswith(state)
        assert any(line.startswith(f"{name}: ") and cure in line for line in advice.splitlines()), advice
    assert "cannot listen on port 22" in advice
    assert "memory= is more than" in advice


@both_versions
def test_a_jump_host_that_sheds_connections_is_tried_again(cluster):
    jump = cluster.hosts[0]
    with (jump.folder / "sshd_config").open("a") as config:
        config.write("MaxStartups 2\n")
    os.kill(jump.pid, signal.SIGHUP)
    wait_for(lambda: jump.processes("of 2-2 startups"), "sshd to restart")
    with (cluster.driver.files / "home/.ssh/config").open("a") as config:
        config.write("Host n?\nHostName h2\nProxyJump h1\n")
    rows, _ = survey(cluster, "n1\nn2\nn3\nn4\nn5\n", status=0)
    assert len(rows) == 5


@both_versions
def test_a_jump_host_that_refuses_the_login_is_not_tried_again(cluster):
    with (cluster.driver.files / "home/.ssh/config").open("a") as config:
        config.write("BatchMode yes\nHost h2\nProxyJump ann@h1\n")
    assert "Permission denied" in survey(cluster, "h2\n", status=1)[1]
    assert (cluster.hosts[0].folder / "sshd.log").read_text().count("Invalid user ann") == 1


@both_versions
def test_settings_for_interactive_sessions_do_not_apply(cluster, job):
    shared = cluster.shared
    with (cluster.driver.files / "home/.ssh/config").open("a") as config:
        config.write(
            f"ControlMaster auto\nControlPath /run/master-%h\nPermitLocalCommand yes\nLocalCommand touch {shared}/ran\n"
            "LocalForward 22 localhost:22\nExitOnForwardFailure yes\nForwardX11 yes\nLogLevel QUIET\n"
        )
    job.set("hold-map")
    job.start()
    job.reach("map", "h1", "h2")
    assert "master" not in cluster.driver.run("ls", "/run").stdout
    job.clear("hold-map")
    job.succeeds()
    assert not (shared / "ran").exists()
    assert "Check the spelling" in survey(cluster, "nowhere\n", status=1)[1]


def test_survey_finds_a_firewall_between_hosts(cluster):
    cluster.hosts[0].cut_off(cluster.hosts[1])
    _, advice = survey(cluster, "h1\nh2 port=7000\n", status=1)
    assert f"h2/7000: h1 cannot connect to it at {cluster.hosts[1].address}, port 7000" in advice


def test_aliases_login_noise_and_names_that_resolve_to_the_loopback(cluster, job):
    for machine in (cluster.driver, *cluster.hosts):
        hosts = machine.folder / "etc/hosts"
        hosts.write_text(hosts.read_text().replace(f"{machine.address} ", "127.0.1.1 "))
        (machine.files / "home/.bashrc").write_text("echo Welcome; echo careful >&2; printf 'no line end'\n")
    with (cluster.driver.files / "home/.ssh/config").open("a") as config:
        config.write("RequestTTY force\nHost first\nHostName h1\n")
    job.set("hold-map")
    job.start("first:1 address=h1\nh2:1\ndriver:1")
    job.map_on("h1", "h2", "driver")
    job.succeeds()


@both_versions
def test_sshd_on_another_port_in_either_spelling(cluster, job):
    with (cluster.driver.files / "home/.ssh/config").open("a") as config:
        config.write("Port 23\n")
    job.stop_at_reduce("h1:1 ssh_port=22\nh2:1 port=22")
    job.clear("hold-reduce")
    job.succeeds()
    assert survey(cluster, "h1 port=22\nh2\n", status=1)[1].startswith("h2: ssh: connect to host h2 port 23")


def test_python_at_another_path(cluster, job):
    named, found = cluster.hosts
    setting = make_environment(named, [])
    make_environment(found, [])
    (found.files / "home/.bashrc").write_text('PATH="$HOME/my env/bin:$PATH"\n')
    if sys.prefix != sys.base_prefix:
        found.run("mount", "-t", "tmpfs", "hidden", f"{sys.prefix}/bin")
    job.set("hold-map")
    job.start(f"h1:1 {setting}\nh2:1")
    job.reach("map", "h1", "h2")
    assert any("my env" in process.cmdline()[0] for process in named.processes("fastmr"))
    job.clear("hold-map")
    job.succeeds()


def test_another_version_is_refused_by_host(cluster, job):
    old = make_environment(cluster.hosts[1], ["import fastmr; fastmr.__version__ = '0.0.1'"])
    job.start(f"h2 {old}")
    message = job.fails()
    assert "h2" in message
    assert f"fastmr 0.0.1 and the driver has {__version__}" in message
    assert not job.attempts("map")


@pytest.mark.parametrize("key", ["unknown", "changed"])
@both_versions
def test_host_keys_are_checked(cluster, job, key):
    cluster.driver.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "other")
    known = f"h1 {(cluster.shared / 'other.pub').read_text()}" if key == "changed" else ""
    (cluster.driver.files / "home/.ssh/known_hosts").write_text(known)
    job.start("h1")
    assert ("ssh-keygen -R h1" if key == "changed" else "Run `ssh h1` once") in job.fails()
    assert "Accepted" not in (cluster.hosts[0].folder / "sshd.log").read_text()


def test_work_starts_before_a_slow_host_is_ready_and_that_host_joins_later(cluster, job):
    job.slow_login(cluster.hosts[1])
    job.set("hold-reduce")
    job.start()
    job.reach("reduce", "h1")
    assert len(job.attempts("map", "h1")) == MAPS
    job.clear("slow")
    job.reach("reduce", "h2")
    job.clear("hold-reduce")
    job.succeeds()


def test_a_host_that_is_down_is_named_and_done_without(job):
    job.set("hold-map")
    job.start("h1:1\nnowhere", progress=True)
    job.wait(lambda: job.attempts("map") and len(job.cluster.driver.processes("BatchMode")) == 1, "ssh to give up")
    job.clear("hold-map")
    job.succeeds()
    assert "Could not resolve hostname nowhere" in job.stderr


def test_settings_apply_and_garbage_on_the_shuffle_port_does_no_harm(cluster, job):
    host = cluster.hosts[0]
    host.configure_network("address add 10.77.0.99/24 dev eth0")
    job.set("hold-map")
    job.start("h1 slots=2 port=7000 address=10.77.0.99 scratch=~/work memory=8MB\nh2:1")
    job.wait(lambda: len(job.attempts("map")) == 3, "three slots")
    assert "10.77.0.99:7000" in host.run("ss", "-Hltn").stdout
    assert list((host.files / "home/work").iterdir())
    cluster.hosts[1].run(sys.executable, "-c", SEND_GARBAGE, "10.77.0.99")
    job.clear("hold-map")
    job.succeeds()


@pytest.mark.parametrize("hosts", [None, "localhost:1"])
def test_a_local_run_needs_no_ssh_and_opens_no_port_beyond_the_loopback(cluster, job, hosts):
    job.set("hold-map")
    job.start(hosts)
    job.reach("map", "driver")
    ports = [line.split()[3] for line in cluster.driver.run("ss", "-Hltn").stdout.splitlines()]
    assert [port for port in ports if not port.endswith(":22") and not port.startswith("127.")] == []
    assert not cluster.driver.processes("BatchMode")
    job.clear("hold-map")
    job.succeeds()
