"""The cores and memory that this process may really use.

A scheduler or container grants less than the machine has, through CPU affinity and control groups (version 1 or 2).
A group's limit binds every group below it, so the smallest one on the way up to the root counts.
"""

import math
import os
from collections.abc import Iterator


def cores(proc: str = "/proc/self") -> int:
    """The usable cores: those of the CPU affinity, or fewer under a CPU quota, rounded up."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups(proc, "cpu"):
        match _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us") + _words(group, "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():  # No quota reads "max" or "-1".
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def memory(proc: str = "/proc/self") -> int:
    """The usable bytes of memory: the machine's, or fewer under a memory limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups(proc, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += [int(word) for word in _words(group, name) if word.isdecimal()]
        # In version 1, this tells of the limits above a container's own group, whose folders it cannot see.
        for line in _lines(group, "memory.stat"):
            if line.startswith("hierarchical_memory_limit "):
                limits.append(int(line.split()[1]))
    return min(limits)


def _groups(proc: str, controller: str) -> Iterator[str]:
    """The folders of this process's control groups that may limit `controller`, and of their visible ancestors."""
    paths = {}
    for line in _lines(proc, "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in _lines(proc, "mountinfo"):
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            # A container may have its own group mounted as the root, while its path is still the host's.
            steps = os.path.relpath(paths[kind], root).split("/")
            steps = [] if steps[0] in (".", "..") else steps
            yield from (os.path.join(mount_point, *steps[:depth]) for depth in range(len(steps) + 1))


def _words(folder: str, name: str) -> list[str]:
    return " ".join(_lines(folder, name)).split()


def _lines(folder: str, name: str) -> list[str]:
    try:
        with open(os.path.join(folder, name), errors="surrogateescape") as file:
            return [line.rstrip("\n") for line in file]
    except OSError:
        return []
