"""Failure stories, told to the coordinator one event at a time."""

from fastmr.coordinator import commands as do
from fastmr.coordinator import events as ev
from fastmr.coordinator.failures import MAX_FAILURES
from fastmr.coordinator.machine import Coordinator
from fastmr.spec import Done, Failed
from fastmr.wire.messages import HeldFile


class Story:
    """A round whose input is a file for each map, all on the driver. Surveys and plans are answered at once."""

    def __init__(self, maps, reducers, hosts=(1, 1), samples=(), restored=(), keep=b"", **settings):
        self.machine, self.now, self.commands = Coordinator(ev.Settings(**settings)), 0.0, []
        self.files = [HeldFile(b"/in/%d" % index, 1, 0) for index in range(maps)]
        self.plan = {"reducers": reducers, "samples": samples, "restored": restored, "keep": keep}
        self.tell(ev.RoundOpened(listings=[self.files], open_ended=True))
        for host, slots in enumerate(hosts):
            self.join(host, slots)

    def join(self, host, slots, holds=None, kept=(), more=()):
        self.tell(ev.HostJoined(host, f"host{host}", slots, address=str(host)))
        self.tell(ev.HostOpened(host, kept))
        self.tell(ev.Surveyed(host, [range(len(self.files)) if holds is None else holds], [more]))

    def tell(self, event, after=0.0):
        self.now += after
        commands = self.machine.handle(event, self.now)
        self.commands += commands
        for command in commands:
            if isinstance(command, do.Start):
                self.machine.handle(ev.Progressed(command.attempt.serial), self.now)
            elif isinstance(command, do.Plan):
                inputs = [[(file.path, 1)] for file in (*self.files, *command.more[0])]
                self.tell(ev.Planned(maps=range(len(inputs)), inputs=inputs, **self.plan))
        return commands

    def tick(self, after=0.0):
        return self.tell(ev.Tick(list(self.machine.roster.hosts)), after)

    def lose(self, host):
        return self.tell(ev.HostLost(host, f"host{host}", "dead"))

    @property
    def tasks(self):
        return self.machine.tasks

    @property
    def finished(self):
        return bool(self.of(do.Publish))

    def running(self):
        return sorted((a.kind, a.index, a.host) for a in self.tasks.attempts.values())

    def serial(self, kind, index, host=None):
        attempts = self.tasks.attempts.values()
        (found,) = (a.serial for a in attempts if (a.kind, a.index) == (kind, index) and host in (None, a.host))
        return found

    def succeed(self, kind, index, host=None, after=0.0, **done):
        return self.tell(ev.Ended(self.serial(kind, index, host), Done(**done)), after)

    def fail(self, kind, index, cause="user", source=-1):
        return self.tell(ev.Ended(self.serial(kind, index), Failed(cause=cause, message="it raised", source=source)))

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
    assert story.finished


def test_a_map_goes_to_the_host_that_holds_its_input():
    story = Story(hosts=(), maps=4, reducers=0)
    story.join(0, 1, holds=[3])
    story.join(1, 1, holds=[1, 2])
    story.succeed("map", 1)
    story.succeed("map", 3)
    starts = [(c.attempt.index, c.attempt.host, c.attempt.local) for c in story.of(do.Start)]
    assert starts == [(3, 0, True), (1, 1, True), (2, 1, True), (0, 0, False)]


def test_a_map_waits_a_moment_for_an_expected_host_that_may_hold_its_input():
    story = Story(hosts=(), maps=2, reducers=0, expected=["host1"])
    story.join(0, 2, holds=[0])
    assert story.running() == [("map", 0, 0)]
    story.tick(after=1)
    assert story.running() == [("map", 0, 0), ("map", 1, 0)]


def test_the_shuffle_starts_with_the_first_finished_map_and_reduces_follow_their_data():
    story = Story(maps=3, reducers=4)
    story.succeed("map", 0)
    assert story.of(do.Prefetch) == [do.Prefetch(0, [0, 2]), do.Prefetch(1, [1, 3])]
    story.succeed("map", 1)
    story.succeed("map", 2)
    story.succeed("reduce", 1)
    assert story.running() == [("reduce", 0, 0), ("reduce", 3, 1)]


def test_a_dead_hosts_maps_rerun_and_its_committed_reduces_do_not():
    story = Story(maps=2, reducers=3)
    story.succeed("map", 0)
    story.succeed("map", 1)
    story.succeed("reduce", 1, host=1)
    story.lose(1)
    assert story.of(do.Undo) == [do.Undo("map", 1)]
    # The only slot left holds a reduce that needs the map, which therefore must not wait for it.
    assert story.running() == [("map", 1, 0), ("reduce", 0, 0)]
    story.succeed("map", 1)
    story.succeed("reduce", 0)
    story.succeed("reduce", 2)
    assert story.finished


def test_a_map_that_comes_back_different_undoes_the_reduces():
    story = Story(maps=2, reducers=3)
    story.succeed("map", 0)
    story.succeed("map", 1, digest=5)
    story.succeed("reduce", 0)
    reading = story.serial("reduce", 2)
    story.lose(1)
    commands = story.succeed("map", 1, digest=6)
    assert do.Undo("reduce", 0) in commands
    assert story.tell(ev.Ended(reading, Done())) == []
    assert story.tasks.reduces.open == 3


def test_a_late_or_repeated_report_counts_for_nothing():
    story = Story(maps=3, reducers=0)
    first, zombie = story.serial("map", 0), story.serial("map", 1)
    story.tell(ev.Ended(first, Done()))
    story.lose(1)
    assert story.tell(ev.Ended(first, Done())) == story.tell(ev.Ended(zombie, Done())) == []
    assert story.tasks.maps.open == 2


def test_corrupt_input_reruns_the_map_and_blames_nobody():
    story = Story(maps=1, reducers=1)
    story.succeed("map", 0)
    story.fail("reduce", 0, "corrupt", source=0)
    assert story.of(do.Undo) == [do.Undo("map", 0)]
    assert story.tasks.reduces.tasks[0].failed_on == ()


def test_a_host_that_fails_everything_is_excluded():
    story = Story(maps=10, reducers=0)
    while not story.finished:
        kind, index, host = max(story.running(), key=lambda running: running[2])
        story.fail(kind, index) if host else story.succeed(kind, index)
    assert [command.host for command in story.of(do.Exclude)] == [1]


def test_a_task_that_fails_everywhere_ends_the_job():
    story = Story(hosts=(1,), maps=5, reducers=1)
    for _ in range(MAX_FAILURES):
        story.fail("map", 0)
    (abort,) = story.of(do.Abort)
    assert (abort.task, abort.failure.message.splitlines()[0]) == (("map", 0), "it raised")
    assert story.tell(ev.RoundClosed()) == [do.End()]


def test_bad_input_is_not_retried():
    story = Story(maps=5, reducers=1)
    story.fail("map", 1, "input")
    assert story.of(do.Abort) == [do.Abort(Failed(cause="input", message="it raised"), ("map", 1))]


def test_a_broken_host_that_comes_first_does_not_end_the_job():
    story = Story(hosts=(1,), maps=1, reducers=0, expected=["host1"])
    for _ in range(MAX_FAILURES):
        story.fail("map", 0)
    assert not story.running()
    story.join(1, 1)
    story.succeed("map", 0, host=1)
    assert story.finished


def test_a_straggler_gets_one_backup_on_another_host_and_the_first_to_finish_commits():
    story = Story(hosts=(1, 2), maps=2, reducers=0)
    story.succeed("map", 1, after=1)
    story.tell(ev.Progressed(story.serial("map", 0), 1, 0.1))
    story.tick(after=1)
    story.tick(after=9)
    assert story.running() == [("map", 0, 0), ("map", 0, 1)]
    outcomes = [(c.attempt.host, c.outcome) for c in story.succeed("map", 0, host=1) if isinstance(c, do.Finish)]
    assert outcomes == [(1, "committed"), (0, "killed")]


def test_no_backup_of_an_attempt_that_is_nearly_done_or_when_they_are_off():
    for backups, fraction in ((True, 0.9), (False, 0.01)):
        story = Story(maps=2, reducers=0, backups=backups)
        story.succeed("map", 1, after=1)
        story.tell(ev.Progressed(story.serial("map", 0), 1, fraction), after=1)
        story.tick()
        assert len(story.running()) == 1


def test_only_an_attempt_that_stands_still_is_replaced():
    story = Story(maps=2, reducers=0, task_timeout=10, backups=False)
    moving, stuck = story.serial("map", 0), story.serial("map", 1)
    for second in range(11):
        story.tell(ev.Progressed(moving, second), after=1)
        story.tell(ev.Progressed(stuck, -1))
        story.tick()
    assert [(c.attempt.serial, c.outcome) for c in story.of(do.Finish)] == [(stuck, "failed")]


def test_of_two_hosts_that_cannot_talk_one_is_set_aside_until_it_is_the_last():
    story = Story(maps=2, reducers=1)
    story.succeed("map", 1)
    story.tell(ev.Partitioned(0, 1, "no route"))
    assert story.of(do.Undo) == [do.Undo("map", 1)]
    assert list(story.tasks.usable) == [0]
    story.lose(0)
    assert [host for *_, host in story.running()] == [1]


def test_a_resumed_round_reuses_reduces_and_the_map_output_that_is_found():
    commits = [("map", 0, 1, Done(digest=7)), ("map", 1, 2, Done(digest=8)), ("reduce", 0, 3, Done())]
    story = Story(hosts=(), maps=2, reducers=2, first_serial=100, restored=[ev.Restored(*each) for each in commits])
    story.join(0, 4, kept=[1])
    story.succeed("map", 1, digest=8)
    story.succeed("reduce", 1)
    assert story.finished
    assert len(story.of(do.Start)) == 2


def test_a_late_hosts_further_file_starts_the_round_again():
    story = Story(hosts=(1,), maps=1, reducers=0, named=["host0", "host1"], expected=["host0", "host1"])
    story.succeed("map", 0)
    assert not story.finished
    story.join(1, 1, holds=[], more=[HeldFile(b"/in/more", 1, 0)])
    assert (len(story.of(do.Plan)), story.running()) == (2, [("map", 0, 0), ("map", 1, 1)])


def test_a_host_that_is_down_is_named_or_if_required_fails_the_round():
    for required in (False, True):
        story = Story(hosts=(1,), maps=1, reducers=0, named=["host0", "far"], require_hosts=required)
        story.succeed("map", 0)
        story.tell(ev.HostLost(None, "far", "no route"))
        assert story.of(do.Publish) == [do.Publish({"far": "no route"})] * (not required)
        assert ["far: no route" in each.failure.message for each in story.of(do.Abort)] == [True] * required


def test_input_that_one_host_may_not_read_comes_from_another():
    story = Story(hosts=(1,), maps=1, reducers=0)
    story.fail("map", 0, "unreadable")
    assert [each.attempt.sources for each in story.of(do.Start)] == [{}, {b"/in/0": ev.DRIVER}]
    story.fail("map", 0, "unreadable")
    assert story.of(do.Abort)


def test_a_failing_output_gets_time_to_recover():
    story = Story(hosts=(1,), maps=1, reducers=0)
    story.tell(ev.UploadFailed(story.serial("map", 0), "disk full"))
    story.tick(after=0.9)
    assert not story.running()
    story.tick(after=0.2)
    story.succeed("map", 0)
    assert story.tell(ev.Published("disk full")) == story.tick(after=0.9) == []
    assert story.tick(after=0.2) == [do.Publish()]


def test_an_output_name_that_leaves_the_folder_never_commits():
    for name in ("../x", "part-0/../../x", "/x", "_side/..", "_SUCCESS"):
        story = Story(maps=1, reducers=0)
        story.succeed("map", 0, files=[name])
        assert [each.outcome for each in story.of(do.Finish)] == ["failed"]


def test_a_stuck_agent_is_dismissed():
    story = Story(maps=2, reducers=0)
    story.tell(ev.Tick([0]), after=31)
    assert [each.host for each in story.of(do.Dismiss)] == [1]


def test_an_attempt_that_never_starts_has_a_deadline():
    story = Story(maps=1, reducers=1)
    story.machine.handle(ev.Ended(story.serial("map", 0), Done()), 0)
    story.tick(after=601)
    assert [each.host for each in story.of(do.Exclude)] == [0]


def test_a_host_with_a_slow_link_has_its_maps_rerun_and_a_sound_one_does_not():
    for rate, excluded in ((125_000, [2]), (50_000_000, [])):
        story = Story(hosts=(1, 1, 1), maps=3, reducers=3)
        for index in range(3):
            story.succeed("map", index, after=0.1, counters={"shuffle.bytes": 10**9})
        for host, source in ((0, 2), (1, 2), (2, 0), (2, 1), (0, 1), (1, 0)):
            story.tell(ev.Transferred(host, source, 3 * (rate if 2 in (host, source) else 90_000_000), 3))
        story.tick()
        assert [each.host for each in story.of(do.Exclude)] == excluded


def test_a_round_is_over_only_when_its_parts_have_a_second_copy():
    story = Story(maps=1, reducers=0, keep=b"/kept/round-1")
    story.succeed("map", 0)
    story.lose(0)
    story.succeed("map", 0)
    first, second = story.of(do.Copy)
    assert [(first.source, first.target), (second.source, second.target)] == [(0, 1), (1, ev.DRIVER)]
    assert not story.finished
    story.tell(ev.Copied(second.path, ev.DRIVER))
    assert story.finished


def test_a_slot_has_attempts_waiting_only_while_many_short_tasks_are_left():
    for seconds, most in ((0.001, 12), (1, 1)):
        story, loads = Story(hosts=(1,), maps=200, reducers=0), []
        while not story.finished:
            loads.append(len(story.running()))
            story.succeed(*story.running()[0], after=seconds)
        assert (loads[0], max(loads), loads[-1]) == (1, most, 1)


def test_queues_are_short_when_long_ones_would_hold_much_of_what_is_left():
    story = Story(hosts=(4, 4), maps=300, reducers=0)
    for _ in range(100):
        story.succeed(*story.running()[0], after=0.001)
    assert len(story.running()) == 2 * 8


def test_a_report_that_was_held_back_gives_the_true_duration():
    story = Story(hosts=(1,), maps=2, reducers=0)
    story.tell(ev.Ended(story.serial("map", 0), Done(), age=0.75), after=1)
    assert list(story.tasks.maps.durations) == [0.25]
