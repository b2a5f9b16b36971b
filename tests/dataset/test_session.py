"""Sessions on real workers, and what a notebook shows."""

import json
import operator
import os
import traceback
from urllib.request import urlopen

import psutil
import pytest
from support.status_port import free_port

import fastmr


def test_a_session_keeps_its_workers_and_caches_through_a_failure(tmp_path):
    def noted(n):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        return n

    with fastmr.Session(workers=1, scratch=tmp_path / "scratch") as session:
        start = session.read(fastmr.Items(range(4), per_task=2))
        numbers = start.map(noted).cache()
        assert set(start.map(lambda n: os.getppid())) == set(numbers.map(lambda n: os.getppid()))
        with pytest.raises(fastmr.JobError, match=r"map\(lambda\)(.|\n)*fastmr.read\(..., inline=True\)") as raised:
            numbers.map(lambda n: 1 / n).collect()
        assert len(traceback.extract_tb(raised.value.__traceback__)) == 2
        assert "fastmr/dataset" not in str(raised.value)
        assert (numbers.reduce(operator.add), numbers.top(1), list(numbers)) == (6, [3], [0, 1, 2, 3])
        assert (tmp_path / "calls").read_text() == "...."
        unread = iter(numbers)
    assert list((tmp_path / "scratch").rglob("part-*")) == []
    with pytest.raises(fastmr.UsageError, match="closed"):
        numbers.count()
    with pytest.raises(fastmr.UsageError, match="gone with their session"):
        next(unread)


def test_a_result_is_dropped_from_scratch_once_it_has_been_read(tmp_path):
    with fastmr.Session(inline=True, scratch=tmp_path) as session:
        for _ in range(6):
            assert session.read(fastmr.Items([1])).collect() == [1]
        assert len(list(tmp_path.rglob("part-*"))) <= 2


def test_a_cache_without_a_session_lasts_as_long_as_its_dataset():
    before = set(psutil.Process().children())
    drawn = fastmr.read(fastmr.Items([1, 2]), workers=1).map(lambda n: (n, os.urandom(8))).cache()
    first = drawn.collect()
    assert fastmr.read(fastmr.Items([(2, "b")])).join(drawn).collect() == [(2, ("b", first[1][1]))]
    del drawn
    assert set(psutil.Process().children()) <= before


def test_a_dataset_shows_its_steps_and_first_rows(items, capsys):
    rows = items(range(100)).map(lambda n: {"<n>": n, "text": "<b>"})
    page = rows._repr_html_()
    assert "Items -&gt; map(lambda)" in page
    assert "<th>&lt;n&gt;</th>" in page
    assert page.count("&lt;b&gt;") == 10
    assert "take(10)" in rows.sort(len)._repr_html_()
    assert "KeyError" in rows.map(operator.itemgetter("x"))._repr_html_()
    rows.map(len).filter(bool).map(divmod).reduce_by_key(max).map_values(str).sort().explain()
    assert capsys.readouterr().out.splitlines() == [
        "Round 1",
        "  map     Items -> map(lambda) -> map(len) -> filter(bool) -> map(divmod) -> reduce_by_key(max)",
        "  reduce  reduce_by_key(max) -> map_values(str)",
        "Round 2",
        "  map     round 1",
        "  reduce  sort()",
    ]


def test_the_status_page_follows_a_dataset():
    port = free_port()

    def state(_):
        with urlopen(f"http://127.0.0.1:{port}/status.json") as answer:
            return json.load(answer)["state"]

    with fastmr.Session(workers=1, status=port) as session:
        for _ in range(2):
            assert session.read(fastmr.Items([0])).map(state).distinct().map(state).collect() == ["running"]
