"""Real Ray: a head without CPUs on the driver's machine, and a node on each host."""

import json
import sys
import time
from importlib.util import find_spec

import pytest
from support.capture import Capture
from support.cluster import wait_for
from support.raynodes import RAY_ADDRESS, prepare, start_node
from support.steering import MAPS, parts

from fastmr.wire.auth import MAGIC

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")

UNTIL_FREE = """
def until_free(cpus):
    import ray, time
    deadline = time.monotonic() + 60
    while ray.available_resources().get("CPU", 0) != cpus:
        assert time.monotonic() < deadline, ray.available_resources()
        time.sleep(0.05)
"""

WITH_OWN_SESSION = """
import json, os, ray, fastmr
ray.init("auto", runtime_env={"env_vars": {"FLAVOUR": "plum"}}, logging_level="ERROR")
job = fastmr.Job(lambda _, item: [(os.environ["FLAVOUR"] + os.environ["OMP_NUM_THREADS"], item)], sum)
for _ in range(2):
    assert list(job.collect(fastmr.Items(range(10)), ray="auto")) == [("plum1", 45)]
    assert ray.is_initialized()
    until_free(1)

numbers = fastmr.read(fastmr.Items(range(10), per_task=4), ray="auto")
assert numbers.map(lambda n: (n % 2, n)).reduce_by_key(max).sort(reverse=True).collect() == [(1, 9), (0, 8)]
until_free(1)

def refusal(**options):
    try:
        list(job.collect(fastmr.Items([1]), ray="auto", _host_timeout=0.05, **options))
    except fastmr.Error as error:
        return str(error)

too_large = refusal(memory="900TB")
ray.get(ray.util.placement_group([{"CPU": 1}]).ready())
until_free(0)
print(json.dumps([too_large, refusal()]))
"""


def test_nodes_come_and_go_and_all_is_released(cluster, job, confidential):
    first, second = cluster.hosts
    start_node(cluster.driver, cpus=0)
    start_node(first)
    start_node(second)
    local = job.local_parts()
    free = UNTIL_FREE + "import ray; ray.init('auto'); until_free(2)"

    capture = Capture(first)
    job.stop_at_reduce(None, ray="auto")
    second.kill()
    start_node(cluster.add_host())
    job.wait(lambda: job.attempts("map", "h3") or job.attempts("reduce", "h3"), "work on the new node")
    job.clear("hold-reduce")
    job.succeeds()
    assert parts(job.output) == local
    packets = capture.stop()
    assert packets.count(MAGIC) >= 4  # The link to the driver, and the shuffle.
    assert confidential not in packets
    assert len(job.attempts("map", "driver")) == MAPS  # Those of the local run.
    living = [first, cluster.hosts[2]]
    wait_for(lambda: not any(host.processes("raynode") or host.leftovers() for host in living), "the agents to end")

    # A killed agent is started again, and a killed driver's reservations end with it.
    job.output = cluster.shared / "unfinished"
    job.set("hold-map")
    before = len(job.attempts("map", "h1"))
    job.start(None, ray=RAY_ADDRESS)
    job.wait(lambda: len(job.attempts("map", "h1")) == before + 1, "a map on h1")
    first.processes("raynode")[0].kill()
    job.wait(lambda: len(job.attempts("map", "h1")) == before + 2, "the restart")
    cluster.driver.processes("gatedjob")[-1].kill()
    wait_for(lambda: not any(host.processes("raynode") for host in living), "the agents to end")
    cluster.driver.run(sys.executable, "-c", free)


def test_a_cluster_that_has_scaled_to_zero_is_waited_for(cluster, job):
    start_node(cluster.driver, cpus=0)
    job.start(None, ray="auto", progress=True, _host_timeout=2)
    time.sleep(9)  # Several times the timeout of a host, and long enough for the warning.
    start_node(cluster.hosts[0])
    job.succeeds()
    assert len(job.attempts("map", "h1")) == MAPS


def test_an_existing_session_is_reused_and_impossible_requests_are_refused(cluster):
    start_node(cluster.driver, cpus=1)
    too_large, all_busy = json.loads(cluster.driver.run(sys.executable, "-c", UNTIL_FREE + WITH_OWN_SESSION).stdout)
    assert "the largest Ray node has" in too_large
    assert "No Ray node has had a free CPU" in all_busy


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("auto", "No Ray cluster answers at 'auto'"),
        ("h1:6379", "No Ray cluster answers at 'h1:6379'"),
        ("h1", "must be HOST:PORT"),
        ("ray://h1:10001", "Ray Client"),
    ],
)
def test_no_cluster(cluster, job, address, cause):
    prepare(cluster.driver)
    job.start(None, ray=address)
    assert cause in job.fails()


def test_ray_is_needed_only_when_it_is_asked_for(cluster, job):
    (cluster.shared / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    without = {"PYTHONPATH": str(cluster.shared)}
    job.start(None, ray="auto", env=without)
    assert "fastmr[ray]" in job.fails()
    job.start(env=without)
    job.succeeds()
