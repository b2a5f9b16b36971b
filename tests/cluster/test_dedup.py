import json
import random
import sys

import pytest
from support.cluster import finish, wait_for
from support.corpus import json_lines, planted, side_rows, survivors

from fastmr import jobs

SCRIPT = """
import os, pathlib, sys, time
import fastmr

class Pausing(fastmr.Pipeline):
    def finish(self, *given, **named):
        pathlib.Path("paused").touch()
        while os.path.exists("paused"):
            time.sleep(0.02)
        return super().finish(*given, **named)

resume = sys.argv[3:] == ["resume"]
fastmr.Pipeline = fastmr.Pipeline if resume else Pausing
options = {"hosts": "hosts.txt", "split_size": "20KB", "reducers": 3, "_host_timeout": 3}
fastmr.jobs.dedup(*sys.argv[1:3], verify=0.8, resume=resume, **options)
"""


@pytest.mark.parametrize("spread", [False, True])
def test_hosts_without_a_shared_disk_give_the_same_bytes_though_one_is_killed(cluster, tmp_path, spread):
    texts, sources = planted(random.Random(1), 400)
    lines, (doomed, holder) = json_lines(texts), cluster.hosts
    files = {"a.jsonl": lines[:200], "b.jsonl": lines[200:350], "c.jsonl": lines[350:]}
    for name, own in files.items():
        machine = holder if spread and name == "b.jsonl" else cluster.driver
        for folder in machine.files / "corpus", tmp_path / "corpus":
            folder.mkdir(exist_ok=True)
            (folder / name).write_bytes(b"".join(own))
    jobs.dedup(tmp_path / "corpus", tmp_path / "local", inline=True, verify=0.8)

    (cluster.shared / "hosts.txt").write_text("h1:1\nh2:1")
    command = sys.executable, "-c", SCRIPT, cluster.disk / "corpus", cluster.disk / "out"
    process = cluster.driver.start(*command)
    wait_for(lambda: (cluster.shared / "paused").exists() or process.poll() is not None, "the last pass")
    doomed.kill()
    (cluster.shared / "paused").unlink(missing_ok=True)
    if spread:  # The dead host may have had files of its own, so the user must say to go on without it.
        assert "could not be asked for their part" in finish(process, 1).stderr
        (cluster.shared / "hosts.txt").write_text("h2:1")
        process = cluster.driver.start(*command, "resume")
    finish(process)

    output, expected = cluster.driver.files / "out", [line for n, line in enumerate(lines) if sources[n] == n]
    assert survivors(output) == survivors(tmp_path / "local") == b"".join(expected)
    listed = json.dumps(side_rows(output, "removed")).replace(str(cluster.disk), str(tmp_path))
    assert json.loads(listed) == side_rows(tmp_path / "local", "removed")
