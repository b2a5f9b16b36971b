"""Starts one agent on each node of a Ray cluster, inside a Ray task that holds the node's free CPUs and its memory.

Ray places, reserves and reports; the agents join a listener as any worker does, and no data passes through Ray.
The secret that they join with does, as an argument of the task.
The tasks belong to the driver, so Ray releases them however the driver ends. Ray is imported on the launcher's
thread, where it does not delay the planning of the job and cannot replace the driver's signal handlers.
"""

import logging
import os
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from fastmr.errors import UsageError
from fastmr.launch import raynode
from fastmr.launch.base import Arrivals, HostSettings
from fastmr.launch.listen import Listener, parse_address
from fastmr.launch.ssh import MAX_RESTARTS
from fastmr.status import log

_CONNECT_SECONDS = 10
_START_SECONDS = 300
"""How long Ray may take to start a task that fits, which includes building a runtime environment."""
_WARNING_SECONDS = 5
_NO_CLIENT = "Ray Client (ray://) cannot be used: run the driver on a node of the cluster, as `ray job submit` does."


class RayLauncher:
    """With no agent and no free node for `patience` seconds, it gives up. An autoscaler needs minutes to add one."""

    def __init__(self, address: str, memory: int | None, encrypt: bool, patience: float) -> None:
        if find_spec("ray") is None:
            raise UsageError("Running on Ray needs the ray package. Install fastmr with its extra: fastmr[ray].")
        if address.startswith("ray://"):
            raise UsageError(_NO_CLIENT)
        if address not in ("auto", "local"):
            parse_address(address, "ray, unless it is 'auto',")
        self._address = address
        self._memory = memory
        self._secret = os.urandom(32)
        self._encrypt = encrypt
        self._patience = patience
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._tasks: dict[str, Any] = {}
        """By node id: the task that holds its agent."""
        self._warned = False
        self._names: dict[str, str] = {}
        self._starts_left: Counter[str] = Counter()

    def start(self, arrivals: Arrivals) -> None:
        self._thread = threading.Thread(target=self._run, args=(arrivals,), name="fastmr-ray", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join(_CONNECT_SECONDS)

    def _run(self, arrivals: Arrivals) -> None:
        with ExitStack() as cleanup:
            try:
                import ray

                if not ray.is_initialized():
                    self._connect()
                    cleanup.callback(ray.shutdown)
                elif ray.util.client.ray.is_connected():
                    raise UsageError(_NO_CLIENT)
                listener = Listener((ray.util.get_node_ip_address(), 0), self._secret, self._encrypt)
                listener.start(arrivals)
                cleanup.callback(self._release)
                cleanup.callback(listener.close)
                self._watch(listener, arrivals)
            except Exception as error:  # Ray's errors have no common base.
                arrivals.failed("Ray", str(error))
                arrivals.exhausted()
                self._stopping.wait()

    def _connect(self) -> None:
        import ray
        from ray._private.services import canonicalize_bootstrap_address

        # ray.init tries a dead address for many minutes.
        try:
            if address := canonicalize_bootstrap_address(self._address):
                socket.create_connection(parse_address(address, "ray"), _CONNECT_SECONDS).close()
        except OSError as error:
            raise UsageError(
                f"No Ray cluster answers at {self._address!r}: {str(error).rstrip('.')}. "
                "Start one with `ray start --head`, or give the address that it printed."
            ) from None
        ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)

    def _watch(self, listener: Listener, arrivals: Arrivals) -> None:
        import ray
        from ray._private.state import available_resources_per_node

        idle_since = time.monotonic()
        while not self._stopping.is_set():
            nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
            self._collect(nodes, arrivals)
            waiting = not self._tasks
            for node_id, free in available_resources_per_node().items():
                if node_id in nodes and node_id not in self._tasks:
                    self._reserve(nodes[node_id], free, listener)
            if listener.links or (waiting and self._tasks):
                idle_since = time.monotonic()
            else:
                self._check_hope(list(nodes.values()), time.monotonic() - idle_since)
            self._stopping.wait(0.5 if listener.links else 0.05)

    def _reserve(self, node: dict[str, Any], free: dict[str, float], listener: Listener) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        node_id, slots = node["NodeID"], int(free.get("CPU", 0))
        if not slots:
            return
        # Half of the share that goes with these CPUs: the rest is for the user's functions and the page cache.
        memory = self._memory or int(free.get("memory", 0) * slots / node["Resources"]["CPU"] / 2)
        if node_id not in self._names:
            name = node["NodeManagerHostname"]
            self._names[node_id] = f"{name}/{node_id[:8]}" if name in self._names.values() else name
            self._starts_left[node_id] = 1 + MAX_RESTARTS
        if self._starts_left[node_id] and 0 < memory <= free.get("memory", 0):
            self._starts_left[node_id] -= 1
            settings = HostSettings(self._names[node_id], slots, memory, address=node["NodeManagerAddress"])
            place = NodeAffinitySchedulingStrategy(node_id, soft=False)
            task = ray.remote(num_cpus=slots, memory=memory, max_retries=0, scheduling_strategy=place)(raynode.hold)
            self._tasks[node_id] = task.remote(listener.address, self._secret, self._encrypt, settings)

    def _collect(self, alive: dict[str, Any], arrivals: Arrivals) -> None:
        """Forget the tasks that have ended, and report why they did."""
        import ray

        ended, _ = ray.wait(list(self._tasks.values()), num_returns=len(self._tasks) or 1, timeout=0)
        for node_id, task in list(self._tasks.items()):
            if node_id not in alive:
                arrivals.lost(self._names[node_id], "Ray reports that its node is dead")
            elif task not in ended:
                continue
            else:
                try:
                    if ray.get(task) == raynode.LEFT:
                        self._starts_left[node_id] = 0
                except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
                    self._starts_left[node_id] = 0
                    arrivals.failed(self._names[node_id], _explain(error))
                except ray.exceptions.RayError as error:
                    arrivals.lost(self._names[node_id], f"Ray ended its task ({type(error).__name__})")
            del self._tasks[node_id]

    def _check_hope(self, nodes: list[dict[str, Any]], idle: float) -> None:
        """Raise if no agent is likely to come."""
        usable = {node["NodeID"]: node["Resources"] for node in nodes if node["Resources"].get("CPU", 0) >= 1}
        most = max((resources.get("memory", 0) for resources in usable.values()), default=None)
        if self._memory and most is not None and self._memory > most:
            raise UsageError(
                f"memory is {self._memory >> 20:,} MB, and the largest Ray node has {int(most) >> 20:,} MB. "
                "Ask for less."
            )
        if self._tasks:
            if idle > _START_SECONDS:
                raise UsageError(
                    f"Ray has started no agent in {_START_SECONDS} s. `ray status` shows what it waits for."
                )
        elif usable and all(node_id in self._names and not self._starts_left[node_id] for node_id in usable):
            raise UsageError("No node of the cluster can run an agent.")
        else:
            lack = "a free CPU and enough memory" if usable else "a CPU"
            if idle > self._patience:
                raise UsageError(
                    f"No Ray node has had {lack} for {self._patience:g} s. Add or free one; see `ray status`."
                )
            if idle > _WARNING_SECONDS and not self._warned:
                self._warned = True
                log.warning("No Ray node has %s. Waiting up to %g s for one.", lack, self._patience)

    def _release(self) -> None:
        import ray

        for task in self._tasks.values():
            ray.cancel(task)


def _explain(error: Exception) -> str:
    cause = getattr(error, "cause", error)
    if isinstance(cause, UsageError):
        return str(cause)
    last_line = str(cause).strip().rpartition("\n")[2]
    return f"{last_line}. fastmr must be installed on every node, or be in the runtime environment."
