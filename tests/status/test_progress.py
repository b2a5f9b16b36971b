"""What a real job shows in a terminal, a pipe, a notebook and the log."""

import logging
import re
import signal
import subprocess
import sys

import pytest
from jupyter_client.manager import run_kernel
from support.faults import wait_for
from support.scripted_run import Script, eventful
from support.terminal import Terminal

from fastmr.status.progress import Lines

GATED_JOB = """
import os, time, fastmr

def mapper(offset, line):
    while line == "wait" and not os.path.exists({gate!r}):
        time.sleep(0.02)
    fastmr.counter("<b>lines").add()
    yield line, 1

job = fastmr.Job(mapper, sum, name="<i>tally")
result = job.run({input!r}, {output!r}, workers=1, split_size=5, reducers=2, fsync=False, **{options!r})
"""
SUMMARY = r"<i>tally finished in .+: read 20 B, wrote 2 records \(14 B\)"


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def source(tmp_path, gate):
    """Makes the text of a job whose last map of four waits for the gate."""
    (tmp_path / "in.txt").write_text("word\nword\nword\nwait\n")
    paths = {"gate": str(gate), "input": str(tmp_path / "in.txt"), "output": str(tmp_path / "out")}
    return lambda **options: GATED_JOB.format(**paths, options=options)


def shows(terminal, *patterns):
    return re.fullmatch("\n".join(patterns), "\n".join(terminal.lines()))


@pytest.mark.parametrize("columns", [80, 200])
def test_a_terminal_gets_a_bar_for_each_phase_and_then_only_the_summary(source, gate, columns):
    bars = r"map +\d+% \|█+.*\| 3/4 tasks, \d+ B/s.*", r"reduce +0% \| +\| 0/2 tasks"
    with Terminal([sys.executable, "-c", source()], columns) as terminal:
        wait_for(lambda: shows(terminal, *bars))
        gate.touch()
        assert terminal.process.wait() == 0
        assert shows(terminal, SUMMARY), terminal.lines()


def test_a_log_line_goes_above_the_bars(source, tmp_path):
    warn = "import signal, fastmr.status.log as log; signal.signal(signal.SIGUSR1, lambda *_: log.warning('hey'))"
    with Terminal([sys.executable, "-c", warn + source()]) as terminal:
        wait_for(lambda: shows(terminal, "map .*", "reduce .*"))
        terminal.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: shows(terminal, "hey", "map .*", "reduce .*"))


def test_quiet_leaves_a_terminal_blank(source, gate):
    gate.touch()
    with Terminal([sys.executable, "-c", source(progress=False)]) as terminal:
        assert (terminal.process.wait(), terminal.lines()) == (0, [])


def test_quiet_still_says_where_the_page_is(capsys):
    with Script(status=0, progress=False) as run:
        run.begin(1, 0)
    assert re.fullmatch(r"Status page: http://127.0.0.1:\d+/\n", capsys.readouterr().err)


def test_a_pipe_gets_plain_lines_from_a_long_job(capsys, monkeypatch):
    monkeypatch.setattr(Lines, "delay", 0)
    monkeypatch.setattr(Lines, "interval", 0.01)
    printed = []
    with Script(progress=None) as run:
        run.begin(4, 2, slots=1, name="a\x1b[2J").task("map", 0, counters={"map.input_bytes": 10**6})
        line = r"a\x1b[2J at 1.0 s: map 25% (1/4 tasks, 1.0 MB/s, 3.0 s left); reduce 0% (0/2 tasks)"
        wait_for(lambda: printed.append(capsys.readouterr().err) or line in "".join(printed))
        run.finish()
    assert r"a\x1b[2J finished in 1.0 s" in capsys.readouterr().err


def test_a_short_job_that_nobody_watches_prints_nothing_and_imports_nothing_for_it(source, gate):
    gate.touch()
    unwanted = "tqdm http.server pstats fastmr.status.page fastmr.status.server fastmr.status.view"
    report = f"import sys; print(*set({unwanted!r}.split()) & set(sys.modules), end='')"
    patient = "import fastmr.status.progress as progress; progress.Lines.delay = 1000"
    done = subprocess.run([sys.executable, "-c", patient + source() + report], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_job_outlives_the_reader_of_its_progress(source, gate, tmp_path):
    process = subprocess.Popen([sys.executable, "-c", source(progress=True)], stderr=subprocess.PIPE)
    process.stderr.close()
    gate.touch()
    process.wait()
    assert (tmp_path / "out" / "_SUCCESS").exists()


def test_a_notebook_gets_a_bar_and_a_summary(source, gate, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shown = []

    def take(message):
        if html := message["content"].get("data", {}).get("text/html"):
            shown.append((message["msg_type"], html))
            if "3/4 tasks" in html:
                gate.touch()

    with run_kernel() as kernel:
        reply = kernel.execute_interactive(source() + "result", output_hook=take, timeout=120)
    assert reply["content"]["status"] == "ok"
    (update, bars), (result, summary) = shown[-2:]
    assert (update, bars.count('<progress value="1.000"')) == ("update_display_data", 2)
    assert result == "execute_result"
    assert all(part in summary for part in ("&lt;i&gt;tally finished in", "&lt;b&gt;lines", "map.input_records"))
    assert not any("<i>" in html for _, html in shown)


def test_the_library_logs_what_needs_attention_as_warnings_and_the_rest_below(caplog):
    with caplog.at_level(logging.DEBUG, "fastmr"), Script() as run:
        eventful(run, "50%s\x1b")
    messages = {level: [r.message for r in caplog.records if r.levelname == level] for level in ("WARNING", "INFO")}
    assert [message.split()[0] for message in messages["WARNING"]] == ["Lost", "Skipped", "One"]
    assert "map 0 failed\nValueError: 50%s\\x1b" in messages["INFO"]
    assert "reduce 0 killed on alpha after 1.750 s" in caplog.messages
    assert logging.getLogger("fastmr").handlers == []
