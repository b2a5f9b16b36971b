"""The page in a real browser."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack, suppress

import msgspec
import pytest
from selenium.webdriver import ActionChains, Keys
from support.browser import chromium, resize
from support.cluster import Cluster, missing
from support.command import FASTMR, fastmr_command
from support.faults import wait_for
from support.scripted_run import Script, crowded, eventful, many_rounds
from support.status_port import free_port
from support.steering import Steering

from fastmr.status.page import render
from fastmr.status.report import decode
from fastmr.status.view import view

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
    assert [message for message in complaints if "events - Failed to load" not in message] == []


def text(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(part => part.innerText).join(' ')"
    return " ".join(browser.execute_script(script, selector).split())


def open_saved(browser, folder, report):
    page = folder / "report.html"
    report = decode(json.dumps(report).encode(), "report")
    page.write_bytes(render(msgspec.json.encode(view(report, report.rounds)), live=False))
    browser.get(page.as_uri())


def open_all_logs(browser):
    browser.execute_script("for (const one of document.querySelectorAll('[aria-expanded=false]')) one.click()")


def press(browser, *keys):
    ActionChains(browser, duration=0).send_keys(*keys).perform()


def tab_to(browser, id):
    for _ in range(40):
        press(browser, Keys.TAB)
        if focused(browser) == id:
            return
    pytest.fail(f"Tab never reaches {id}")


def focused(browser):
    return browser.execute_script("return document.activeElement.id")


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
            "#attempts": ["stdout ", "stderr ", "ValueError: "],
        }.items():
            assert all(prefix + MARKUP in text(browser, section) for prefix in prefixes), section
        assert browser.find_elements("tag name", "img") == []
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert set(loaded) <= {f"http://localhost:{port}/events"}


def test_the_timeline_marks_retries_backups_and_lost_work(browser, tmp_path):
    with Script() as run:
        open_saved(browser, tmp_path, eventful(run))
    assert text(browser, ".legend") == (
        "Map 3 Reduce 2 Retry 3 Backup 1 Stopped 1 Output lost 1 Lost while running 1 Failed 1 Host lost"
    )
    assert "1 finished task lost and done again" in text(browser, "#round")
    shape = browser.find_element("css selector", "#timeline .backup")
    ActionChains(browser, duration=0).move_to_element(shape).perform()
    assert text(browser, "#tip") == "reduce 0 (backup) committed, 1 s gamma, slot 0"


def test_a_tap_on_the_timeline_gives_details_that_stay(browser, tmp_path):
    resize(browser, 390)
    with Script() as run:
        open_saved(browser, tmp_path, eventful(run))
    find = "const shape = document.querySelector('#timeline .redone'); shape.scrollIntoView({block: 'center'});"
    box = browser.execute_script(f"{find} return shape.getBoundingClientRect()")
    finger = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [finger]})
    browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_for(lambda: "map 1 committed, 1 s Its output was lost, and had to be made again." in text(browser, "#tip"), 10)


def test_the_keyboard_reaches_everything_and_keeps_its_place_as_the_page_refreshes(browser, monkeypatch):
    monkeypatch.setattr("fastmr.status.server.REFRESH_SECONDS", 0.1)
    port = free_port()
    with Script(status=port) as run:
        eventful(run)
        run.begin(1, 0, name="second", hosts=[]).start("map", 0)
        browser.get(f"http://127.0.0.1:{port}/")
        tab_to(browser, "round-1")
        press(browser, Keys.ENTER)
        wait_for(lambda: "Round 1, job text, finished" in text(browser, "#round"))
        run.task("map", 0).finish()
        run.begin(1, 0, name="third", hosts=[])
        wait_for(lambda: "3. third" in text(browser, "#rounds"))
        assert (focused(browser), text(browser, "#round")[:7]) == ("round-1", "Round 1")

        tab_to(browser, "timeline")
        press(browser, Keys.RIGHT)
        assert text(browser, "#tip") == "map 0 (retry) committed, 1 s alpha, slot 0"
        press(browser, Keys.DOWN, Keys.HOME)
        assert "Its output was lost" in text(browser, "#tip")
        tab_to(browser, "partitions")
        press(browser, Keys.END)
        assert text(browser, "#tip") == "Partition 1 100 kB"
        tab_to(browser, "attempt-1")
        press(browser, Keys.SPACE)
        assert "stderr stderr text" in text(browser, "#attempts")


def test_every_round_of_many_can_be_opened_and_the_state_is_the_runs(browser):
    port = free_port()
    with Script(status=port) as run:
        many_rounds(run)
        browser.get(f"http://127.0.0.1:{port}/")
        assert text(browser, ".pill") == "Running"
        assert "2. step 9.0 s slowest" in text(browser, "#rounds")
        browser.find_element("id", "round-2").click()
        wait_for(lambda: "seen 9,007,199,254,740,994" in text(browser, "#counters"))
        wait_for(lambda: run.monitor._server._followers)
        run.monitor.run_ended(RuntimeError("between rounds"))
    wait_for(lambda: text(browser, ".pill") == "Failed")
    assert "The run failed after 21.0 s, after round 13. Failed between rounds" in text(browser, "#notices")
    browser.find_element("id", "more-rounds").click()
    for number in range(1, 14):
        browser.execute_script(f"document.getElementById('round-{number}').click()")
        assert f"seen {2**53 + number:,}" in text(browser, "#counters")


def test_a_run_on_ssh_hosts_has_its_hosts_and_its_shuffle_chart(browser, tmp_path):
    if reason := missing():
        pytest.skip(reason)
    with Cluster(tmp_path / "cluster") as cluster:
        job = Steering(cluster)
        job.set("hold-map")
        job.start()
        job.map_on("h1", "h2")
        counters = job.succeeds()
        open_saved(browser, tmp_path, report := json.loads((job.output / "_report.json").read_text()))
    rates = report["rates"]
    assert sum(rates["shuffle"]) * rates["step"] >= 0.99 * counters["shuffle.bytes"]
    assert (text(browser, ".slots"), text(browser, "#hosts td:first-child")) == ("h1 h2", "h1 h2")
    assert browser.execute_script("return document.querySelector('.area.shuffle').getBBox().height") == 40
    tab_to(browser, "shuffle-chart")
    press(browser, Keys.RIGHT * rates["shuffle"].index(max(rates["shuffle"])))
    assert re.fullmatch(r"shuffle at [\d.]+ s [1-9][\d.]* [kM]?B/s", text(browser, "#tip"))


LEAST_CONTRAST = """
const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
function luminance(colours) {
  for (const colour of colours) (canvas.fillStyle = colour), canvas.fillRect(0, 0, 1, 1);
  const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data]
    .map((part) => (part <= 10 ? part / 3294.6 : ((part / 255 + 0.055) / 1.055) ** 2.4));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
}
const grounds = (part) => (part ? [...grounds(part.parentElement), getComputedStyle(part).backgroundColor] : []);
const written = [...document.querySelectorAll("main *")].filter((part) => [...part.childNodes].some((one) => one.data));
return Math.min(...written.map((part) => {
  const ratio = luminance([getComputedStyle(part).color]) / luminance(grounds(part));
  return Math.max(ratio, 1 / ratio);
}));
"""


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_all_text_has_enough_contrast(browser, tmp_path, scheme):
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )
    with Script() as run:
        eventful(run)
        open_saved(browser, tmp_path, run.begin(1, 0, hosts=[]).finish(KeyboardInterrupt("stopped")))
    open_all_logs(browser)
    for state in "running", "succeeded", "failed", "interrupted":
        browser.execute_script(f"document.querySelector('.pill').className = 'pill {state}'")
        assert browser.execute_script(LEAST_CONTRAST) >= 4.5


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
    assert (
        browser.execute_script("return document.querySelector('#rounds td.num').getBoundingClientRect().right") < width
    )


def test_a_log_can_be_read_whole_while_its_task_runs_and_after_the_job(browser, monkeypatch):
    monkeypatch.setattr("fastmr.status.server.REFRESH_SECONDS", 0.1)
    port = free_port()
    with Script(status=port) as run:
        run.begin(3, 0).start("map", 0).monitor.attempt_printed("map", 0, 0, "begun", "")
        browser.get(f"http://127.0.0.1:{port}/")
        open_all_logs(browser)
        run.monitor.attempt_printed("map", 0, 0, "a" * 5000 + "middle" + "z" * 5000, "")
        wait_for(lambda: "middle" in text(browser, "#attempts"))
        run.end("map", 0, "lost").task("map", 1, stderr="a" * 5000 + "centre" + "z" * 5000).finish()
        run.monitor.run_ended(None)
    wait_for(lambda: text(browser, ".pill") == "Finished")
    open_all_logs(browser)
    assert re.search("middle.*centre", text(browser, "#attempts"))


def test_a_page_says_when_its_job_has_gone(browser):
    port = free_port()
    with Script(status=port) as run:
        run.begin(3, 0)
        browser.get(f"http://127.0.0.1:{port}/")
    wait_for(lambda: "No answer from the job" in text(browser, "header"))
    assert browser.title.startswith("No answer from the job")


def test_200_000_tasks_make_a_small_page_that_still_shows_the_one_failure(browser, tmp_path):
    with Script() as run:
        report = crowded(run, 200_000)
    assert len(json.dumps(report)) < 500_000
    open_saved(browser, tmp_path, report)
    assert browser.execute_script("return document.querySelectorAll('*').length") < 1000
    assert text(browser, ".legend") == "Map 200,000 Reduce 5,000 Retry 4,001 Output lost 4,000 Failed 1 Host lost"
    assert "The largest partition (1234) has 9.0 MB" in text(browser, "#balance")
    browser.find_element("css selector", "#hosts button").click()
    assert len(re.findall(r"node\d+", text(browser, "#hosts table"))) == 50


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
        wait_for(lambda: re.search("map .* 2/3 tasks.* 1 running reduce", text(browser, "#phases")))
        wait_for(lambda: f"{MARKUP} 6" in text(browser, "#counters"))
        assert "map 2 on doomed" in text(browser, "#running")

        kill(doomed)
        wait_for(lambda: "It was running map 2. It held the output of 2 finished tasks." in text(browser, "#hosts"))
        assert "map 0% 0/3 tasks, 1 failed 3 waiting" in text(browser, "#phases")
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
    assert "stdout saw word saw word" in text(browser, "#attempts")
