"""`fastmr report`, on stored reports and on those that real runs leave."""

import json
import shutil
from pathlib import Path

import pytest
from support.command import fastmr_command, refusal
from support.scripted_run import Script, eventful, many_rounds

GOLDEN = Path(__file__).parent.parent / "status" / "report-v1.json"


def story(*arguments):
    """With runs of white space as one blank, so that wrapping and alignment do not matter."""
    return " ".join(fastmr_command("report", *arguments, text=True).stdout.split())


def test_it_tells_the_whole_story(tmp_path):
    shutil.copy(GOLDEN, tmp_path / "_report.json")
    told = story(tmp_path)
    for part in [
        "job text finished in 6.0 s: read 3.0 MB (500 kB/s), wrote 20 records (2.0 kB)",
        "One key dominates: key text is 80%",
        "3/3 tasks, 706 kB/s, took 4.2 s, 2 failed",
        "user code 24% ##........ 2.1 s",
        "--profile",
        "a speed-up of at most 2.1",
        "beta text was lost at 1.5 s: reason text. It was running map 2.",
        "map.input_records 300",
        "/data/text, offset 17: ValueError: text record: record text",
        "map 0 on alpha: failed after 1.2 s error: map 0 failed error: ValueError: text stderr: stderr text",
        "stdout: stdout text",
    ]:
        assert part in told


def test_users_text_cannot_command_the_terminal(tmp_path):
    with Script() as run:
        (tmp_path / "saved.json").write_text(json.dumps(eventful(run, "\x1b[2J\x9b\r\u202e")))
    printed = fastmr_command("report", tmp_path / "saved.json").stdout.decode()
    assert r"key \x1b[2J\x9b\r\u202e" in printed
    assert printed.replace("\n", "").isprintable()


def test_full_shortens_nothing(tmp_path):
    with Script() as run:
        run.begin(20, 0)
        for index in range(20):
            run.task("map", index, stdout=f"{'a' * 3000} said {index}. {'z' * 3000}")
        (tmp_path / "_report.json").write_text(json.dumps(run.finish()))
    assert "and 8 more; --full shows all" in story(tmp_path)
    assert story(tmp_path, "--full").count(" said ") == 20


def test_any_round_can_be_opened_and_the_slowest_is_marked(tmp_path):
    with Script() as run:
        (tmp_path / "_report.json").write_text(json.dumps(many_rounds(run)))
    told = story(tmp_path, "--round", 2)
    assert told.startswith("The run finished in 21.0 s, with 13 rounds.")
    assert "2. step 9.0 s ########## slowest" in told
    assert "Round 2, step, finished in 9.0 s" in told
    assert "seen 9,007,199,254,740,994" in told
    assert story(tmp_path, "--full").count(" seen ") == 13
    assert "There is no round 14" in refusal("report", tmp_path, "--round", 14)


def test_a_first_release_report_of_several_rounds_is_shown_for_what_it_has(tmp_path):
    report = json.loads(GOLDEN.read_text())
    report["rounds"].append(report["rounds"][0] | {"number": 2})
    (tmp_path / "_report.json").write_text(json.dumps(report))
    told = story(tmp_path, "--full")
    assert "Round 1, job text, finished in 6.0 s: read 3.0 MB (500 kB/s) The report has no more of this round." in told
    assert told.count("map.input_records 300") == 1


def test_html_is_one_file_with_the_report_in_it(tmp_path):
    assert story(GOLDEN.as_uri(), "--html", tmp_path / "page.html") == ""
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]
    assert '"name":"job text"' in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "holds no _report.json"),
        (b"", "is not a report"),
        (b"[1]", "is not a report"),
        (GOLDEN.read_bytes()[:500], "truncated"),
    ],
    ids=["none", "empty", "other", "cut"],
)
def test_a_folder_without_a_whole_report_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "_report.json").write_bytes(content)
    assert message in refusal("report", tmp_path, "--html", tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


def test_a_missing_folder_is_refused(tmp_path):
    assert "nowhere does not exist" in refusal("report", tmp_path / "nowhere")
