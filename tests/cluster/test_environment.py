"""Hosts that lack the driver's environment. Logins there have only sh and tar, and what a test adds."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.cluster import finish, wait_for
from support.command import FASTMR
from support.tools import tool

import fastmr

AGENT = {"cloudpickle", "cryptography", "fastmr", "isal", "lz4", "msgspec", "xxhash"}

# Arguments: the hosts file, and an expression that a task on each of its hosts works out, with the results as JSON.
PROGRAM = """
import json, os, sys, time
import fastmr

def evaluate(_, number):
    host = os.uname().nodename
    open(f"{run}-{host}", "w").close()
    while not all(os.path.exists(f"{run}-{each}") for each in hosts) or os.path.exists("hold"):
        time.sleep(0.02)
    yield host, eval(expression, {"load": __import__("importlib").import_module, "os": os, "sys": sys})

run, (file, expression) = os.urandom(8).hex(), sys.argv[1:]
hosts = [line.split()[0] for line in open(file)]
job = fastmr.Job(evaluate)
items = fastmr.Items(range(len(hosts)))
options = {"require_hosts": True, "split_size": 1, "backup_tasks": False, "progress": True, **%r}
print(json.dumps(dict(job.collect(items, hosts=file, **options))))
"""


def start(cluster, hosts, expression, python=sys.executable, variables=None, stderr=subprocess.PIPE, **options):
    (cluster.shared / "program.py").write_text(PROGRAM % options)
    name = f"hosts-{os.urandom(4).hex()}"
    (cluster.shared / name).write_text("".join(f"{host} slots=1\n" for host in hosts))
    return cluster.driver.start(python, "program.py", name, expression, env=variables, stderr=stderr)


def run(*arguments, **settings):
    return json.loads(finish(start(*arguments, **settings)).stdout)


def fails(*arguments, **settings):
    return finish(start(*arguments, **settings), 1).stderr


def hosts_command(cluster, text, *flags, status=0, **settings):
    (cluster.shared / "hosts.txt").write_text(text)
    return cluster.driver.run(*FASTMR, "hosts", "hosts.txt", *flags, status=status, **settings).stdout


def distribution(site, name, files, *requirements):
    files = files | {f"{name}-1.0.dist-info/METADATA": f"Name: {name}\nVersion: 1.0\n"}
    files[f"{name}-1.0.dist-info/METADATA"] += "".join(f"Requires-Dist: {each}\n" for each in requirements)
    for path, text in (files | {f"{name}-1.0.dist-info/RECORD": "".join(f"{path},,\n" for path in files)}).items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)


@pytest.fixture
def site(cluster):
    """A further folder of distributions, on the driver's own disk."""
    cluster.driver.environment["PYTHONPATH"] = f"{cluster.disk}/site-packages"
    (folder := cluster.driver.files / "site-packages").mkdir()
    return folder


def needs_same_system_python():
    if not os.path.exists(f"/usr/bin/python3.{sys.version_info.minor}"):
        pytest.skip("the system's Python is not of the version that runs the tests")


def test_numpy_on_a_host_with_the_systems_python_and_on_one_with_none(cluster):
    needs_same_system_python()
    with_python, without = cluster.hosts
    with_python.strip("python3")
    without.strip()
    before = {path for host in cluster.hosts for path in host.files.rglob("*")}
    assert "h2: A job would send" in (said := hosts_command(cluster, "h1\nh2\n", "--import", "numpy"))
    assert [("numpy 2" in line, "Python 3" in line) for line in said.splitlines()[-3:-1]] == [
        (True, False),
        (True, True),
    ]
    assert {path for host in cluster.hosts for path in host.files.rglob("*")} == before

    expression = "int(load('numpy').linalg.det(load('numpy').diag([2, 4])).round())"
    assert run(cluster, ["h1", "h2"], expression, shuffle_compression="zstd") == {"h1": 8, "h2": 8}
    assert set(with_python.cached()) >= AGENT | {"numpy"}
    assert set(without.cached()) == {*with_python.cached(), "python"} != set(with_python.cached())
    assert "pyarrow" not in without.cached()
    added = {path for host in cluster.hosts for path in host.files.rglob("*")} - before
    assert all("/home/.cache" in str(path) for path in added)

    received = [host.received() for host in cluster.hosts]
    child = "load('subprocess').check_output([sys.executable, '-c', 'import numpy; print(numpy.e)'], text=True)[:4]"
    assert run(cluster, ["h1", "h2"], child, shuffle_compression="lz4") == {"h1": "2.71", "h2": "2.71"}
    assert all(host.received() - earlier < 1e6 for host, earlier in zip(cluster.hosts, received, strict=True))

    said = hosts_command(cluster, "h1\nh2\n", "--import", "numpy", "--import", "tqdm")
    assert (
        said.count(" ready ") == 2 and "h1, h2: A job would send" in said and "tqdm" in said and "numpy 2" not in said
    )
    assert "h2    Python 3." in hosts_command(cluster, "h2\n", "--cache")
    assert hosts_command(cluster, "h1\nh2\n", "--clear-cache").count("holds 0 MB") == 2
    assert not [name for host in cluster.hosts for kind in ("entries", "runs") for name in host.cached(kind)]


def test_from_a_conda_environment(cluster):
    """Its NumPy needs libraries from outside its own folder. The other packages were installed by pip."""
    python = Path(tool("python"))
    if not (packages := python.parent.parent / f"lib/python3.{sys.version_info.minor}/site-packages").exists():
        pytest.skip("the conda environment has another version of Python")
    cluster.hosts[0].strip("gzip", hide=[python.parent.parent])
    path = os.pathsep.join([str(packages), *(entry for entry in sys.path if "site-packages" in entry)])
    variables = {"PYTHONPATH": f"{path}:{Path(fastmr.__file__).parent.parent}"}
    maps = "[line.split()[-1] for line in open('/proc/self/maps') if 'blas' in line][0]"
    expression = f"[int(load('numpy').linalg.det([[2, 0], [0, 4]]).round()), sys.version, {maps}]"
    answer, version, blas = run(cluster, ["h1"], expression, python, variables)["h1"]
    assert (answer, version) == (8, cluster.driver.run(python, "-c", "import sys; print(sys.version)").stdout.strip())
    assert "/entries/numpy-" in blas and "site-packages" not in blas


def test_a_host_with_this_build_is_sent_only_the_packages_that_it_lacks(cluster, site):
    distribution(
        site, "alpha", {"alpha/__init__.py": "from space.beta import N"}, "beta", "xxhash", "gamma; extra=='x'"
    )
    distribution(site, "beta", {"space/beta.py": "N = 7"})
    distribution(site, "gamma", {"gamma.py": ""})
    origin = {"url": f"file://{cluster.disk}/project", "dir_info": {"editable": True}}
    distribution(site, "mine", {"mine-1.0.dist-info/direct_url.json": json.dumps(origin)})
    (source := cluster.driver.files / "project/src").mkdir(parents=True)
    (source / "mine.py").write_text("from importlib.metadata import version\nV = version('mine')")
    cluster.driver.environment["PYTHONPATH"] += f":{cluster.disk}/project/src"

    assert run(cluster, ["h1"], "load('xxhash').__name__") == {"h1": "xxhash"}
    assert not (cluster.hosts[0].files / "home/.cache").exists()
    done = finish(start(cluster, ["h1"], "[load('alpha').N, load('mine').V]"))
    assert json.loads(done.stdout) == {"h1": [7, "1.0"]}
    assert cluster.hosts[0].cached() == ["alpha", "beta", "mine", "mine"]

    assert "No module named 'alpha'" in fails(cluster, [f"h2 python={sys.executable}"], "load('alpha')")
    assert not (cluster.hosts[1].files / "home/.cache").exists()


def test_a_package_that_one_task_only_looks_for_can_be_imported_by_the_next(cluster, site):
    distribution(site, "alpha", {"alpha.py": "N = 7"})
    (cluster.shared / "hosts.txt").write_text("h1 slots=1")
    program = (
        "import fastmr; from importlib import import_module, util; "
        "job = fastmr.Job(lambda n, name: [(n, import_module(name).N if n > 1 else bool(util.find_spec(name)))]); "
        "print(list(job.collect(fastmr.Items(['alpha'] * 3), hosts='hosts.txt', split_size=1)))"
    )
    assert cluster.driver.run(sys.executable, "-c", program).stdout == "[(0, True), (1, True), (2, 7)]\n"


def test_another_build_of_the_same_version(cluster):
    """With python= it is refused. Otherwise the driver's is sent."""
    shutil.copytree(Path(fastmr.__file__).parent, other := cluster.shared / "other/fastmr")
    (other / "sizes.py").write_text((other / "sizes.py").read_text() + "\nMARK = 1\n")
    settings = {"variables": {"PYTHONPATH": str(other.parent)}}
    message = fails(cluster, [f"h1 python={sys.executable}"], "1", **settings)
    assert "h1: the worker has fastmr's build" in message
    assert run(cluster, ["h1"], "load('fastmr.sizes').MARK", **settings) == {"h1": 1}


def test_two_jobs_on_hosts_that_share_a_home_and_an_entry_in_use(cluster, site):
    first, second = cluster.hosts
    second.run("mount", "--bind", first.files / "home", cluster.disk / "home")
    distribution(site, "alpha", {"alpha.py": "N = 7\n#" + os.urandom(4 << 20).hex()})
    distribution(site, "beta", {"beta.py": "N = 8"})
    expression = "[load('alpha').N, open('loaded-%d' % os.getpid() + os.uname()[1], 'w').close(), os.system(%r)][0]"
    expression = expression.replace("%r", repr("until [ -e go ]; do sleep 0.05; done"))
    jobs = [start(cluster, ["h1", "h2"], expression) for _ in range(2)]
    wait_for(lambda: len(list(cluster.shared.glob("loaded-*"))) == 4, "four slots to import it")
    assert first.cached() == ["alpha"]
    assert first.received() + second.received() < 8 << 20

    assert run(cluster, ["h1 cache_size=1KB"], "load('beta').N") == {"h1": 8}
    assert "in use" in hosts_command(cluster, "h2\n", "--clear-cache")
    assert first.cached() == ["alpha"]
    (cluster.shared / "go").touch()
    assert [json.loads(finish(job).stdout) for job in jobs] == [{"h1": 7, "h2": 7}] * 2
    assert run(cluster, ["h2 cache_size=1MB"], "load('beta').N") == {"h2": 8}
    assert first.cached() == ["beta"]


def test_hosts_with_no_python_that_share_a_home_keep_one_copy_of_everything(cluster):
    first, second = cluster.hosts
    second.run("mount", "--bind", first.files / "home", cluster.disk / "home")
    for host in cluster.hosts:
        host.strip()
    assert run(cluster, ["h1", "h2"], "'/entries/python-' in os.__file__") == {"h1": True, "h2": True}
    assert (names := first.cached()) == sorted(set(names)) and "python" in names
    wait_for(lambda: not first.cached("runs"), "the hosts to clean up")


def test_a_full_disk(cluster, site):
    bare, own = cluster.hosts
    distribution(site, "alpha", {"alpha.py": ""})
    for host in cluster.hosts:
        host.run("sh", "-c", "mkdir ~/.cache && mount -t tmpfs -o size=2m small ~/.cache")
    bare.strip("rm")
    said = hosts_command(cluster, "h1\n", "--send", status=1)
    assert "h1: It cannot store Python 3." in said and "No space left on device" in said and "cache=" in said
    message = fails(cluster, ["h2"], "load('alpha')")
    assert "h2: It cannot store alpha 1.0" in message.partition("ModuleNotFoundError")[2]
    for host in (bare, own):
        assert host.run("find", f"{cluster.disk}/home/.cache", "-type", "f").stdout == ""


@pytest.mark.parametrize("cut", ["interpreter", "package"])
def test_a_transfer_is_shown_and_leaves_nothing_behind_when_it_is_cut(cluster, site, cut):
    host = cluster.hosts[0]
    distribution(site, "alpha", {"alpha.py": "N = 7\n#" + os.urandom(4 << 20).hex()})
    if cut == "interpreter":
        host.strip("rm")
    cluster.driver.run(
        "tc", "qdisc", "add", "dev", "port1", "root", "tbf", "rate", "16mbit", "burst", "32kb", "limit", "1mb"
    )
    with ExitStack() as cleanup:
        screen, terminal = (cleanup.enter_context(open(fd, "rb", 0)) for fd in os.openpty())
        start(cluster, ["h1"], "load('alpha').N", stderr=terminal)
        wait_for(lambda: b"environment to h1" in screen.read(1 << 16), "the progress bar")
        wait_for(lambda: list(host.files.glob("home/.cache/fastmr/v1/runs/*/*/files")), "the first file")
        cluster.driver.processes("program.py")[-1].kill()
    for ssh in cluster.driver.processes("BatchMode"):
        ssh.kill()
    wait_for(lambda: not host.processes("fastmr"), "the host to notice")
    assert host.cached() == host.cached("runs") == host.cached("claims") == []
    if cut == "package":
        cluster.driver.run("tc", "qdisc", "delete", "dev", "port1", "root")
        assert run(cluster, ["h1"], "load('alpha').N") == {"h1": 7}


def test_hosts_that_cannot_run_what_the_driver_has_are_refused_before_anything_is_sent(cluster):
    cluster.add_host()
    for host, (program, says) in zip(cluster.hosts, [("uname", "riscv64"), ("getconf", "glibc 2.12")], strict=False):
        host.strip()
        (host.folder / "bin" / program).write_text(f"#!/bin/sh\necho {says}\n")
        (host.folder / "bin" / program).chmod(0o755)
    cluster.hosts[2].strip()
    for library in Path("/usr/lib").glob("*/libssl.so.*"):
        cluster.hosts[2].run("mount", "--bind", "/dev/null", library)
    said = hosts_command(cluster, "h1\nh2\nh3\n", status=1)
    assert said.count("not ready") == 3
    assert f"h1: It is riscv64, and the driver's Python {sys.version.split()[0]} is built for {os.uname()[4]}" in said
    assert "h2: It has glibc 2.12, and the driver's Python" in said
    assert "h3: It lacks the system library libssl.so" in said
    assert "h1: It is riscv64" in (message := fails(cluster, ["h1"], "1")) and "python=" in message
    assert not any((host.files / "home/.cache").exists() for host in cluster.hosts)


def test_a_package_that_a_host_cannot_load_is_explained(cluster, site):
    """One needs a library that no host has. The other lands in a folder that is mounted noexec."""
    binary = Path(find_spec("xxhash._xxhash").origin).read_bytes()
    for name, content in (("alpha", binary.replace(b"libc.so.6\0", b"libq.so.6\0")), ("beta", binary)):
        distribution(site, name, {f"{name}/__init__.py": "from . import _xxhash"})
        (site / name / "_xxhash.so").write_bytes(content)
    assert "h1: It lacks the system library libq.so.6" in fails(cluster, ["h1"], "load('alpha')")
    cluster.hosts[1].run("sh", "-c", "mkdir ~/.cache && mount -t tmpfs -o noexec noexec ~/.cache")
    message = fails(cluster, ["h2"], "load('beta')")
    assert "h2: It cannot load" in message and "noexec. Name another folder with cache=" in message


def test_paths_stay_text_and_variables_reach_tasks_but_no_command_line(cluster):
    (host := cluster.hosts[0]).strip()
    name = 'a b;$(echo>ran)`echo>ran`\\n*!"é:%s'
    lines = "b''.join(open(f'/proc/{pid}/cmdline', 'rb').read() for pid in os.listdir('/proc') if pid.isdigit())"
    expression = f"[os.environ['TOKEN'], os.environ['MODE'], os.environb[b'TOKEN'] in {lines}, 'OTHER' in os.environ]"
    variables = {"TOKEN": "hunter2 '\n", "OTHER": "1"}
    found = run(cluster, [f"h1 cache='~/{name}'"], expression, variables=variables, env=["TOKEN", "MODE=a=b"])
    assert found == {"h1": ["hunter2 '\n", "a=b", False, False]}
    assert {path.name for path in (host.files / "home").iterdir()} == {".ssh", name}
    said = hosts_command(cluster, f"h1 python='{name}'\n", status=1)
    assert f"fastmr is not installed for {name}." in said
    assert not list(cluster.root.rglob("ran"))
