"""Sessions, `collect`, and the defaults."""

import gc
import os

import psutil
import pytest
from support.faults import COUNTS, counting, settings

import fastmr
from fastmr.options import Options
from fastmr.runner import sizing
from fastmr.runner.session import Session


def test_rounds_share_their_workers_and_outlive_a_failure(tmp_path):
    job = fastmr.Job(lambda key, _: [(key, os.getpid())])
    with Session(Options.parse({"workers": 1, "output_format": "pairs"})) as session:
        first = session.round(job, fastmr.Items("ab"), tmp_path / "1")
        with pytest.raises(fastmr.JobError):
            session.round(fastmr.Job(lambda *_: 1 / 0), first, tmp_path / "2")
        third = session.round(job, first, tmp_path / "3", reducers=2)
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
