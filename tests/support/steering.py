"""The test's side of `gatedjob`: its input, its gates, and the check of its answer."""

import json
import random
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from support.cluster import finish, wait_for

MAPS, REDUCERS, LINES = 6, 4, 200
_words = random.Random(1)
FILES = {
    f"{file}.txt": "".join(
        f"{file * LINES + line} {' '.join(f'w{_words.randrange(300)}' for _ in range(5))}\n" for line in range(LINES)
    )
    for file in range(MAPS)
}


class Attempt(NamedTuple):
    task: str
    host: str


def write_input(folder, names=FILES):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_text(FILES[name])


def parts(folder):
    return {part.name: part.read_bytes() for part in Path(folder).glob("part-*")}


class Steering:
    """Runs the gated job on a cluster's driver. By default its input and output are shared."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.input, self.output, self.gates = (cluster.shared / name for name in ("input", "output", "gates"))
        shutil.copy(Path(__file__).with_name("gatedjob.py"), cluster.driver.files / "home")
        (self.gates / "started").mkdir(parents=True)
        write_input(self.input)

    def start(self, hosts="h1:1\nh2:1", *, mapper="by_word", env=None, **options):
        if hosts:
            (self.cluster.shared / "hosts.txt").write_text(hosts)
            options["hosts"] = "hosts.txt"
        # One map for each file; and no backups, which would hide a task that was never rerun.
        options = {"reducers": REDUCERS, "split_size": max(map(len, FILES.values())), "backup_tasks": False} | options
        arguments = json.dumps([self.gates, mapper, self.input, self.output, options], default=str)
        script = self.cluster.disk / "home/gatedjob.py"
        self.process = self.cluster.driver.start(sys.executable, script, arguments, env=env)

    def set(self, *gates):
        for gate in gates:
            (self.gates / gate).touch()

    def clear(self, *gates):
        for gate in gates:
            (self.gates / gate).unlink()

    def slow_login(self, host):
        """Make logins to the host wait until the gate `slow` is cleared."""
        (host.files / "home/.bashrc").write_text(f"while [ -e {self.gates}/slow ]; do sleep 0.05; done\n")
        self.set("slow")

    def attempts(self, phase, host=None):
        names = sorted((path.name.split() for path in (self.gates / "started").iterdir()), key=lambda words: words[3])
        return [Attempt(task, where) for kind, task, where, _ in names if kind == phase and host in (None, where)]

    def wait(self, condition, what):
        def holds():
            assert self.process.poll() is None, f"the job ended before {what}: {self.process.communicate()}"
            return condition()

        return wait_for(holds, what)

    def reach(self, phase, *hosts):
        """Wait until each of the hosts has started a task of this phase."""
        self.wait(lambda: all(self.attempts(phase, host) for host in hosts), f"a {phase} on {hosts}")

    def map_on(self, *hosts):
        """With `hold-map` set: let the maps go once each of these hosts has one."""
        self.reach("map", *hosts)
        self.clear("hold-map")

    def stop_at_reduce(self, *hosts, **options):
        """Start the job and hold it where h1 and h2 have finished map output and every slot has a reducer."""
        self.set("hold-map", "hold-reduce")
        self.start(*hosts, **options)
        self.map_on("h1", "h2")
        self.reach("reduce", "h1", "h2")

    def files_of_output(self):
        if self.output.is_relative_to(self.cluster.disk):
            return self.cluster.driver.files / self.output.relative_to(self.cluster.disk)
        return self.output

    def succeeds(self):
        """Wait for the job, check its output and counters, and return the counters."""
        done = finish(self.process)
        self.stderr, counters = done.stderr, json.loads(done.stdout)
        expected = defaultdict(list)
        for number, *words in map(str.split, "".join(FILES.values()).splitlines()):
            for word in words:
                expected[word].append(number)
        output = self.files_of_output()
        rows = b"".join(parts(output).values()).decode().splitlines()
        assert sorted(rows) == sorted(f"{word}\t{' '.join(numbers)}" for word, numbers in expected.items())
        assert {path.name for path in output.iterdir()} == {*parts(output), "_SUCCESS", "_report.json"}
        assert counters["lines"] == counters["map.input_records"] == MAPS * LINES
        assert counters["output.records"] == len(expected)
        return counters

    def fails(self):
        """Wait for the job to fail, and return its message."""
        message = finish(self.process, 1).stderr
        assert not (self.files_of_output() / "_SUCCESS").exists()
        return message

    def local_parts(self):
        """The parts that the same job writes on the driver alone."""
        output, self.output = self.output, self.cluster.shared / "local"
        self.start(None, workers=1)
        self.succeeds()
        local, self.output = self.output, output
        return parts(local)
