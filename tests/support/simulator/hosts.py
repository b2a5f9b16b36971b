"""Hosts that behave as agents do.

Messages keep their order on a link but are late, a reduce takes a slot only once it has every map's output, and
attempts that were given up still report.
"""

from collections import Counter

from fastmr.coordinator import events as ev
from fastmr.spec import Done, Failed, Skipped
from fastmr.storage.names import kept_part
from fastmr.wire.messages import HeldFile
from support.simulator.program import value

SIZE = 100


class Machine:
    """What outlasts an agent."""

    def __init__(self, label, slots, *, local=False, broken=False):
        self.label, self.slots, self.local, self.broken = label, slots, local, broken
        self.files = {}  # input files and kept parts: path -> value
        self.outputs = {}  # serial -> value
        self.forbidden = set()
        self.slow = False


class Agent:
    def __init__(self, world, id, machine):
        self.world, self.id, self.machine = world, id, machine
        self.alive, self.stuck = True, False
        self.waiting, self.running = [], set()
        self.link_free_at = 0.0
        self.waited = Counter()  # for each map output that comes over a slow link
        self.tell(
            ev.HostJoined(id, f"{machine.label}#{id}", machine.slots, machine.label, machine.local, machine.label)
        )

    @property
    def works(self):
        return self.alive and not self.stuck

    def tell(self, event, *, after_death=False):
        world = self.world
        if not self.stuck or after_death:
            self.link_free_at = max(self.link_free_at, world.now + world.rng.random() * 0.2)
            world.at_time(self.link_free_at, world.feed, event, world.lives)

    def open(self):
        parts = [(path, SIZE) for path in self.machine.files if path.startswith(b"/kept") and not self.machine.local]
        self.tell(ev.HostOpened(self.id, list(self.machine.outputs), parts))

    def survey(self, listing):
        paths = [file.path for file in listing]
        own = sorted(path for path in self.machine.files if path.startswith(b"/in"))
        same = [paths.index(path) for path in own if path in paths]
        answer = ev.Surveyed(self.id, [same], [[HeldFile(path, SIZE, 0) for path in own if path not in paths]])
        if self.works:
            self.link_free_at = max(self.link_free_at, self.world.now + self.world.rng.random())
            self.world.at_time(self.link_free_at, self.world.feed_survey, answer, self.world.surveys)

    def stop(self, serial):
        self.running.discard(serial)
        self.waiting = [start for start in self.waiting if start.attempt.serial != serial]

    def start_waiting(self):
        for start in sorted(self.waiting, key=lambda start: start.attempt.kind == "reduce"):
            if self.works and len(self.running) < self.machine.slots:
                read = self.fetch() if start.attempt.kind == "reduce" else self.read(start.attempt)
                if read is not None:
                    self.waiting.remove(start)
                    self.running.add(start.attempt.serial)
                    self.begin(start, read)

    def fetch(self):
        values = []
        for index in range(len(self.world.inputs)):
            source, serial = self.world.located.get(index, (None, None))
            if source is None or not source.alive:
                return None
            if serial not in source.machine.outputs:
                self.tell(ev.OutputMissing(index, serial, "gone"))
                return None
            if source is not self and (source.machine.slow or self.machine.slow) and self.waited[serial] < 100:
                self.waited[serial] += 1
                self.tell(ev.Transferred(self.id, source.id, 1000, 0.5))
                return None
            values.append(source.machine.outputs[serial])
        return values

    def read(self, attempt):
        path = self.world.inputs[attempt.index]
        if path not in attempt.sources:
            assert path in self.machine.files, "a map was sent to a host that lacks its input"
            denied = path in self.machine.forbidden
            return Failed(cause="unreadable", message="denied") if denied else self.machine.files[path]
        holder = self.world.holder(attempt.sources[path])
        if holder is None or path in holder.forbidden:
            return Failed(cause="lost", message="the holder does not answer")
        return holder.files[path]

    def begin(self, start, read):
        world, attempt, spec = self.world, start.attempt, self.world.spec
        self.tell(ev.Progressed(attempt.serial))
        seconds, fault = 0.5 + world.rng.random(), world.task_fault(attempt)
        bad = 0 if attempt.kind == "reduce" else spec.bad_records.get(attempt.index, 0)
        failure = None
        if self.machine.broken:
            failure = Failed(cause="host", message="disk full")
        elif isinstance(read, Failed):
            failure = read
        elif fault == "flake" or (attempt.kind, attempt.index) == ("map", spec.poison):
            failure = Failed(cause="user", message="raised")
        elif len(start.crashed) < bad:
            failure = Failed(cause="crash", message="crashed", ordinal=len(start.crashed), signal="SIGSEGV")
        elif fault == "corrupt" and attempt.kind == "reduce" and world.inputs:
            failure = Failed(cause="corrupt", message="damaged", source=world.rng.randrange(len(world.inputs)))
        if failure:
            world.at(seconds / 20, self.tell, ev.Ended(attempt.serial, failure))
        elif fault == "upload":
            world.at(seconds, self.tell, ev.UploadFailed(attempt.serial, "disk full"))
        elif fault != "hang":
            world.at(seconds * (20 if fault == "straggle" else 1), self.succeed, attempt, spec, read, bad, fault)

    def succeed(self, attempt, spec, read, bad, fault):
        """This happens even if the attempt has been given up, or its host declared dead."""
        world = self.world
        differs = attempt.kind == "map" and attempt.index in spec.random_maps
        made = world.made[attempt.serial] = world.rng.getrandbits(60) if differs else value(attempt.index, read)
        world.read_by[attempt.serial] = read
        if attempt.kind == spec.final and spec.keep:
            self.machine.files[kept_part(spec.keep, attempt.index, attempt.serial)] = made
        elif attempt.kind == "map" and spec.reducers:
            self.machine.outputs[attempt.serial] = made
        counters = {"output.bytes": SIZE, "shuffle.bytes": 10**7}
        done = Done(digest=made, counters=counters, skipped=[Skipped("map", None, None, "", "crashed")] * bad)
        for _ in range(world.rng.choice([1, 1, 1, 2])):
            self.tell(ev.Ended(attempt.serial, done, problem="stat failed" if fault == "stat" else ""))
