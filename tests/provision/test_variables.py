"""The option `env`, on one machine."""

import os
import time

import pytest

import fastmr
from fastmr.options import Options


@pytest.mark.parametrize("inline", [False, True])
def test_tasks_see_the_variables_and_the_driver_and_the_output_do_not(inline, tmp_path, monkeypatch):
    monkeypatch.setenv("MODE", "the driver's")
    env = {"MODE": "a=b", "TOKEN": "hunter2"}
    job = fastmr.Job(lambda _, name: [(name, os.environ[name][::-1])])
    job.run(fastmr.Items(list(env)), tmp_path / "out", env=env, inline=inline, workers=1)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert b"MODE\tb=a\nTOKEN\t2retnuh\n" in stored and b"hunter2" not in stored
    assert os.environ["MODE"] == "the driver's" and "TOKEN" not in os.environ


def test_a_slot_starts_with_them():
    job = fastmr.Job(lambda _, seconds: [(seconds, time.localtime(seconds).tm_hour)])
    assert list(job.collect(fastmr.Items([0]), env=["TZ=XXX-7"], workers=1)) == [(0, 7)]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (["NOT_SET_ANYWHERE"], "NOT_SET_ANYWHERE, which is not set here"),
        (["=hunter2"], "takes names of environment variables"),
        ([3], "takes names of environment variables"),
        ({"A=B": "hunter2"}, "takes names of environment variables"),
        ({"N": 3}, "the value of N must be text"),
        ({"N": "hunter2\0"}, "without NUL"),
        (["FASTMR_SECRET=hunter2"], "may not name FASTMR_SECRET"),
    ],
)
def test_a_bad_variable_is_refused_without_its_value(env, message):
    with pytest.raises(fastmr.UsageError, match=message) as refusal:
        Options.parse({"env": env})
    assert "hunter2" not in str(refusal.value)
