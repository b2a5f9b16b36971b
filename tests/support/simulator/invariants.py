"""What must hold after every event, when a round is published, and at the end."""

from collections import Counter


def check(world):
    tasks = world.machine.tasks
    if tasks is None or world.abort:
        assert world.abort or not world.attempts
        return
    assert tasks.attempts == world.attempts
    assert tasks.usable or not tasks.excluded, "every host is excluded"
    for phase in tasks.phases.values():
        assert phase.open == sum(not task.committed for task in phase.tasks.values())
        for index, task in phase.tasks.items():
            queues = (index in phase.fresh) + (index in phase.retries) + (index in phase.deferred)
            assert task.committed + bool(task.running) + queues == 1
            assert task.committed == ((phase.kind, index) in world.committed)
            assert len(task.running) <= (2 if world.backups else 1)
    for host in tasks.usable.values():
        kinds = Counter(attempt.kind for attempt in host.attempts.values())
        assert max(kinds.values(), default=0) <= host.slots * world.queue_depth
        assert all(index in tasks.reduces.fresh for index in host.reserved)
    reserved = [index for host in tasks.usable.values() for index in host.reserved]
    assert len(reserved) == len(set(reserved))
    assert all(attempt.host in tasks.usable for attempt in tasks.attempts.values())
    assert all(agent.id in tasks.usable for agent, _ in world.located.values())
    _check_reduces_agree(world)


def _check_reduces_agree(world):
    for (kind, _), commit in world.journal.items():
        if kind == "reduce":
            current = [world.journal["map", index].done.digest for index in range(len(world.inputs))]
            assert world.read_by[commit.serial] == current, "a committed reduce read another version of a map"


def check_round(world, parts, unasked):
    _check_reduces_agree(world)
    for path in parts if world.spec.keep else ():
        holders = [machine for machine in {world.driver, *world.machines} if path in machine.files]
        assert world.driver in holders or len(holders) > 1, "a round ended with one copy of a part"
    if world.spec.number == 1:
        for machine in world.machines:
            left_out = {path for path in machine.files if path.startswith(b"/in")} - set(world.inputs)
            assert not left_out or machine.label in unasked, "input was left out in silence"
        assert not unasked or world.inputs == [file.path for file in world.listing], "spread input was short"


def check_end(world):
    program, abort = world.program, world.abort
    if abort is None:
        assert world.skipped <= program.skip_limit
        if answer := program.sequential(world.files_read):
            assert (list(world.finished[-1].values()), world.skipped) == answer
    elif abort.failure.cause == "lost":
        _check_something_is_lost(world, abort.failure.message)
    elif abort.task == ("map", world.spec.poison):
        assert abort.failure.cause in ("user", "host", "crash", "input")
    else:
        bad = sum(world.spec.bad_records.get(index, 0) for index in range(len(world.inputs)))
        assert world.skipped + bad > program.skip_limit, abort


def _check_something_is_lost(world, message):
    if "could not be asked" in message:
        assert world.machine.roster.absent.keys() & set(world.named)
        return
    up = [world.driver, *(machine for machine in world.machines if machine.label not in world.down)]
    needed = world.finished[-1] if world.finished else world.inputs
    assert any(all(path not in machine.files for machine in up) for path in needed), message
    assert not world.finished or world.disks_lost > 1, "the loss of one host cost a finished round"
