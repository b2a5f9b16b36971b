import json

import pytest
from support.command import fastmr_command, refusal

import fastmr
from fastmr._native import gensort
from fastmr.bench.trials import prepared


def test_grep_and_sort_are_validated_timed_and_cleaned_up(tmp_path):
    flags = ["--size", "30MB", "--json", tmp_path / "bench.json", "--scratch", tmp_path / "scratch"]
    printed = fastmr_command("bench", *flags, text=True).stdout
    results = json.loads((tmp_path / "bench.json").read_text())
    records = gensort.generate(0, 300_000)
    assert results["grep"]["output_records"] == sum(b"xyz" in line for line in records.splitlines()) > 0
    assert results["sort"]["output_records"] == results["records"] == 300_000
    assert results["sort"]["checksum"] == results["checksum"] == f"{gensort.checksum(records):x}"
    assert {"map", "reduce"} <= {stage["name"] for stage in results["sort"]["stages"]}
    assert printed.count("valid:") == printed.count("MB/s") == 2
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize(
    ("damage", "field"),
    [
        (lambda part: part[100:], "records"),
        (lambda part: part[:50] + b"!" + part[51:], "checksum"),
        (lambda part: part[100:200] + part[:100] + part[200:], "disorder"),
    ],
)
def test_a_wrong_output_fails_the_trial(tmp_path, monkeypatch, damage, field):
    run = fastmr.Job.run

    def run_and_damage(job, *arguments, **options):
        result = run(job, *arguments, **options)
        part = tmp_path / result.files[0]
        part.write_bytes(damage(part.read_bytes()))
        return result

    with prepared(10_000, str(tmp_path), {"workers": 1}) as bench:
        monkeypatch.setattr(fastmr.Job, "run", run_and_damage)
        with pytest.raises(fastmr.JobError, match=f"wrong: {field}"):
            bench.sort()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--size", "900TB"], "Lower --size"),
        (["--size", "1"], "Give a unit"),
        (["--size", "big"], "--size"),
        (["srot"], "grep, sort, paper"),
        (["--json", "absent/bench.json"], "cannot be written"),
        (["paper", "--runs", 0], "--runs"),
        (["gen", "--records", -1, "-o", "out"], "--records"),
        (["gen", "--records", 10**12, "-o", "out"], "free"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused_before_it_starts(tmp_path, arguments, expected):
    assert expected in refusal("bench", *arguments, "--scratch", tmp_path, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []
