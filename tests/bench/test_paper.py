import json

import pytest
from matplotlib.image import imread
from support.cluster import Cluster, missing
from support.command import FASTMR, fastmr_command


def test_workers_really_die_and_stragglers_really_lag(tmp_path):
    flags = ["--size", "40MB", "--workers", 2, "--split-size", "1MB", "--reducers", 6, "--scratch", "scratch"]
    printed = fastmr_command("bench", "paper", *flags, "--json", "paper.json", cwd=tmp_path, text=True).stdout
    results = json.loads((tmp_path / "paper.json").read_text())

    sorts = [results[name] for name in ("healthy", "normal", "no_backups", "killed")]
    assert [sort["checksum"] for sort in sorts] == [results["checksum"]] * 4
    assert [bool(sort["deaths"]) for sort in sorts] == [False, False, False, True]
    assert results["no_backups"]["backups"] == 0
    # A straggler sleeps for about the time of the healthy sort, so this bound holds on a machine of any speed.
    reduce = results["no_backups"]["stages"][-1]
    assert reduce["end"] - reduce["start"] > 0.5 * results["healthy"]["seconds"]

    assert all(figure in printed for figure in ("891", "1,283", "+44%", "933", "+5%", "SIGKILL", "Stragglers"))
    assert all(imread(tmp_path / f"figure-{number}.png").std() > 0 for number in (2, 3))
    assert list((tmp_path / "scratch").iterdir()) == []


def test_on_a_small_ssh_cluster_it_kills_a_slot(tmp_path):
    if reason := missing():
        pytest.skip(reason)
    with Cluster(tmp_path / "cluster", hosts=1) as cluster:
        (cluster.shared / "hosts").write_text("h1 slots=2\n")
        flags = ["--size", "4MB", "--split-size", "1MB", "--reducers", 2, "--hosts", "hosts", "--json", "paper.json"]
        printed = cluster.driver.run(*FASTMR, "bench", "paper", *flags).stdout
        assert "1 of 2 slots" in " ".join(printed.split())
        assert json.loads((cluster.shared / "paper.json").read_text())["killed"]["deaths"]
