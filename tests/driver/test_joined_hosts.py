"""Several real agents on loopback, so that the shuffle is on TCP. Each has a scratch folder of its own."""

import os
import random
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support.command import FASTMR
from support.faults import (
    COUNTS,
    MAPS,
    Hooked,
    assert_exact,
    counting,
    first_time,
    map_outputs,
    note,
    notes,
    settings,
    total,
    wait_for,
    words,
)

import fastmr
from fastmr.wire.auth import MAGIC


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The options of a run on the hosts `a` and `b`, with a slot each."""
    monkeypatch.setenv("FASTMR_SECRET", "a long enough secret for a test")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent), prepend=os.pathsep)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    join = [*FASTMR, "worker", "--join", address, "--slots", "1"]
    workers = [subprocess.Popen([*join, "--name", name, "--scratch", tmp_path / name]) for name in "ab"]
    yield settings(tmp_path, workers=0, listen=address, backup_tasks=False)
    for worker in workers:
        worker.kill()
        worker.wait()


def on_both(tmp_path, then=None):
    """A hook that holds the first maps until each host has one."""

    def hook(index, attempt):
        note(tmp_path / "maps", f"{fastmr.context().host} {index}")
        wait_for(lambda: len({line[0] for line in notes(tmp_path / "maps")}) == 2)
        if then:
            then(index, attempt)

    return hook


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_large_and_small_segments_arrive_whole(tmp_path, cluster, codec):
    def mapper(_, count):
        return ((index % 5000, random.Random(index).randbytes(200)) for index in range(count))

    items = fastmr.Items([20_000, 20_000, 3, 0], per_task=1)
    options = {**cluster, "output_format": "pairs", "shuffle_compression": codec}
    apart = fastmr.Job(Hooked(mapper, on_both(tmp_path))).run(items, tmp_path / "apart", **options)
    alone = fastmr.Job(mapper).run(items, tmp_path / "alone", **settings(tmp_path, output_format="pairs", inline=True))
    assert [Path(part).read_bytes() for part in apart.files] == [Path(part).read_bytes() for part in alone.files]
    assert not os.listdir(tmp_path / "a") + os.listdir(tmp_path / "b")


def test_fetching_starts_while_maps_still_run(tmp_path, cluster, source, out):
    def last_waits(index, _):
        if index == MAPS - 1:
            wait_for(lambda: list(tmp_path.glob("[ab]/*/fetched-*")))

    assert_exact(counting(on_both(tmp_path, last_waits)).run(source, out, **cluster), out)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_lost_hosts_maps_rerun_while_a_reducer_has_the_only_slot(tmp_path, cluster, source, out, how):
    def kill_b(*_):
        if fastmr.context().host == "b":
            os.kill(os.getppid(), how)
            time.sleep(600)

    assert_exact(counting(on_both(tmp_path), kill_b).run(source, out, **cluster), out)
    runs = notes(tmp_path / "maps")
    assert {run for run in runs if run[0] == "a"} == {f"a {index}" for index in range(MAPS)}


@pytest.mark.parametrize("damage", ["delete", "flip"])
def test_map_output_that_is_damaged_under_a_live_host_is_made_again(tmp_path, cluster, source, damage):
    def spoil(*_):
        # Beyond what is fetched ahead, some partitions have yet to read every map.
        if first_time(tmp_path / "spoiled"):
            path = map_outputs(tmp_path / ("a" if fastmr.context().host == "b" else "b"))[0]
            data = path.read_bytes()
            path.unlink() if damage == "delete" else path.write_bytes(data[:64] + bytes(b ^ 1 for b in data[64:]))

    job = fastmr.Job(Hooked(words, on_both(tmp_path)), Hooked(total, spoil))
    assert dict(job.collect(source, **{**cluster, "reducers": 50})) == COUNTS
    assert len(notes(tmp_path / "maps")) > MAPS


def test_a_host_that_fails_every_task_does_not_fail_the_job(tmp_path, cluster, source, out):
    def b_fails(*_):
        assert fastmr.context().host == "a"

    assert_exact(counting(on_both(tmp_path, b_fails), b_fails).run(source, out, **cluster), out)


def test_strangers_on_every_port_are_turned_away_and_the_job_goes_on(tmp_path, cluster, source, out):
    def hold(*_):
        note(tmp_path / "agents", os.getppid())
        wait_for((tmp_path / "go").exists)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(counting(hold).run, source, out, **cluster)
        try:
            wait_for(lambda: len(notes(tmp_path / "agents")) == 2)
            agents = [psutil.Process(int(pid)) for pid in notes(tmp_path / "agents")]
            places = [c.laddr for agent in agents for c in agent.net_connections() if c.status == "LISTEN"]
            places.append(("127.0.0.1", int(cluster["listen"].partition(":")[2])))
            assert [place[0] for place in places] == ["127.0.0.1"] * 3
            for place in places:
                for garbage in (b"\xff" * 8, b"fastmr\x00\x01"):
                    with socket.create_connection(place, 20) as stranger:
                        stranger.sendall(garbage)
                        assert stranger.makefile("rb").read() == MAGIC
        finally:
            (tmp_path / "go").touch()
        assert_exact(running.result(), out)
