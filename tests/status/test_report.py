"""`_report.json` is stored by users: what version 1 wrote stays readable, and keeps its meaning."""

import json
from pathlib import Path

import pytest
from support.scripted_run import Script, eventful

from fastmr.errors import InputError
from fastmr.status.report import decode

GOLDEN = Path(__file__).with_name("report-v1.json")


def assert_contains(new, old, where="report"):
    """Fields may be added, and sentences reworded; nothing else may differ."""
    if isinstance(old, dict):
        for field in old.keys() - {"fastmr", "started", "warnings", "advice"}:
            assert_contains(new[field], old[field], f"{where}.{field}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_contains(*pair, f"{where}[{index}]")
    else:
        assert new == old, where


def test_the_same_run_still_gives_the_golden_report():
    with Script() as run:
        assert_contains(eventful(run), json.loads(GOLDEN.read_text()))


def test_the_golden_report_is_read():
    report = decode(GOLDEN.read_bytes(), "golden")
    assert (report.version, report.state, report.counters["map.input_records"]) == (1, "succeeded", 300)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2, "phases": None}, "is a version 2 report.*Upgrade"),
        ({"format": "other"}, "is not a report.*'other'"),
        ({"counters": []}, r"is not a report.*\$.counters"),
        ({"rounds": []}, r"is not a report.*\$.rounds"),
    ],
)
def test_any_other_file_is_refused_with_the_cause(change, message):
    with pytest.raises(InputError, match=f"^x.json {message}"):
        decode(json.dumps(json.loads(GOLDEN.read_text()) | change).encode(), "x.json")
