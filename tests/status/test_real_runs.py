"""What real jobs leave in their report and profile."""

import json
import pstats

import pytest
from support.command import fastmr_command

import fastmr


@pytest.fixture
def lines(tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("".join(f"{number:09}\n" for number in range(4000)))
    return path


def run(job, lines, **options):
    return job.run(lines, lines.with_name("out"), workers=2, split_size=10_000, reducers=4, fsync=False, **options)


def test_the_report_agrees_with_the_result(lines):
    result = run(fastmr.Job(lambda _, line: [(line, 1)], total_order=True), lines)
    report = json.loads(lines.with_name("out").joinpath("_report.json").read_text())
    assert (report, report["counters"], report["warnings"]) == (result.report, result.counters, [])
    assert [report["phases"][kind]["done"] for kind in ("map", "reduce")] == [4, 4]
    assert all(phase["done"] == phase["total"] for phase in report["phases"].values())
    assert sum(report["skew"]["partition_bytes"]["values"]) == result.counters["reduce.input_bytes"]
    for flow, counter in {"input": "map.input_bytes", "output": "output.bytes"}.items():
        assert sum(report["rates"][flow]) * report["rates"]["step"] == pytest.approx(result.counters[counter], rel=0.01)
    assert 1 < report["c3"]["speedup_limit"] <= 4


@pytest.mark.parametrize(
    ("job", "warning"),
    [
        (fastmr.Job(lambda *_: [("the one long key of them all", 1)]), "One key dominates: 'the one long key"),
        (fastmr.Job(partitioner=lambda key, reducers: 2), "One reducer dominates: partition 2"),
    ],
)
def test_skew_is_measured_and_named(lines, job, warning):
    report = run(job, lines).report
    assert (report["skew"]["largest_share"], report["skew"]["ratio"]) == (1, 4)
    assert report["warnings"][0].startswith(warning)


def test_a_failed_job_can_be_reported(lines):
    def mapper(offset, line):
        if int(line) == 2500:
            print("about to divide")
            yield line, 1 / 0

    with pytest.raises(fastmr.JobError):
        run(fastmr.Job(mapper), lines)
    told = fastmr_command("report", lines.with_name("out"), text=True).stdout
    assert all(part in told for part in ("failed after", "25000", "ZeroDivisionError", "stdout: about to divide"))


def test_a_failed_overwrite_is_reported_rather_than_the_output_it_left_alone(lines):
    run(fastmr.Job(name="first"), lines)
    with pytest.raises(fastmr.JobError):
        run(fastmr.Job(lambda *_: 1 / 0, name="second"), lines, overwrite=True)
    assert fastmr_command("report", lines.with_name("out"), text=True).stdout.startswith("second failed")


@pytest.mark.parametrize("inline", [False, True])
def test_the_profile_counts_every_call_once_across_all_tasks(lines, inline):
    def parse(offset, line):
        if offset == 500 and fastmr.context().attempt == 0 and not inline:
            raise OSError("only the first time")
        return [(int(line) % 10, 1)]

    def total(key, values):
        return [(key, sum(values))]

    run(fastmr.Job(parse, total), lines, profile=lines.with_name("job.prof"), inline=inline)
    functions = pstats.Stats(str(lines.with_name("job.prof"))).get_stats_profile().func_profiles
    assert (functions["parse"].ncalls, functions["total"].ncalls) == ("4000", "10")


def test_a_profile_that_could_not_be_written_is_refused_before_the_job(lines):
    with pytest.raises(fastmr.UsageError, match="profile cannot be written"):
        run(fastmr.Job(), lines, profile=lines.with_name("missing") / "job.prof")
    assert not lines.with_name("out").exists()
