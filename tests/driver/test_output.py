"""The output folder: who may write there, and that nothing in it is ever lost or stale."""

import contextlib
import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faults import assert_exact, counting, first_time, note, notes, settings, wait_for

import fastmr
from fastmr.storage.destination import Folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def broken(*_):
    raise ValueError("no good")


def test_a_run_leaves_parts_a_report_and_no_scratch(tmp_path, source, out):
    result = counting().run(source, out, **settings(tmp_path, fsync=True))
    assert_exact(result, out)
    assert result.files == [f"{out}/part-0000{index}" for index in range(3)]
    assert json.loads((out / "_report.json").read_text()) == result.report
    assert (out / "_SUCCESS").stat().st_mtime_ns == max(path.stat().st_mtime_ns for path in out.iterdir())
    assert not os.listdir(tmp_path / "scratch")


def test_existing_output_is_refused_and_untouched(tmp_path, source, out):
    counting().run(source, out, **settings(tmp_path, inline=True))
    before = contents(out)
    with pytest.raises(fastmr.UsageError, match=r"already exists.*overwrite"):
        counting().run(source, out, **settings(tmp_path, inline=True))
    assert contents(out) == before


def test_a_file_is_no_output_folder(tmp_path, source, out):
    out.write_text("precious")
    with pytest.raises(fastmr.UsageError, match="Not a directory"):
        counting().run(source, out, **settings(tmp_path, inline=True, overwrite=True))
    assert out.read_text() == "precious"


def test_overwriting_leaves_no_stale_part_and_spares_what_is_not_output(tmp_path, source, out):
    def side(index, _):
        fastmr.context().side_output("extra").write(b"x")

    counting(side).run(source, out, **settings(tmp_path, inline=True, reducers=5))
    assert len(os.listdir(out / "_side")) == 4
    (out / "notes.txt").write_text("mine")
    result = counting().run(source, out, **settings(tmp_path, inline=True, reducers=2, overwrite=True))
    (out / "notes.txt").unlink()
    assert_exact(result, out)


def test_a_failed_overwrite_leaves_the_earlier_output_whole(tmp_path, source, out):
    counting().run(source, out, **settings(tmp_path, inline=True))
    before = contents(out)
    with pytest.raises(fastmr.JobError, match="no good"):
        counting(on_reduce=broken).run(source, out, **settings(tmp_path, inline=True, overwrite=True))
    after = contents(out)
    assert b"no good" in after.pop("_failed_report.json")
    assert after == before


def test_a_failed_run_leaves_its_report_and_does_not_block_the_next(tmp_path, source, out):
    with pytest.raises(fastmr.JobError):
        counting(broken).run(source, out, **settings(tmp_path, inline=True))
    assert os.listdir(out) == ["_report.json"]
    assert_exact(counting().run(source, out, **settings(tmp_path, inline=True)), out)


@pytest.mark.parametrize("through_link", [False, True])
def test_output_that_contains_the_input_is_refused(tmp_path, source, through_link):
    before = contents(source)
    (tmp_path / "link").symlink_to(source)
    with pytest.raises(fastmr.UsageError, match="contains the input"):
        counting().run(source, tmp_path / "link" if through_link else source, inline=True, overwrite=True)
    assert contents(source) == before


def test_of_two_runs_into_one_folder_one_is_refused(tmp_path, source, out):
    def hold(*_):
        first_time(tmp_path / "started")
        wait_for((tmp_path / "go").exists)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(counting(hold).run, source, out, **settings(tmp_path))
        try:
            wait_for((tmp_path / "started").exists)
            for option in ("overwrite", "resume", "fsync"):
                with pytest.raises(fastmr.UsageError, match="Another run is writing"):
                    counting().run(source, out, inline=True, **{option: True})
        finally:
            (tmp_path / "go").touch()
        assert_exact(first.result(), out)


def test_output_that_is_removed_under_the_run_fails_it(tmp_path, source, out):
    def remove(index, _):
        if index == 2:
            shutil.rmtree(out)

    with pytest.raises(fastmr.JobError):
        counting(after_reduce=remove).run(source, out, **settings(tmp_path, inline=True))
    assert not (out / "_SUCCESS").exists()


def test_an_empty_input_gives_an_empty_output(tmp_path, out):
    (tmp_path / "empty.txt").touch()
    result = counting().run(tmp_path / "empty.txt", out, workers=1)
    assert [os.path.getsize(part) for part in result.files] == [0]
    assert list(fastmr.Job().collect(fastmr.Items([]), reducers=0, workers=1)) == []


def test_overwriting_removes_only_what_fastmr_wrote(tmp_path, source, out):
    class Own(fastmr.RawOutput):
        suffix = ".own"

    side = fastmr.Job(lambda *_: [(b"", b"%d" % fastmr.context().side_output("extra").write(b"x"))])
    side.run(source, out, **settings(tmp_path, inline=True, reducers=5, output_format=Own()))
    mine = {"_sidecar.json", "part-00000.bak", "part-00004.own.bak", "_side_tables/a", "_side/mine.txt", "_rounds/a"}
    for name in mine:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("mine")
    counting().run(source, out, **settings(tmp_path, inline=True, reducers=1, overwrite=True))
    assert contents(out).keys() == mine | {"part-00000", "_SUCCESS", "_report.json"}


def test_an_output_name_that_leaves_the_folder_is_refused(tmp_path, source, out):
    class Escaping(fastmr.RawOutput):
        suffix = "/../../x"

    def escape(*_):
        fastmr.context()._side_output.__self__._parts[0].name = "../x"

    with pytest.raises(fastmr.UsageError, match="suffix"):
        counting().run(source, out, inline=True, output_format=Escaping())
    with pytest.raises(fastmr.JobError, match=r"'\.\./x', which is not allowed"):
        counting(after_reduce=escape).run(source, out, **settings(tmp_path))
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("operation", ["size", "move_all"])
def test_one_failure_of_the_drivers_disk_costs_no_finished_part(tmp_path, source, out, monkeypatch, operation):
    def flaky(folder, name, original=getattr(Folder, operation)):  # noqa: B008
        if "part-00002" in str(name) and first_time(tmp_path / "failed"):
            raise OSError(errno.EIO, "Input/output error")
        return original(folder, name)

    monkeypatch.setattr(Folder, operation, flaky)
    job = counting(on_reduce=lambda index, _: note(tmp_path / "reduces", index))
    assert_exact(job.run(source, out, **settings(tmp_path, workers=1, _host_timeout=3)), out)
    assert notes(tmp_path / "reduces") == ["0", "1", "2", "2"][: 4 if operation == "size" else 3]


@pytest.mark.parametrize("passes", [True, False], ids=["for a while", "for good"])
def test_a_full_output_disk_costs_no_finished_part(tmp_path, source, small_disk, passes):
    def fill(index, attempt):
        note(tmp_path / "reduces", index)
        if index == 2 and first_time(tmp_path / "filled"):
            with contextlib.suppress(OSError):
                (small_disk / "filler").write_bytes(bytes(1 << 20))
        elif passes and attempt == 2:
            (small_disk / "filler").unlink()

    job, out, options = counting(on_reduce=fill), small_disk / "out", settings(tmp_path, workers=1, _host_timeout=3)
    if not passes:
        with pytest.raises(fastmr.JobError, match="No space left") as failure:
            job.run(source, out, **options)
        assert "resume" in failure.value.__notes__[0]
        (small_disk / "filler").unlink()
    assert_exact(job.run(source, out, **options, resume=True), out)
    assert notes(tmp_path / "reduces")[:3] == ["0", "1", "2"]
    assert set(notes(tmp_path / "reduces")[3:]) == {"2"}
