"""Failure stories, told to the coordinator one event at a time."""

from fastmr.coordinator import events as ev
from fastmr.coordinator.machine import MAX_FAILURES, Coordinator, Plan


class Story:
    def __init__(self, hosts=(1, 1), **plan):
        self.machine, self.now, self.commands = Coordinator(Plan(**plan)), 0.0, []
        for host, slots in enumerate(hosts):
            self.tell(ev.HostJoined(host, f"host{host}", slots))

    def tell(self, event, after=0.0):
        self.now += after
        commands = self.machine.handle(event, self.now)
        self.commands += commands
        for command in commands:
            if isinstance(command, ev.Start):
                self.machine.handle(ev.Progressed(command.attempt.serial), self.now)
        return commands

    def running(self):
        return sorted((a.kind, a.index, a.host) for a in self.machine.attempts.values())

    def serial(self, kind, index, host=None):
        (found,) = (
            a.serial
            for a in self.machine.attempts.values()
            if (a.kind, a.index) == (kind, index) and host in (None, a.host)
        )
        return found

    def succeed(self, kind, index, host=None, digest=0, after=0.0):
        return self.tell(ev.Succeeded(self.serial(kind, index, host), digest), after)

    def fail(self, kind, index, cause="user", source=-1):
        return self.tell(ev.Faulted(self.serial(kind, index), cause, "it raised", source))

    def of(self, kind):
        return [command for command in self.commands if isinstance(command, kind)]


def test_samples_then_maps_then_reduces():
    story = Story(maps=2, reducers=1, samples=[1])
    assert story.running() == [("sample", 1, 0)]
    story.succeed("sample", 1)
    story.succeed("map", 0)
    assert [kind for kind, *_ in story.running()] == ["map"]
    story.succeed("map", 1)
    story.succeed("reduce", 0)
    assert story.machine.finished


def test_a_map_goes_to_the_host_that_holds_its_input():
    story = Story(hosts=(), maps=4, reducers=0)
    story.tell(ev.HostJoined(0, "a", 1, holds=[3]))
    story.tell(ev.HostJoined(1, "b", 1, holds=[1, 2]))
    story.succeed("map", 1)
    story.succeed("map", 3)
    starts = [(c.attempt.index, c.attempt.host, c.attempt.local) for c in story.of(ev.Start)]
    assert starts == [(3, 0, True), (1, 1, True), (2, 1, True), (0, 0, False)]


def test_a_map_waits_a_moment_for_an_expected_host_that_may_hold_its_input():
    story = Story(hosts=(), maps=2, reducers=0)
    story.machine.expecting = True
    story.tell(ev.HostJoined(0, "a", 2, holds=[0]))
    assert story.running() == [("map", 0, 0)]
    story.tell(ev.Tick(), after=1)
    assert story.running() == [("map", 0, 0), ("map", 1, 0)]


def test_the_shuffle_starts_with_the_first_finished_map_and_reduces_follow_their_data():
    story = Story(maps=3, reducers=4)
    story.succeed("map", 0)
    assert story.of(ev.Prefetch) == [ev.Prefetch(0, [0, 2]), ev.Prefetch(1, [1, 3])]
    story.succeed("map", 1)
    story.succeed("map", 2)
    story.succeed("reduce", 1)
    assert story.running() == [("reduce", 0, 0), ("reduce", 3, 1)]


def test_a_dead_hosts_maps_rerun_and_its_committed_reduces_do_not():
    story = Story(maps=2, reducers=3)
    story.succeed("map", 0)
    story.succeed("map", 1)
    story.succeed("reduce", 1, host=1)
    story.tell(ev.HostLost(1))
    assert story.of(ev.Undo) == [ev.Undo("map", 1)]
    # The only slot left holds a reduce that needs the map, which therefore must not wait for it.
    assert story.running() == [("map", 1, 0), ("reduce", 0, 0)]
    story.succeed("map", 1)
    story.succeed("reduce", 0)
    story.succeed("reduce", 2)
    assert story.machine.finished


def test_a_map_that_comes_back_different_undoes_the_reduces():
    story = Story(maps=2, reducers=3)
    story.succeed("map", 0)
    story.succeed("map", 1, digest=5)
    story.succeed("reduce", 0)
    reading = story.serial("reduce", 2)
    story.tell(ev.HostLost(1))
    commands = story.succeed("map", 1, digest=6)
    assert ev.Undo("reduce", 0) in commands
    assert story.tell(ev.Succeeded(reading)) == []
    assert story.machine.reduces.open == 3


def test_a_late_or_repeated_report_counts_for_nothing():
    story = Story(maps=3, reducers=0)
    first, zombie = story.serial("map", 0), story.serial("map", 1)
    story.tell(ev.Succeeded(first))
    story.tell(ev.HostLost(1))
    assert story.tell(ev.Succeeded(first)) == story.tell(ev.Succeeded(zombie)) == []
    assert story.machine.maps.open == 2


def test_corrupt_input_reruns_the_map_and_blames_nobody():
    story = Story(maps=1, reducers=1)
    story.succeed("map", 0)
    story.fail("reduce", 0, "corrupt", source=0)
    assert story.of(ev.Undo) == [ev.Undo("map", 0)]
    assert story.machine.reduces.tasks[0].failed_on == ()


def test_a_host_that_fails_everything_is_excluded():
    story = Story(maps=10, reducers=0)
    while not story.machine.finished:
        kind, index, host = max(story.running(), key=lambda running: running[2])
        story.fail(kind, index) if host else story.succeed(kind, index)
    assert [command.host for command in story.of(ev.Exclude)] == [1]


def test_a_task_that_fails_everywhere_ends_the_job():
    story = Story(hosts=(1,), maps=5, reducers=1)
    for _ in range(MAX_FAILURES):
        story.fail("map", 0)
    (abort,) = story.of(ev.Abort)
    assert (abort.index, abort.message.splitlines()[0]) == (0, "it raised")
    assert not story.running()


def test_bad_input_is_not_retried():
    story = Story(maps=5, reducers=1)
    story.fail("map", 1, "input")
    assert story.of(ev.Abort) == [ev.Abort("map", 1, "input", "it raised")]


def test_a_broken_host_that_comes_first_does_not_end_the_job():
    story = Story(hosts=(1,), maps=1, reducers=0)
    story.machine.expecting = True
    for _ in range(MAX_FAILURES):
        story.fail("map", 0)
    assert not story.running()
    story.tell(ev.HostJoined(1, "sound", 1))
    story.succeed("map", 0, host=1)
    assert story.machine.finished


def test_a_straggler_gets_one_backup_on_another_host_and_the_first_to_finish_commits():
    story = Story(hosts=(1, 2), maps=2, reducers=0)
    story.succeed("map", 1, after=1)
    story.tell(ev.Progressed(story.serial("map", 0), 1, 0.1))
    story.tell(ev.Tick(), after=1)
    story.tell(ev.Tick(), after=9)
    assert story.running() == [("map", 0, 0), ("map", 0, 1)]
    outcomes = [(c.attempt.host, c.outcome) for c in story.succeed("map", 0, host=1)]
    assert outcomes == [(1, "committed"), (0, "killed")]


def test_no_backup_of_an_attempt_that_is_nearly_done_or_when_they_are_off():
    for backups, fraction in ((True, 0.9), (False, 0.01)):
        story = Story(maps=2, reducers=0, backups=backups)
        story.succeed("map", 1, after=1)
        story.tell(ev.Progressed(story.serial("map", 0), 1, fraction), after=1)
        story.tell(ev.Tick())
        assert len(story.running()) == 1


def test_only_an_attempt_that_stands_still_is_replaced():
    story = Story(maps=2, reducers=0, task_timeout=10, backups=False)
    moving, stuck = story.serial("map", 0), story.serial("map", 1)
    for second in range(11):
        story.tell(ev.Progressed(moving, second), after=1)
        story.tell(ev.Progressed(stuck, -1))
        story.tell(ev.Tick())
    assert [(c.attempt.serial, c.outcome) for c in story.of(ev.Finish)] == [(stuck, "killed")]


def test_of_two_hosts_that_cannot_talk_one_is_set_aside_until_it_is_the_last():
    story = Story(maps=2, reducers=1)
    story.succeed("map", 1)
    story.tell(ev.Partitioned(0, 1, "no route"))
    assert story.of(ev.Undo) == [ev.Undo("map", 1)]
    assert list(story.machine.usable) == [0]
    story.tell(ev.HostLost(0))
    assert [host for *_, host in story.running()] == [1]


def test_a_resumed_round_reuses_reduces_and_the_map_output_that_is_found():
    story = Story(hosts=(), maps=2, reducers=2, first_serial=100)
    for task in (("map", 0, 1, 7), ("map", 1, 2, 8), ("reduce", 0, 3, 0)):
        story.machine.restore(*task)
    story.tell(ev.HostJoined(0, "a", 4, kept=[(0, 1)]))
    story.succeed("map", 1, digest=8)
    story.succeed("reduce", 1)
    assert story.machine.finished
    assert len(story.of(ev.Start)) == 2
