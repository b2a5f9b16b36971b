"""The page in a real browser."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack, suppress

import pytest
from selenium.webdriver import ActionChains
from support.browser import chromium, resize
from support.command import FASTMR, fastmr_command
from support.faults import wait_for
from support.scripted_run import Script, crowded, eventful
from support.status_port import free_port

from fastmr.status.page import render

MARKUP = "</script><!--<img src=x onerror=document.title='run'>"


@pytest.fixture(scope="module")
def session():
    with chromium() as opened:
        yield opened


@pytest.fixture
def browser(session):
    resize(session, 1280)
    yield session
    complaints = [entry["message"] for entry in session.get_log("browser")]
    session.get("about:blank")
    # A page that outlives its job finds the port closed. Anything else is a fault in the script or the policy.
    assert [message for message in complaints if "status.json?wait - Failed to load" not in message] == []


def text(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(part => part.innerText).join(' ')"
    return " ".join(browser.execute_script(script, selector).split())


def open_saved(browser, folder, report):
    page = folder / "report.html"
    page.write_bytes(render(json.dumps(report).encode(), live=False))
    browser.get(page.as_uri())


def open_all_logs(browser):
    browser.execute_script("for (const one of document.querySelectorAll('details')) one.open = true")
    wait_for(lambda: not browser.find_elements("css selector", ".logs:empty"))


@pytest.mark.parametrize("live", [True, False])
def test_users_text_is_shown_as_text_and_nothing_is_loaded(browser, tmp_path, live):
    port = free_port()
    with Script(status=port) as run:
        report = eventful(run, MARKUP)
        browser.get(f"http://localhost:{port}/") if live else open_saved(browser, tmp_path, report)
        open_all_logs(browser)
        for section, prefixes in {
            "h1": ["job "],
            "#notices": ["key "],
            "#balance": ["key "],
            "#hosts": ["beta ", "reason "],
            "#counters": [""],
            "#skipped": ["/data/", "record ", "ValueError: "],
            ".logs": ["stdout ", "stderr ", "ValueError: "],
        }.items():
            assert all(prefix + MARKUP in text(browser, section) for prefix in prefixes), section
        assert browser.find_elements("tag name", "img") == []
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert set(loaded) <= {f"http://localhost:{port}/status.json?wait"}


def test_the_timeline_marks_retries_backups_and_lost_work(browser, tmp_path):
    with Script() as run:
        open_saved(browser, tmp_path, eventful(run))
    assert text(browser, ".legend") == (
        "Map 3 Reduce 2 Retry 3 Backup 1 Stopped 1 Output lost 1 Lost while running 1 Failed 1 Host lost"
    )
    for look, tip in {"backup": "reduce 0 (backup) committed, 1.0 s gamma", "redone": "output lost later"}.items():
        shape = browser.find_element("css selector", f".slots + svg .{look}")
        ActionChains(browser, duration=0).move_to_element(shape).perform()
        assert tip in text(browser, "#tip")


@pytest.mark.parametrize("width", [320, 390, 768, 1000, 1440])
def test_the_page_fits_the_window(browser, tmp_path, width):
    with Script() as run:
        eventful(run, "long" * 40)
        open_saved(browser, tmp_path, run.begin(200_000, 5000, hosts=[]).start("map", 0).finish("long" * 100))
    open_all_logs(browser)
    resize(browser, width)
    overflowing = "[document.documentElement, ...document.querySelectorAll('.card')]"
    wait_for(
        lambda: browser.execute_script(f"return {overflowing}.every(part => part.scrollWidth <= part.clientWidth)"), 10
    )


def test_a_live_page_keeps_a_log_open_and_fetches_all_of_it(browser):
    port = free_port()
    with Script(status=port) as run:
        run.begin(3, 0).task("map", 0, stdout="a" * 5000 + "middle" + "z" * 5000)
        browser.get(f"http://127.0.0.1:{port}/")
        open_all_logs(browser)
        run.task("map", 1, stderr="second")
        wait_for(lambda: "second" in text(browser, "#attempts") and "middle" in text(browser, "#attempts"))
    wait_for(lambda: "No answer from the job" in text(browser, "header"))


def test_200_000_tasks_make_a_small_page_that_still_shows_the_one_failure(browser, tmp_path):
    with Script() as run:
        report = crowded(run, 200_000)
    assert len(json.dumps(report)) < 500_000
    open_saved(browser, tmp_path, report)
    assert browser.execute_script("return document.querySelectorAll('*').length") < 1000
    assert text(browser, ".legend") == "Map 200,000 Reduce 5,000 Retry 4,001 Output lost 4,000 Failed 1 Host lost"
    assert "largest: number 1234, 9.0 MB" in text(browser, "#balance")
    browser.find_element("css selector", "#hosts button").click()
    assert len(re.findall(r"node\d+", text(browser, "#hosts"))) == 50


MORTAL_JOB = f"""
import time, fastmr
from pathlib import Path

def mapper(offset, line):
    fastmr.counter({MARKUP!r}).add()
    if line == "last":
        folder = Path(fastmr.context().path).parent
        (folder / "waiting").touch()
        while not (folder / "gate").exists():
            time.sleep(0.02)
    elif line == "awry":
        raise ValueError({MARKUP!r})
    print("saw", line)
    yield {MARKUP!r} + line, 1

job = fastmr.Job(mapper, sum)
"""


def test_a_real_job_in_which_a_worker_is_killed(browser, tmp_path):
    (tmp_path / "job.py").write_text(MORTAL_JOB)
    (tmp_path / "in.txt").write_text("word\n" * 4 + "awry\nlast\n")
    port, listen = free_port(), f"127.0.0.1:{free_port()}"
    settings = {"cwd": tmp_path, "env": {**os.environ, "FASTMR_SECRET": "x" * 32, "TMPDIR": str(tmp_path)}}

    def kill(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as stack:

        def start(command):
            process = subprocess.Popen([*FASTMR, *command.split()], start_new_session=True, **settings)
            stack.callback(kill, process)
            return process

        driver = start(
            f"run job.py in.txt -o out --listen {listen} --status {port} --split-size 10 --reducers 2 "
            "--workers 0 --skip-bad-records 1 --no-backup-tasks"
        )
        doomed = start(f"worker --join {listen} --slots 1 --name doomed")
        wait_for((tmp_path / "waiting").exists)
        browser.get(f"http://127.0.0.1:{port}/")
        wait_for(lambda: "0 waiting 1 running 2 done 0 failed" in text(browser, ".phase.map"))
        wait_for(lambda: f"{MARKUP} 6" in text(browser, "#counters"))
        assert "map 2 doomed" in text(browser, "#running")

        kill(doomed)
        wait_for(lambda: "It was running map 2. It held the output of 2 finished tasks." in text(browser, "#hosts"))
        assert "3 waiting 0 running 0 done 1 failed" in text(browser, ".phase.map")
        assert MARKUP not in text(browser, "#counters") or f"{MARKUP} 0" in text(browser, "#counters")

        (tmp_path / "gate").touch()
        start(f"worker --join {listen} --slots 1 --name heir")
        assert driver.wait() == 0
    wait_for(lambda: "Running" not in text(browser, "header"))

    fastmr_command("report", "out", "--html", "page.html", cwd=tmp_path)
    browser.get((tmp_path / "page.html").as_uri())
    open_all_logs(browser)
    assert "Finished" in text(browser, "header")
    assert text(browser, ".legend") == "Map 3 Reduce 2 Retry 3 Output lost 2 Lost while running 1 Host lost"
    assert all(MARKUP in text(browser, section) for section in ("#counters", "#balance", "#skipped"))
    assert "stdout saw word saw word" in text(browser, ".logs")
