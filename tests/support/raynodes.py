"""Real Ray on the machines of a `Cluster`.

Ray asks cloud metadata services and reports usage unless it is told otherwise, so it runs only there, with no route
out, and with the settings that stop both. Its processes end with their machine.
"""

import secrets
import sys

from support.cluster import NETWORK

RAY_ADDRESS = f"{NETWORK}.1:6379"
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_TMPDIR": "/run",  # Private to the machine, and short enough for the names of sockets.
    "RAY_worker_niceness": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
}


def prepare(machine):
    """Make every later command on the machine safe to use Ray."""
    (machine.files / "home/ray_bootstrap_config.yaml").write_text("{}")
    machine.environment |= SETTINGS


def start_node(machine, cpus=1, store_bytes=80 << 20, arguments=()):
    """Start Ray on a machine: the head on the driver, and elsewhere a node that joins it."""
    prepare(machine)
    head = machine is machine.cluster.driver
    role = ["--head", "--include-dashboard=false", "--disable-usage-stats"] if head else [f"--address={RAY_ADDRESS}"]
    resources = [f"--num-cpus={cpus}", "--num-gpus=0", f"--object-store-memory={store_bytes}"]
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", f"--node-ip-address={machine.address}"]
    # Ray's daemons inherit the streams, so a pipe would never close.
    log = machine.folder / "ray.log"
    with log.open("w") as sink:
        status = machine.start(*command, *role, *resources, *arguments, stdout=sink, stderr=sink).wait()
    assert status == 0, log.read_text()
