"""The books: every task counts once, the charts add up, and nothing grows with the job."""

import json
import random
from collections import Counter

import pytest
from support.scripted_run import MB, Script, eventful

from fastmr.spec import Done


@pytest.fixture
def run():
    with Script() as script:
        yield script


def states(report, kind):
    return [report["phases"][kind][state] for state in ("waiting", "running", "done", "failed")]


def charted(report, flow):
    return sum(report["rates"][flow]) * report["rates"]["step"]


def test_counters_are_live_and_count_a_duplicated_task_once(run):
    run.begin(3, 1).task("map", 0, counters={"seen": 10})
    run.start("map", 1).start("map", 1, attempt=1, slot=1, backup=True)
    run.progress("map", 1, 0.6, {"seen": 6}).progress("map", 1, 0.2, {"seen": 2}, attempt=1)
    assert (run.live()["counters"], states(run.live(), "map")) == ({"seen": 16}, [1, 1, 1, 0])

    run.end("map", 1, "failed", message="no")
    assert (run.live()["counters"], states(run.live(), "map")) == ({"seen": 12}, [1, 1, 1, 1])

    run.monitor.task_lost("map", 0)
    assert (run.live()["counters"], states(run.live(), "map")) == ({"seen": 2}, [2, 1, 0, 1])


def test_lost_maps_are_charted_as_negative_input(run):
    run.begin(1, 0).task("map", 0, counters={"map.input_bytes": MB})
    run.at(2).monitor.task_lost("map", 0)
    report = run.at(3).task("map", 0, counters={"map.input_bytes": MB}).finish()
    rates, step = report["rates"]["input"], report["rates"]["step"]
    assert [rates[int(time / step)] for time in (0.5, 1.5, 2, 3.5)] == [MB, 0, -MB / step, MB]


def test_time_left_follows_the_pace_and_the_slowest_task(run):
    run.begin(10, 0).task("map", 0).task("map", 1)
    assert run.live()["seconds_left"] == 8
    run.start("map", 2).at(12).progress("map", 2, 0.1, {"seen": 1})
    assert run.live()["seconds_left"] == 90


def test_time_left_counts_a_last_wave_that_does_not_fill_the_slots(run):
    run.begin(3, 0).start("map", 0).start("map", 1, slot=1).at(5)
    run.progress("map", 0, 0.5, {"seen": 1}).progress("map", 1, 0.5, {"seen": 1})
    assert run.live()["seconds_left"] == 5 + 10


def test_no_time_is_claimed_for_a_phase_that_has_not_been_measured(run):
    run.begin(1, 1).start("map", 0).at(8).progress("map", 0, 0.4, {"map.input_bytes": 4, "shuffle.bytes": 4})
    report = run.live()
    assert [part["seconds_left"] for part in (report, *report["phases"].values())] == [None, 12, None]
    run.at(20).commit("map", 0, counters={"shuffle.records": 100}).start("reduce", 0)
    assert run.at(22).progress("reduce", 0, 0.5, {"reduce.input_records": 25}).live()["seconds_left"] == 6


def test_no_time_is_claimed_for_a_task_that_has_stood_still_for_longer(run):
    run.begin(1, 0).start("map", 0).at(10).progress("map", 0, 0.99, {"seen": 99})
    assert run.live()["seconds_left"] == 0.1
    assert run.at(13).live()["seconds_left"] is None


def test_maps_count_by_their_size_and_reduces_by_their_records(run):
    run.begin(3, 2, sizes={0: 10, 2: 90}).task("map", 0, counters={"shuffle.records": 50})
    assert [run.live()["phases"]["map"][field] for field in ("fraction", "total")] == [0.1, 2]
    run.task("map", 2, counters={"shuffle.records": 50}).task("reduce", 0, counters={"reduce.input_records": 20})
    assert run.live()["phases"]["reduce"]["fraction"] == 0.2


def test_resumed_tasks_count_as_done_but_not_as_pace(run):
    run.begin(10, 0, slots=1)
    for index in range(8):
        run.monitor.task_resumed("map", index, Done(counters={"seen": 1}))
    report = run.task("map", 8, counters={"seen": 1}).live()
    assert (report["counters"], report["seconds_left"], report["phases"]["map"]["resumed"]) == ({"seen": 9}, 1, 8)


def test_a_dead_host_keeps_what_it_was_running_and_what_it_held(run):
    dead = eventful(run)["hosts"][1]
    assert [dead[field] for field in ("lost", "reason", "interrupted", "redone")] == [1.5, "reason text", ["map 2"], 1]


def test_time_by_activity_adds_up_to_the_timeline(run):
    report = eventful(run)
    busy = sum(end - start for lane in report["timeline"] for start, end, *_ in lane["spans"])
    assert sum(report["time"].values()) == pytest.approx(busy)
    assert report["time"]["wasted"] == 1.25 + 0.5 + 1 + 1.75


def test_slots_that_wait_for_fetches_after_the_last_map_are_time_spent_on_the_shuffle(run):
    run.begin(2, 2).start("map", 0).start("map", 1, slot=1).at(1).commit("map", 0).at(2).commit("map", 1)
    run.at(6).monitor.shuffled(MB)
    assert run.at(7).task("reduce", 0).at(11).task("reduce", 1).finish()["time"]["shuffle"] == 5 + 3


def test_c3_sets_all_tasks_against_the_slowest_of_each_phase(run):
    run.begin(3, 2).task("map", 0, 1).task("map", 1, 3).task("map", 2, 2).task("reduce", 0, 1).task("reduce", 1, 2)
    figures = {"serial_seconds": 9, "slowest_map_seconds": 3, "slowest_reduce_seconds": 2, "speedup_limit": 1.8}
    assert run.finish()["c3"] == figures


def test_a_later_round_reports_the_earlier_ones(run):
    eventful(run)
    report = run.begin(1, 0, name="second", hosts=[]).task("map", 0, counters={"seen": 1}).finish()
    assert [(one["name"], one["tasks"]["map"]["done"]) for one in report["rounds"]] == [("job text", 3), ("second", 1)]
    assert report["counters"] == {"seen": 1}
    assert report["warnings"][0].startswith("Round 1: One key dominates")
    assert report["time"]["user"] == pytest.approx(2.1)


@pytest.mark.parametrize(
    ("error", "state", "text"),
    [(OSError("no \udcff room"), "failed", "no \\udcff room"), (KeyboardInterrupt(), "interrupted", None)],
)
def test_a_round_that_is_cut_short_stops_its_attempts(run, error, state, text):
    report = run.begin(2, 1).task("map", 0, counters={"seen": 1}).start("map", 1).at(3).finish(error)
    assert (report["state"], report["error"], report["counters"], report["running"]) == (state, text, {"seen": 1}, [])
    assert report["timeline"][0]["spans"][-1][:5] == [1, 3, "map", 1, "killed"]


def test_a_round_without_tasks_has_a_report(run):
    report = run.begin(0, 0).finish()
    assert (report["state"], report["phases"]["map"]["fraction"], report["skew"]) == ("succeeded", 1, None)


@pytest.mark.parametrize("seed", range(20))
def test_the_charts_and_counters_follow_any_order_of_events(run, seed):
    rng, tasks = random.Random(seed), 6
    running, done, attempts = {}, set(), Counter()
    run.begin(tasks, 0)
    for _ in range(150):
        run.at(run.now + rng.expovariate(1))
        task, choice = rng.randrange(tasks), rng.random()
        mine = [attempt for index, attempt in running if index == task]
        if task in done and choice < 0.3:
            done.remove(task)
            run.monitor.task_lost("map", task)
        elif task not in done and (not mine or choice < 0.2):
            attempts[task] += 1
            running[task, attempts[task]] = 0
            run.start("map", task, attempts[task], backup=bool(mine))
        elif mine and choice < 0.7:
            attempt = rng.choice(mine)
            share = running[task, attempt] = rng.randint(running[task, attempt], 100)
            run.progress("map", task, share / 100, {"map.input_bytes": share * MB}, attempt)
        elif mine:
            del running[task, mine[0]]
            if task in done or choice < 0.8:
                run.end("map", task, rng.choice(["failed", "killed", "lost"]), mine[0])
            else:
                done.add(task)
                run.commit("map", task, mine[0], counters={"map.input_bytes": 100 * MB})
        ahead = [max(share for (i, _), share in running.items() if i == t) for t in {t for t, _ in running} - done]
        report, expected = run.live(), (100 * len(done) + sum(ahead)) * MB
        assert report["counters"].get("map.input_bytes", 0) == expected
        assert charted(report, "input") == pytest.approx(expected, abs=1000)
        assert states(report, "map")[:3] == [tasks - len(done) - len(ahead), len(ahead), len(done)]


def test_chatter_is_bounded_and_does_not_push_out_failures(run):
    run.begin(3000, 0)
    for index in range(3000):
        if index % 10 == 0:
            run.start("map", index, attempt=1).end("map", index, "failed", attempt=1, message=f"error {index}")
        run.task("map", index, stdout="start " + "x" * (MB if index < 30 else 100) + " end")
    report = run.finish()
    errors = [attempt["error"] for attempt in report["attempts"] if attempt["error"]]
    printed = [attempt["stdout"] for attempt in report["attempts"] if attempt["stdout"]]
    assert (errors[0], errors[-1], len(errors)) == ("error 0", "error 2990", 200)
    assert len(printed[0]) == MB + 10
    assert all(text.startswith("start x") and text.endswith("x end") for text in printed)
    assert len(report["attempts"]) + report["attempts_omitted"] == 3300
    assert len(json.dumps(report)) < 6 * MB
