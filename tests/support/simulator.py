"""Drives the real coordinator through a random cluster's life on a simulated clock, and checks it after every event.

The model behaves as agents do: messages keep their order on a link but are late, a reduce takes a slot only once it
has every map's output, and attempts that were given up still report. One seed fixes the whole schedule.
"""

import heapq
import random
from collections import Counter
from itertools import count

from fastmr.coordinator import events as ev
from fastmr.coordinator.machine import Coordinator, Plan

TIMEOUT = 40.0
FAULTS = ("kill host", "add host", "lose output", "corrupt", "flake", "hang", "straggle", "partition", "kill driver")


class SimulatedHost:
    def __init__(self, id, slots, broken):
        self.id, self.slots, self.broken = id, slots, broken
        self.alive = True
        self.outputs = {}  # serial -> (map, digest)
        self.waiting, self.running = [], set()
        self.link_free_at = 0.0


class Simulation:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        maps = rng.choice([0, 1, 2, 5, 12, 30])
        reducers = rng.choice([0, 1, 3, 8])
        samples = range(0, maps, 3) if reducers and rng.random() < 0.3 else ()
        self.settings = {"maps": maps, "reducers": reducers, "samples": samples, "backups": rng.random() < 0.7}
        self.random_maps = {index for index in range(maps) if rng.random() < 0.2}
        self.poison = ("map", rng.randrange(maps)) if maps and rng.random() < 0.05 else None
        self.final = "reduce" if reducers else "map"
        self.now = 0.0
        self.agenda, self.order, self.ids = [], count(), count()
        self.hosts = {}
        self.journal = {}  # (kind, index) -> (serial, digest)
        self.read_by = {}  # serial of a reduce -> the digest of each map as it read them
        self.digests = {}
        self.curses = []
        self.tripped = Counter()
        self.seen = Counter()
        self.lives = 0
        self.abort = None
        self.start_driver()
        for number in range(rng.randint(1, 5)):
            self.at(rng.random() * 2, self.add_host, number > 0 and rng.random() < 0.25)
        for _ in range(rng.randint(0, 10)):
            self.at(rng.random() * 15, self.strike, rng.choice(FAULTS))
        self.at(0.5, self.tick)

    def run(self):
        while not (self.machine.finished or self.abort):
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            assert self.now < 2000, "the job hangs"
            action(*arguments)
        self.check_end()
        return self

    def at(self, delay, action, *arguments):
        heapq.heappush(self.agenda, (self.now + delay, next(self.order), action, arguments))

    def tick(self):
        self.feed(ev.Tick())
        for host in self.live_hosts():
            self.pump(host)
        self.at(0.5, self.tick)

    def live_hosts(self):
        return [host for host in self.hosts.values() if host.alive]

    # The driver.

    def start_driver(self):
        plan = Plan(**self.settings, task_timeout=TIMEOUT, first_serial=self.lives << 32)
        self.machine = Coordinator(plan)
        self.published, self.open_attempts, self.committed = {}, {}, set()
        for (kind, index), (serial, digest) in self.journal.items():
            self.machine.restore(kind, index, serial, digest)
            if kind == self.final:
                self.committed.add((kind, index))

    def tell(self, host, event):
        host.link_free_at = max(host.link_free_at, self.now + self.rng.random() * 0.2)
        life = self.lives
        heapq.heappush(
            self.agenda, (host.link_free_at, next(self.order), lambda: life == self.lives and self.feed(event), ())
        )

    def feed(self, event):
        for command in self.machine.handle(event, self.now):
            self.seen[type(command).__name__] += 1
            self.obey(command)
        self.check()

    def obey(self, command):
        match command:
            case ev.Start(attempt):
                assert (attempt.kind, attempt.index) not in self.committed
                self.seen["backup"] += attempt.backup
                self.open_attempts[attempt.serial] = attempt
                self.hosts[attempt.host].waiting.append(attempt)
                self.at(0.01, self.pump, self.hosts[attempt.host])
            case ev.Finish(attempt, outcome):
                del self.open_attempts[attempt.serial]
                host, task = self.hosts[attempt.host], (attempt.kind, attempt.index)
                host.running.discard(attempt.serial)
                host.waiting = [other for other in host.waiting if other is not attempt]
                if outcome == "committed":
                    assert task not in self.committed, "a task committed twice"
                    self.committed.add(task)
                    if attempt.kind != "sample":
                        self.journal[task] = attempt.serial, self.digests[attempt.serial]
            case ev.Publish(index, serial, host):
                assert self.journal["map", index][0] == serial
                self.committed.add(("map", index))
                self.published[index] = self.hosts[host], serial
            case ev.Undo(kind, index):
                self.committed.remove((kind, index))
                self.seen[f"undo {kind}"] += 1
                if kind == "map":
                    del self.published[index]
                else:
                    assert self.random_maps, "a committed reduce was redone though no map can differ"
                    del self.journal[kind, index]
            case ev.Abort():
                self.abort = command

    # The hosts.

    def add_host(self, broken=False, outputs=None):
        host = SimulatedHost(next(self.ids), self.rng.randint(1, 4), broken)
        host.outputs = outputs or {}
        self.hosts[host.id] = host
        maps = range(self.settings["maps"])
        holds = None if self.rng.random() < 0.5 else [index for index in maps if self.rng.random() < 0.4]
        kept = [(index, serial) for serial, (index, _) in host.outputs.items() if self.settings["reducers"]]
        self.tell(host, ev.HostJoined(host.id, f"host{host.id}", host.slots, holds, kept))

    def pump(self, host):
        for attempt in sorted(host.waiting, key=lambda attempt: attempt.kind == "reduce"):
            if (
                host.alive
                and len(host.running) < host.slots
                and (attempt.kind != "reduce" or self.fetch(host, attempt))
            ):
                host.waiting.remove(attempt)
                host.running.add(attempt.serial)
                self.begin(host, attempt)

    def fetch(self, host, attempt):
        digests = []
        for index in range(self.settings["maps"]):
            source, serial = self.published.get(index, (None, None))
            if source is None or not source.alive:
                return False
            if serial not in source.outputs:
                self.tell(host, ev.OutputMissing(index, serial, "gone"))
                return False
            digests.append(source.outputs[serial][1])
        self.read_by[attempt.serial] = digests
        return True

    def begin(self, host, attempt):
        self.tell(host, ev.Progressed(attempt.serial))
        task, serial, seconds = (attempt.kind, attempt.index), attempt.serial, 0.5 + self.rng.random()
        curse = self.curses.pop() if self.curses and self.tripped[task] < 2 else None
        self.tripped[task] += curse is not None
        if host.broken or task == self.poison or curse == "flake":
            self.at(seconds / 20, self.tell, host, ev.Faulted(serial, "host" if host.broken else "user", "raised"))
        elif curse == "corrupt" and attempt.kind == "reduce" and self.settings["maps"]:
            source = self.rng.randrange(self.settings["maps"])
            self.at(seconds, self.tell, host, ev.Faulted(serial, "corrupt", "damaged", source))
        elif curse != "hang":
            self.at(seconds * (20 if curse == "straggle" else 1), self.succeed, host, attempt)

    def succeed(self, host, attempt):
        # This happens even if the attempt has been given up, or its host declared dead.
        differs = attempt.kind == "map" and attempt.index in self.random_maps
        digest = self.digests[attempt.serial] = self.rng.getrandbits(60) if differs else attempt.index
        if attempt.kind == "map":
            host.outputs[attempt.serial] = attempt.index, digest
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            self.tell(host, ev.Succeeded(attempt.serial, digest))

    def strike(self, fault):
        rng, hosts = self.rng, self.live_hosts()
        if fault == "add host" or not hosts:
            self.add_host()
        elif fault == "kill host":
            host = rng.choice(hosts)
            host.alive = False
            self.at(rng.random() * 3, self.tell, host, ev.HostLost(host.id))
            self.add_host(host.broken)
        elif fault == "lose output":
            if outputs := rng.choice(hosts).outputs:
                del outputs[rng.choice(sorted(outputs))]
        elif fault == "partition":
            if not any(host.broken for host in hosts):
                fetcher = rng.choice(hosts)
                self.tell(fetcher, ev.Partitioned(fetcher.id, rng.choice(hosts).id, "unreachable"))
        elif fault == "kill driver":
            self.lives += 1
            self.seen["resume"] += 1
            self.start_driver()
            for host in hosts:
                host.alive = False
                self.add_host(host.broken, dict(host.outputs) if rng.random() < 0.7 else None)
        else:
            self.curses.append(fault)
        self.machine.expecting = True

    # The invariants.

    def check(self):
        machine = self.machine
        machine.expecting = (
            any(host.id not in machine.usable and host.id not in machine.excluded for host in self.live_hosts())
            or self.now < 2.5
        )
        assert machine.attempts == self.open_attempts
        if machine.aborted or machine.finished:
            assert not machine.attempts
            return
        assert machine.usable or not machine.excluded, "every host is excluded"
        for phase in machine.phases.values():
            assert phase.open == sum(not task.committed for task in phase.tasks.values())
            for index, task in phase.tasks.items():
                queued = (index in phase.fresh) + (index in phase.retries)
                deferred = (phase.kind, index) in machine._deferred and not (task.committed or task.running or queued)
                assert task.committed + bool(task.running) + queued + deferred == 1
                assert task.committed == ((phase.kind, index) in self.committed)
                assert len(task.running) <= (2 if machine.plan.backups else 1)
        for host in machine.usable.values():
            kinds = Counter(attempt.kind for attempt in host.attempts.values())
            assert max(kinds.values(), default=0) <= host.slots
            assert all(index in machine.reduces.fresh for index in host.reserved)
        reserved = [index for host in machine.usable.values() for index in host.reserved]
        assert len(reserved) == len(set(reserved))
        assert all(attempt.host in machine.usable for attempt in machine.attempts.values())
        assert all(host.id in machine.usable for host, _ in self.published.values())
        self.check_reduces_agree()

    def check_reduces_agree(self):
        for (kind, _), (serial, _) in self.journal.items():
            if kind == "reduce":
                current = [self.journal["map", index][1] for index in range(self.settings["maps"])]
                assert self.read_by[serial] == current, "a committed reduce read another version of a map"

    def check_end(self):
        if self.poison:
            assert self.abort and (self.abort.kind, self.abort.index) == self.poison
            return
        assert self.abort is None, self.abort
        tasks = range(self.settings["reducers"] or self.settings["maps"])
        assert all((self.final, index) in self.committed for index in tasks)
        self.check_reduces_agree()
