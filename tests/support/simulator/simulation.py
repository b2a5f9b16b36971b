"""The simulated driver, with its journal, and the faults that strike it and the hosts."""

import heapq
import random
from collections import Counter
from itertools import count

from msgspec import to_builtins

from fastmr.coordinator import commands as do
from fastmr.coordinator import events as ev
from fastmr.coordinator.machine import Coordinator
from fastmr.storage.names import kept_part
from fastmr.wire.messages import HeldFile
from support.simulator import invariants
from support.simulator.hosts import SIZE, Agent, Machine
from support.simulator.program import Program, value

TASK_FAULTS = ("corrupt", "flake", "hang", "straggle", "upload", "stat")
FAULTS = (*TASK_FAULTS, "kill host", "kill agent", "stick", "add host", "lose output", "partition", "slow link")
FAULTS += ("kill driver", "publish", "copy")
LONGEST = 3000


class Simulation:
    queue_depth = 1
    """The most attempts for a slot. Rounds here are too small for more, unless a test changes the rule."""

    def __init__(self, seed, *, logged=False):
        rng = self.rng = random.Random(seed)
        self.program = Program(rng)
        self.now, self.agenda, self.order, self.ids = 0.0, [], count(), count()
        self.backups = rng.random() < 0.7
        self.driver = Machine("driver", rng.randint(1, 3), local=True)
        self.machines = [
            Machine(f"h{n}", rng.randint(1, 4), broken=n > 0 and rng.random() < 0.2) for n in range(rng.randint(1, 4))
        ]
        self.named = [machine.label for machine in self.machines]
        self.down = {machine.label for machine in self.machines[1:] if rng.random() < 0.1}
        self.place_input()
        self.machines += [self.driver] * (rng.random() < 0.3)
        self.agents = {}
        self.finished = []  # for each finished round: path (or for the last, index) -> value
        self.journal, self.journal_inputs = {}, None  # (kind, index) -> Restored, and what they were planned for
        self.skipped = 0
        self.made, self.read_by = {}, {}
        self.pending, self.struck, self.seen = [], Counter(), Counter()
        self.lives = self.surveys = self.disks_lost = 0
        self.abort = self.files_read = None
        self.log = [] if logged else None
        self.start_driver()
        for _ in range(rng.randint(0, 10)):
            self.at(rng.random() * 10 * len(self.program.rounds), self.strike, rng.choice(FAULTS))
        self.at(0.5, self.tick)

    def place_input(self):
        rng, everywhere = self.rng, [self.driver, *self.machines]
        style = rng.choice(["shared", "driver", "spread", "spread"])
        for path in self.program.files:
            spread = rng.sample(everywhere, rng.randint(1, 2))
            holders = {"shared": everywhere, "driver": [self.driver], "spread": spread}[style]
            for machine in holders:
                machine.files[path] = value(path)
            if style == "shared" and rng.random() < 0.1:
                rng.choice(self.machines).forbidden.add(path)

    def run(self):
        while len(self.finished) < len(self.program.rounds) and not self.abort:
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            assert self.now < LONGEST, "the run hangs"
            action(*arguments)
        invariants.check_end(self)
        return self

    def at(self, delay, action, *arguments):
        self.at_time(self.now + delay, action, *arguments)

    def at_time(self, time, action, *arguments):
        heapq.heappush(self.agenda, (time, next(self.order), action, arguments))

    def tick(self):
        self.feed(ev.Tick([agent.id for agent in self.agents.values() if agent.works]))
        for agent in self.live_agents():
            agent.start_waiting()
        self.at(0.5, self.tick)

    def live_agents(self):
        return [agent for agent in self.agents.values() if agent.alive]

    def holder(self, id):
        return self.driver if id == ev.DRIVER else self.agents[id].machine if self.agents[id].alive else None

    # The driver.

    def start_driver(self):
        settings = ev.Settings(
            expected=[machine.label for machine in self.machines if machine.label in self.named or machine.local],
            named=self.named,
            backups=self.backups,
            task_timeout=40,
            first_serial=self.lives << 32,
            leftovers=bool(self.lives),
        )
        self.machine, self.settings = Coordinator(settings), settings
        self.attempts, self.located, self.committed, self.inputs = {}, {}, set(), []
        self.events, self.reading = [], False
        if self.log is not None:
            self.log.clear()
        for machine in self.machines:
            delay = self.rng.choice([0.1, 0.5, 2, 20]) * self.rng.random()
            if machine.label in self.down:
                self.at(delay, self.feed, ev.HostLost(None, machine.label, "down"), self.lives)
            else:
                self.at(delay, self.start_agent, machine, self.lives)
        self.spec = self.program.rounds[len(self.finished)]
        parts = [(path, SIZE, path in self.driver.files) for round in self.finished[-1:] for path in round]
        self.feed(ev.PartsRestored(parts))
        self.feed(self.open_round(patient=bool(self.lives)))

    def open_round(self, *, patient=False):
        self.spec, self.surveys = self.program.rounds[len(self.finished)], self.surveys + 1
        self.listing = [HeldFile(path, SIZE, 0) for path in self.program.files if path in self.driver.files]
        if self.finished:
            return ev.RoundOpened(patient=patient)
        missing = "nothing there." if self.program.files and not self.listing else ""
        return ev.RoundOpened(listings=[self.listing], open_ended=True, missing=missing, patient=patient)

    def feed_survey(self, answer, number):
        if number == self.surveys:
            self.feed(answer)

    def feed(self, event, life=None):
        if life not in (None, self.lives):
            return
        self.events.append(event)
        while self.events and not self.abort:
            commands = self.machine.handle(event := self.events.pop(0), self.now)
            if self.log is not None:
                self.log.append((event, self.now, to_builtins(commands)))
            for command in commands:
                self.seen[type(command).__name__] += 1
                self.obey(command)
            if self.machine.stage == "idle" and not self.events and self.reading:
                self.reading = False
                assert all(path in self.driver.files for path in self.finished[-1])
                self.events.append(self.open_round())
        invariants.check(self)

    def obey(self, command):
        match command:
            case do.Open(host):
                self.agents[host].open()
            case do.Survey(host):
                self.agents[host].survey(self.listing)
            case do.Plan(more):
                self.events.append(self.plan(more))
            case do.Start(attempt):
                assert (attempt.kind, attempt.index) not in self.committed
                self.seen["backup"] += attempt.backup
                self.attempts[attempt.serial] = attempt
                self.agents[attempt.host].waiting.append(command)
                self.at(0.01, self.agents[attempt.host].start_waiting)
            case do.Finish(attempt, outcome, failure, ended):
                del self.attempts[attempt.serial]
                self.agents[attempt.host].stop(attempt.serial)
                self.seen[failure.cause if failure else outcome] += 1
                if outcome == "committed":
                    task = attempt.kind, attempt.index
                    assert task not in self.committed, "a task committed twice"
                    self.committed.add(task)
                    if attempt.kind != "sample":
                        self.journal[task] = ev.Restored(*task, attempt.serial, ended.result)
            case do.Reuse(kind, index):
                self.committed.add((kind, index))
            case do.Locate(index, serial, host):
                assert self.journal["map", index].serial == serial
                self.located[index] = self.agents[host], serial
            case do.Undo(kind, index):
                self.committed.discard((kind, index))
                self.seen[f"undo {kind}"] += 1
                if kind != self.spec.final:
                    del self.located[index]
                else:
                    assert self.spec.random_maps or self.spec.keep, "a part in the output was redone for no reason"
                    del self.journal[kind, index]
            case do.End():
                for agent in self.live_agents():
                    agent.waiting, agent.running = [], set()
                    agent.machine.outputs.clear()
                self.attempts, self.located = {}, {}
            case do.Publish(unasked):
                self.publish(unasked)
            case do.Copy():
                self.at(self.rng.random(), self.copy, command, self.lives)
            case do.Drop(folder):
                for machine in (self.driver, *self.machines):
                    machine.files = {path: each for path, each in machine.files.items() if not path.startswith(folder)}
            case do.Dismiss(host):
                assert not self.agents[host].works, "a sound agent was dismissed"
                self.agents[host].alive = False
            case do.Exclude(_, reason):
                self.seen["slow"] += "Mbit/s" in reason
            case do.Abort():
                self.abort = command

    def plan(self, more):
        spec = self.spec
        first = sorted(file.path for file in (*self.listing, *(more[0] if more else ())))
        inputs = self.inputs = list(self.finished[-1]) if self.finished else first
        if inputs != self.journal_inputs:
            self.seen["replan"] += self.journal_inputs is not None
            self.journal, self.journal_inputs = {}, inputs
        self.committed = set()
        for commit in self.journal.values():
            commit.on_driver = not spec.keep or kept_part(spec.keep, commit.index, commit.serial) in self.driver.files
        return ev.Planned(
            maps=range(len(inputs)),
            reducers=spec.reducers,
            samples=range(0, len(inputs), 3) if spec.sampled and not self.journal else (),
            inputs=[[(path, SIZE)] for path in inputs],
            keep=spec.keep,
            skip_limit=max(self.program.skip_limit - self.skipped, 0),
            restored=[ev.Restored(c.kind, c.index, c.serial, c.done, c.on_driver) for c in self.journal.values()],
        )

    def publish(self, unasked):
        if self.take_fault("publish"):
            self.events.append(ev.Published("disk full"))
            return
        spec, tasks = self.spec, range(self.spec.reducers or len(self.inputs))
        serials = [self.journal[spec.final, index].serial for index in tasks]
        parts = {kept_part(spec.keep, index, serial): self.made[serial] for index, serial in enumerate(serials)}
        invariants.check_round(self, parts, unasked)
        self.files_read = self.files_read if self.finished else self.inputs
        self.skipped += sum(len(commit.done.skipped) for commit in self.journal.values())
        self.finished.append(parts)
        self.journal, self.journal_inputs = {}, None
        self.events.append(ev.Published())
        if spec.last:
            return
        if spec.number > 1:
            self.events.append(ev.PartsDropped(self.program.rounds[spec.number - 2].keep))
        self.reading = spec.read
        self.events.append(ev.PartsWanted(list(parts)) if spec.read else self.open_round())

    def copy(self, copy, life):
        source, target = self.holder(copy.source), self.holder(copy.target)
        agent = self.agents[copy.source if copy.target == ev.DRIVER else copy.target]
        if life == self.lives and agent.works:
            failed = source is None or copy.path not in source.files or self.take_fault("copy")
            if not failed:
                target.files[copy.path] = source.files[copy.path]
            agent.tell(ev.Copied(copy.path, copy.target, "no answer" * failed))

    # Faults.

    def take_fault(self, fault):
        """Whether this fault strikes now. Two in a row is the most that any disk does."""
        strikes = fault in self.pending and self.struck[fault] < 2
        self.struck[fault] += strikes
        if strikes:
            self.pending.remove(fault)
        return strikes

    def task_fault(self, attempt):
        task = self.spec.number, attempt.kind, attempt.index
        fault = next((fault for fault in self.pending if fault in TASK_FAULTS and self.struck[task] < 2), None)
        if fault:
            self.struck[task] += 1
            self.pending.remove(fault)
        return fault

    def start_agent(self, machine, life):
        if life == self.lives:
            agent = Agent(self, next(self.ids), machine)
            self.agents[agent.id] = agent

    def add_host(self):
        self.machines.append(machine := Machine(f"joined{len(self.machines)}-{self.now}", self.rng.randint(1, 4)))
        self.start_agent(machine, self.lives)

    def strike(self, fault):
        rng, agents = self.rng, [agent for agent in self.agents.values() if agent.works]
        agent = rng.choice(agents) if agents else None
        if fault == "add host" or agent is None:
            self.add_host()
        elif fault == "kill agent" or (fault in ("kill host", "stick") and agent.machine.local):
            agent.alive = False
            agent.tell(ev.HostLost(agent.id, agent.machine.label, "killed"))
            self.at_time(agent.link_free_at + rng.random() * 3, self.start_agent, agent.machine, self.lives)
        elif fault in ("kill host", "stick"):
            self.disks_lost += 1
            self.down.add(agent.machine.label)
            agent.alive, agent.stuck = fault == "stick", fault == "stick"
            if fault == "kill host":
                self.at(rng.random() * 3, agent.tell, ev.HostLost(agent.id, agent.machine.label, "dead"))
            self.add_host()
        elif fault == "lose output" and agent.machine.outputs:
            del agent.machine.outputs[rng.choice(sorted(agent.machine.outputs))]
        elif fault == "partition" and not any(machine.broken for machine in self.machines):
            agent.tell(ev.Partitioned(agent.id, rng.choice(agents).id, "unreachable"))
        elif fault == "slow link" and not any(machine.broken or machine.slow for machine in self.machines):
            agent.machine.slow = not agent.machine.local and len(self.program.files) < 6
        elif fault == "kill driver":
            self.lives += 1
            self.seen["resume"] += 1
            for each in self.live_agents():
                each.alive = False
                if rng.random() < 0.3:
                    each.machine.outputs.clear()
            self.start_driver()
        else:
            self.pending.append(fault)
