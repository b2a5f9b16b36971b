"""Rounds on one set of workers, `collect`, and the defaults."""

import gc
import os
import pickle

import psutil
import pytest
from support.faults import COUNTS, counting, settings

import fastmr
from fastmr.coordinator.commands import Finish
from fastmr.coordinator.machine import Coordinator
from fastmr.driver import sizing


def test_rounds_share_their_workers_and_outlive_a_failure(tmp_path):
    job = fastmr.Job(lambda key, _: [(key, os.getpid())])
    with fastmr.Pipeline(workers=1) as pipeline:
        first = pipeline.step(job, fastmr.Items("ab"))
        with pytest.raises(fastmr.JobError):
            pipeline.step(fastmr.Job(lambda *_: 1 / 0), first)
        third = pipeline.step(job, first, reducers=2)
        pairs = [list(fastmr.Job().collect(result, inline=True)) for result in (first, third)]
    assert pairs[0] == pairs[1]
    assert pairs[0][0][1] != os.getpid()


def test_a_run_leaves_no_process_or_descriptor_and_opens_no_port(tmp_path, source):
    def ports(*_):
        slot = psutil.Process()
        assert not [c for each in (slot, slot.parent()) for c in each.net_connections("inet")]

    me = psutil.Process()
    gc.collect()
    before = me.num_fds(), me.children()
    assert dict(counting(ports).collect(source, **settings(tmp_path))) == COUNTS
    assert (me.num_fds(), me.children()) == before


def test_collect_runs_at_once_and_cleans_up_when_it_is_dropped(tmp_path, source):
    pairs = counting().collect(source, **settings(tmp_path, inline=True))
    assert os.listdir(tmp_path / "scratch")
    del pairs
    assert not os.listdir(tmp_path / "scratch")
    with pytest.raises(fastmr.UsageError, match="resume does not apply"):
        counting().collect(source, resume=True)


def test_a_reducer_is_never_silently_left_out(source, out):
    with pytest.raises(fastmr.UsageError, match="reducers is 0"):
        counting().run(source, out, reducers=0, inline=True)


@pytest.mark.parametrize(
    ("size", "megabytes", "reducers"), [(0, 1, 1), (10**7, 4, 1), (10**9, 43, 12), (10**10, 64, 36), (10**12, 64, 1864)]
)
def test_defaults_follow_the_input_size(size, megabytes, reducers):
    assert (sizing.split_size(size) >> 20, sizing.reducers(size)) == (megabytes, reducers)


def test_the_log_of_a_real_runs_events_replays_it(tmp_path, source, out):
    def flake(index, attempt):
        assert index or attempt

    report = counting(flake).run(source, out, **settings(tmp_path, _event_log=tmp_path / "events")).report
    commands = []
    with open(tmp_path / "events", "rb") as log:
        machine = Coordinator(pickle.load(log))
        while log.peek():
            commands += machine.handle(*pickle.load(log))
    ended = [(each.attempt.kind, each.attempt.index, each.outcome) for each in commands if isinstance(each, Finish)]
    assert sorted(ended) == sorted((*span[2:5],) for lane in report["timeline"] for span in lane["spans"])
    assert (len(ended), machine.stage) == (4 + 1 + 3, "idle")
