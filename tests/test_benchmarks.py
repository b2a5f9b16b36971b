"""The race and the scale experiments still run, at a size too small to measure anything."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run(script, folder, *arguments):
    small = ["--size", "1MB", "--runs", "1", "--text", ROOT / "examples/books/harbour.txt", "--folder", folder]
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments, *small]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_race_writes_its_table_and_chart(tmp_path):
    printed = run("race.py", tmp_path, "sort", "py-index", "--without", "spark", "polars", "duckdb", "--out", tmp_path)
    assert all(name in printed for name in ("GNU sort", "multiprocessing", "copying, fsync", "mapper alone"))
    assert (tmp_path / "race.md").read_text() == printed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["race.md", "race.png"]


def test_the_scale_experiments_print_their_tables(tmp_path):
    printed = run("scale.py", tmp_path, "memory", "workers", "files")
    assert all(heading in printed for heading in ("Peak memory", "Speed-up", "Most open files"))
    assert list(tmp_path.iterdir()) == []


def test_the_everyday_jobs_agree_with_duckdb(tmp_path):
    printed = run("everyday.py", tmp_path, "objects", "join", "--without", "spark", "dask", "--out", tmp_path)
    assert [line.split()[1] for line in printed.splitlines()[2:]] == ["objects", "join"]


def test_the_cached_daily_run_gives_the_full_runs_answer(tmp_path):
    assert "With one new" in run("datasets.py", tmp_path, "daily")
    assert list(tmp_path.iterdir()) == []


def test_a_chain_gives_what_its_job_gives_in_the_dataset_benchmark(tmp_path):
    assert "| jsonl |" in run("datasets.py", tmp_path, "chains")


def test_the_dedup_benchmark_finds_its_planted_copies(tmp_path):
    assert "| fastmr |" in run("dedup.py", tmp_path, "random")


def test_streaming_gives_the_lines_of_the_pipeline_and_of_sort(tmp_path):
    printed = run("streaming.py", tmp_path, "--awk", "awk")
    assert [line.split()[1] for line in printed.strip().splitlines()[2:]] == ["awk", "cat"]
