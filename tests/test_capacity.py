"""Limits are read from copies of the kernel's files, laid out as each kind of machine has them."""

import os
import subprocess
import sys

import psutil
import pytest

from fastmr import capacity

V2 = "30 23 0:26 {root} {mount}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "33 32 0:30 {root} {mount}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "35 32 0:32 {root} {mount}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "36 32 0:33 {root} {mount}/memory rw - cgroup cgroup rw,memory\n"
)
ALL = psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("mounts", "root", "groups", "files", "expected"),
    [
        pytest.param(V2, "/", "0::/\n", {"v2/cpu.max": "max 100000", "v2/memory.max": "max"}, (64, ALL), id="no limit"),
        pytest.param(V2, "/", "0::/\n", {"v2/cpu.max": "250000 100000", "v2/memory.max": "4096"}, (3, 4096), id="pod"),
        pytest.param(V2, "/", "0::/\n", {"v2/cpu.max": "10000 100000", "v2/memory.high": "512"}, (1, 512), id="tenth"),
        pytest.param(
            V2,
            "/",
            "0::/slurm/job/step\n",
            {"v2/slurm/job/memory.max": "1000", "v2/slurm/job/step/memory.max": "2000", "v2/other/memory.max": "5"},
            (64, 1000),
            id="limit on an ancestor",
        ),
        pytest.param(
            V1,
            "/docker/abc",
            "4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "77"},
            (4, 77),
            id="version 1 container",
        ),
        pytest.param(
            V1,
            "/pod/abc",
            "4:memory:/pod/abc\n",
            {"memory/memory.limit_in_bytes": 2**63, "memory/memory.stat": "rss 5\nhierarchical_memory_limit 88"},
            (64, 88),
            id="version 1 limit on an ancestor that is out of sight",
        ),
        pytest.param(
            V1 + V2,
            "/",
            "4:memory:/a\n2:cpu,cpuacct:/\n0::/\n",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000", "memory/a/memory.limit_in_bytes": 2**63},
            (64, ALL),
            id="both versions without limits",
        ),
    ],
)
def test_control_groups(tmp_path, monkeypatch, mounts, root, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {**files, "cgroup": groups, "mountinfo": mounts.format(root=root, mount=tmp_path)}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}".rstrip("\n") + "\n")
    assert (capacity.cores(str(tmp_path)), capacity.memory(str(tmp_path))) == expected


def test_a_system_without_control_groups_has_all_its_memory(tmp_path):
    assert capacity.memory(str(tmp_path)) == ALL


@pytest.mark.skipif(sys.platform != "linux", reason="CPU affinity is Linux's")
def test_affinity_limits_the_cores():
    code = "from fastmr.capacity import cores; print(cores())"
    core = min(os.sched_getaffinity(0))
    assert subprocess.check_output(["taskset", "-c", str(core), sys.executable, "-c", code]) == b"1\n"
