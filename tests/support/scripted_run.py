"""Drives a real `Monitor` by hand, on a clock that the test moves."""

import json

from fastmr.options import Options
from fastmr.spec import Done, Failed, HeavyKey, Progress, Skipped, Task
from fastmr.status.monitor import Monitor
from fastmr.status.report import Outline

MB = 1_000_000


class Script:
    """`with Script() as run:` then `run.at(1.5).start("map", 0)`, and so on. Other calls go to `run.monitor`."""

    def __init__(self, **options):
        self.now, self.rounds = 0.0, 0
        self.monitor = Monitor(Options.parse({"progress": False, **options}), clock=lambda: self.now)

    def __enter__(self):
        self.monitor.__enter__()
        return self

    def __exit__(self, *error):
        self.monitor.__exit__(*error)

    def at(self, now):
        self.now = now
        return self

    def begin(self, maps, reducers, name="job", hosts=("alpha",), slots=2, **outline):
        for host in hosts:
            self.monitor.host_joined(host, slots, 512 * MB)
        self.rounds += 1
        self.monitor.round_started(self.rounds, name, Outline(maps, reducers, maps * MB, **outline))
        return self

    def start(self, kind, index, attempt=0, host="alpha", slot=0, backup=False):
        self.monitor.attempt_started(Task(kind=kind, index=index, attempt=attempt), host, slot, backup)
        return self

    def progress(self, kind, index, fraction, counters, attempt=0, slow_keys=()):
        self.monitor.attempt_progress(kind, index, attempt, Progress(fraction, 1, counters, "", slow_keys))
        return self

    def commit(self, kind, index, attempt=0, stdout="", stderr="", **done):
        self.monitor.attempt_ended(kind, index, attempt, "committed", Done(**done), stdout, stderr)
        return self

    def end(self, kind, index, outcome, attempt=0, message="", stderr=""):
        result = Failed(cause="user", message=message) if message else None
        self.monitor.attempt_ended(kind, index, attempt, outcome, result, "", stderr)
        return self

    def task(self, kind, index, took=1.0, **done):
        """Run a whole task on the first slot, from now."""
        return self.start(kind, index).at(self.now + took).commit(kind, index, **done)

    def live(self):
        """What /status.json would say now."""
        return json.loads(self.monitor.content("status"))

    def finish(self, error=None):
        """End the round, and return the report as it would be if that were the last."""
        if error is None:
            return self.monitor.report(self.monitor.round_ended({}))
        self.monitor.round_failed(self.rounds, "job", error)
        self.monitor.run_ended(error)
        return self.monitor.report(None)


def eventful(run, text="text"):
    """A round with one of everything, in which `text` stands wherever a user's words can. Returns its report."""
    mapped = {"map.input_bytes": MB, "map.input_records": 100, "shuffle.bytes": MB, "shuffle.records": 100, text: 1}
    map_time = {"user": 0.5, "sort": 0.2, "spill": 0.2}
    run.begin(3, 2, name=f"job {text}", hosts=["alpha", f"beta {text}"], slots=1)
    run.start("map", 0).start("map", 1, host=f"beta {text}")
    run.at(1).commit("map", 1, counters=mapped, seconds=map_time).start("map", 2, host=f"beta {text}")
    run.at(1.25).end("map", 0, "failed", message=f"map 0 failed\nValueError: {text}", stderr=f"stderr {text}\n")
    run.start("map", 0, attempt=1)
    run.at(1.5).monitor.host_lost(f"beta {text}", f"reason {text}")
    run.end("map", 2, "lost").monitor.task_lost("map", 1)
    skipped = Skipped("map", f"/data/{text}", 17, f"record {text}", f"ValueError: {text}")
    counters = {**mapped, "skipped.records": 1}
    run.at(2.25).commit("map", 0, 1, f"stdout {text}\n", counters=counters, seconds=map_time, skipped=[skipped])
    for index in (1, 2):
        run.start("map", index, attempt=1).at(run.now + 1).commit("map", index, 1, counters=mapped, seconds=map_time)
    run.monitor.host_joined("gamma", 1, 256 * MB)
    run.start("reduce", 0).start("reduce", 1, host="gamma").monitor.shuffled(MB // 10)
    reduced = {"reduce.input_bytes": MB // 10, "output.bytes": 1000, "output.records": 10}
    run.at(4.5).commit("reduce", 1, counters=reduced, seconds={"merge": 0.1, "output": 0.1})
    run.at(5).start("reduce", 0, attempt=1, host="gamma", backup=True)
    reduced = {**reduced, "reduce.input_bytes": 29 * MB // 10}
    heavy = [HeavyKey(f"key {text}", 24 * MB // 10)]
    run.at(6).commit("reduce", 0, 1, counters=reduced, seconds={"shuffle": 0.3, "user": 0.6}, heavy_keys=heavy)
    return run.end("reduce", 0, "killed").finish()


def many_rounds(run):
    """Thirteen rounds, of which the second is slow. Each counts `seen`, past what a float holds. Returns the report."""
    for number in range(1, 14):
        run.begin(1, 0, name="step", hosts=["alpha"] * (number == 1))
        report = run.task("map", 0, 9 if number == 2 else 1, counters={"seen": 2**53 + number}).finish()
    return report


def crowded(run, maps, reducers=5000, hosts=50, slots=4):
    """A round of very many tasks, in which one attempt fails and one host dies. Returns its report."""
    places = [(f"node{host:04}", slot) for host in range(hosts) for slot in range(slots)]
    run.begin(maps, reducers, hosts=sorted({host for host, _ in places}), slots=slots)

    def work(kind, indexes, counters):
        for first in range(0, len(indexes), len(places)):
            wave = list(zip(indexes[first : first + len(places)], places, strict=False))
            for index, (host, slot) in wave:
                run.start(kind, index, host=host, slot=slot)
            run.at(run.now + 1)
            for index, _ in wave:
                run.commit(kind, index, counters=counters(index), seconds={"user": 0.9})

    def mapped(_):
        return {"map.input_bytes": MB, "shuffle.bytes": MB}

    run.start("map", 7, host="node0001").at(1).end("map", 7, "failed", message="ValueError: once")
    work("map", range(maps), mapped)
    lost = [index for index in range(maps) if index % len(places) < slots]
    run.monitor.host_lost("node0000", "it stopped answering")
    for index in lost:
        run.monitor.task_lost("map", index)
    del places[:slots]
    work("map", lost, mapped)
    work("reduce", range(reducers), lambda index: {"reduce.input_bytes": MB * (9 if index == 1234 else 1)})
    return run.finish()
