"""One host with one slot, which is the driver's own thread, so that debuggers and profilers see the tasks."""

import os
import pickle
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event, Thread
from typing import Any

from fastmr import capacity
from fastmr.driver.fleet import Fleet
from fastmr.driver.link import AgentLink, LinkEvent
from fastmr.errors import UsageError
from fastmr.spec import Task
from fastmr.task.attempt import Attempt
from fastmr.task.isolation import random_streams_kept
from fastmr.wire import messages as wire
from fastmr.worker import scratch
from fastmr.worker.environment import RoundEnv, SlotAttemptEnv
from fastmr.worker.orders import Assign, Load
from fastmr.worker.run import AgentRun

HOST = "localhost"
PROGRESS_SECONDS = 0.2


class InlineFleet(Fleet):
    @property
    def error(self) -> BaseException | None:
        """The exception behind the latest failure."""
        return self._agent.slot.error

    def start(self) -> None:
        memory = self._options.memory or capacity.memory() // 4
        setup = wire.Setup(0, wire.HostSettings(HOST), False, "", None, self._options.host_timeout, b"")
        self._stopped, self._displaced = Event(), dict[str, str | None]()
        self._watcher = Thread(target=self._report_progress, name="fastmr-inline", daemon=True)
        self._agent = _InlineAgent(setup, self._options.scratch, memory, self._inbox.put)
        self._watcher.start()
        self._displaced = {name: os.environ.get(name) for name, _ in self._options.env}
        os.environ.update(self._options.env)

    def stop(self, *, keep: bool) -> None:
        self._stopped.set()
        for name, value in self._displaced.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        self._agent.run.close(wire.Stop(keep))
        self._watcher.join()

    def _report_progress(self) -> None:
        """The driver's thread is in the task, and so cannot pass on its progress."""
        while not self._stopped.wait(PROGRESS_SECONDS):
            if running := self._agent.slot.running:
                task, attempt = running
                self._monitor.attempt_progress(task.kind, task.index, task.attempt, attempt.progress())

    def take_active(self) -> list[int]:
        return list(self.links)

    def receive(self, timeout: float) -> tuple[AgentLink | None, LinkEvent] | None:
        while self._inbox.empty() and self._agent.calls and timeout:
            self._agent.calls.popleft()()
        return super().receive(timeout)


class _InlineLink(AgentLink):
    def __init__(self, run: AgentRun) -> None:
        super().__init__(0, HOST, local=True)
        self._run = run

    def send(self, message: wire.ToAgent, frame: bytes | None = None) -> None:
        try:
            self._run.obey(message)
        except OSError as error:
            raise UsageError(scratch.trouble("this machine", error)) from None


class _InlineAgent:
    """It is the run's `AgentServices`."""

    def __init__(self, setup: wire.Setup, folders: tuple[str, ...], memory: int, tell: Callable[[Any], None]) -> None:
        self.calls: deque[Callable[[], object]] = deque()
        self.run = AgentRun(self, setup, scratch.prepare_here(folders), memory)
        self.slot = _InlineSlot(self)
        self._link, self._tell = _InlineLink(self.run), tell
        self._link.joined = wire.Joined(HOST, 1, memory, None, 0)
        self.send(self._link.joined)

    def send(self, message: wire.FromAgent) -> None:
        self._tell((self._link, message))

    def send_now(self, message: wire.Upload) -> None:
        raise OSError("the output folder has been removed")

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        self.calls.append(partial(action, *arguments))

    def later(self, chore: Callable[..., object], *arguments: Any) -> None:
        with suppress(OSError):
            chore(*arguments)

    def free_slot(self) -> "_InlineSlot | None":
        return self.slot if self.slot.serial is None else None


class _InlineSlot:
    number = 0

    def __init__(self, agent: _InlineAgent) -> None:
        self.serial: int | None = None
        self.error: BaseException | None = None
        self.running: tuple[Task, Attempt] | None = None
        self._agent = agent
        self._round: tuple[Load, RoundEnv] | None = None

    def assign(self, load: Load, order: Assign) -> None:
        self.serial = order.serial
        if round := self._agent.run.round:  # No beat will tell the driver that the attempt has begun.
            self._agent.post(round.send_held)
        self._agent.post(self._run, load, order)

    def _run(self, load: Load, order: Assign) -> None:
        if order.serial != self.serial or (round := self._agent.run.round) is None:
            return
        if self._round is None or self._round[0] is not load:
            self._round = load, RoundEnv(load, pickle.loads(load.environment)[2])
        env = SlotAttemptEnv(self._round[1], order, memoryview(bytearray(8)))
        attempt = Attempt(self._round[1].program, order.task, env)
        self.running = order.task, attempt
        try:
            with random_streams_kept():
                outcome = env.outcome(attempt.run())
        finally:
            self.running = None
        self.error = attempt.error
        round.heard(self, outcome)

    def send(self, message: object) -> None:
        """It has all its input."""

    def printed(self) -> list[str]:
        return ["", ""]

    news = printed

    def reap(self) -> int:
        self.serial = None
        return 0
