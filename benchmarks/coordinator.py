"""The real coordinator at the sizes of the MapReduce paper, on a simulated clock. No task runs and no data moves.

Each case has locality (three copies of each split), progress reports, stragglers, and 11% of its workers killed
and restarted. Only the time inside `Coordinator.handle` is counted; the memory is that of the whole process.
"""

import argparse
import heapq
import random
import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count

from measuring import table

from fastmr.coordinator import commands as do
from fastmr.coordinator import events as ev
from fastmr.coordinator.machine import Coordinator
from fastmr.spec import Done
from fastmr.wire.messages import HeldFile

# maps, reducers, workers
CASES = [(15_000, 4_000, 1_746), (200_000, 5_000, 2_000)]
SECONDS = {"map": 20.0, "reduce": 100.0}
KILLED, SLOW, COPIES = 0.11, 0.003, 3


class Cluster:
    def __init__(self, maps, reducers, workers):
        self.random = random.Random(0)
        self.machine = Coordinator(ev.Settings())
        self.agenda, self.order = [], count()
        self.now = self.busy = self.longest = 0.0
        self.events, self.commits = Counter(), Counter()
        files = [HeldFile(b"%d" % index, 1, 0) for index in range(maps)]
        self.plan = ev.Planned(maps=range(maps), reducers=reducers, inputs=[[(file.path, 1)] for file in files])
        self.at(0, ev.RoundOpened(listings=[files]))
        holds = self.holds = [[] for _ in range(workers)]
        for index in range(maps):
            for worker in self.random.sample(range(workers), min(COPIES, workers)):
                holds[worker].append(index)
        for worker in range(workers):
            self.at(self.random.random(), ev.HostJoined(worker, f"w{worker}", 1))
        halfway = maps / workers * SECONDS["map"] / 2
        for worker in self.random.sample(range(workers), int(workers * KILLED)):
            self.at(halfway, ev.HostLost(worker, f"w{worker}", "killed"))
            self.at(halfway + 1, ev.HostJoined(workers + worker, f"w{worker}", 1))
        self.at(1, ev.Tick(range(2 * workers)))

    def at(self, delay, event):
        heapq.heappush(self.agenda, (self.now + delay, next(self.order), event))

    def run(self):
        while self.machine.stage != "publishing":
            self.now, _, event = heapq.heappop(self.agenda)
            if isinstance(event, ev.Tick):
                self.at(1, event)
            start = time.perf_counter()
            commands = self.machine.handle(event, self.now)
            spent = time.perf_counter() - start
            self.busy, self.longest = self.busy + spent, max(self.longest, spent)
            self.events[type(event)] += 1
            for command in commands:
                self.obey(command)

    def obey(self, command):
        match command:
            case do.Plan():
                self.at(0, self.plan)
            case do.Open(host):
                self.at(0, ev.HostOpened(host))
            case do.Survey(host):
                self.at(0, ev.Surveyed(host, [self.holds[host % len(self.holds)]], [[]]))
            case do.Start(attempt):
                seconds = SECONDS[attempt.kind] * self.random.uniform(0.8, 1.2)
                seconds *= 10 if self.random.random() < SLOW else 1
                self.at(0, ev.Progressed(attempt.serial))
                self.at(seconds / 2, ev.Progressed(attempt.serial, 1, 0.5))
                self.at(seconds, ev.Ended(attempt.serial, Done()))
            case do.Finish(attempt, "committed"):
                self.commits[attempt.kind, attempt.index] += 1
            case do.Undo(kind, index):
                self.commits[kind, index] -= 1
            case do.Abort():
                raise SystemExit(command.failure.message)


def simulate(maps, reducers, workers):
    cluster = Cluster(maps, reducers, workers)
    cluster.run()
    if len(cluster.commits) != maps + reducers or set(cluster.commits.values()) != {1}:
        raise SystemExit("a task did not commit exactly once")
    events = cluster.events.total()
    decisions = events - cluster.events[ev.Progressed]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    counts = (maps, reducers, workers, events, round(events / cluster.busy), round(decisions / cluster.busy))
    return [*(f"{number:,}" for number in counts), f"{cluster.longest * 1000:.0f} ms", f"{peak:.0f} MB"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=3, metavar=("M", "R", "WORKERS"), help="instead of the paper's two")
    size = parser.parse_args().size
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [pool.submit(simulate, *case).result() for case in ([size] if size else CASES)]
    header = ["M", "R", "Workers", "Events", "Events/s", "Without progress reports", "Longest event", "Peak memory"]
    print(table(header, rows), end="")


if __name__ == "__main__":
    main()
