"""Every kind of definition, by every way of launching a job, gives the same result."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import run_kernel
from support.command import FASTMR

SCRIPT = Path(__file__).with_name("definitions_job.py")
SETTINGS = """
import os
LIMIT = 0
FROM_ENVIRONMENT = int(os.environ.get("UNSET", 0))
STOP = set("a".split())
HERE = os.path.dirname(__file__)
class Options:
    wide = False
def clean(word): return word
def data(): return HERE == os.path.dirname(__file__)
"""
TWICE = {
    "leftovers": [0, [1], True, False, False, False],
    "structs": [101, 2, True, [], 1.0],
    "classes": [8, 8, 8, "other", 7, 12, 1, True, {"where": 1, "tags": []}],
    "decorators": [True, 1548008755920, 64, "point", "thing"],
    "pools": [True, True],
    "changed_settings": [2, 3, ["a", "the"], True, "A", True, "0.33333"],
    "waiting": "awaited",
}
LINES = [*TWICE, "numbers", *TWICE, "numbers", "spawned_pool"]
WIDTH = 20
RUN = f"job.run('in.txt', 'out', output_format='jsonl', split_size={WIDTH}, backup_tasks=False, **{{}})"


def from_python(folder, environment=None, **options):
    (folder / "main.py").write_text(SCRIPT.read_text() + RUN.format(options))
    subprocess.run([sys.executable, "main.py"], cwd=folder, check=True, env=environment)


def inline(folder):
    from_python(folder, inline=True)


def spawned(folder):
    from_python(folder, workers=1)


def forked(folder):
    shutil.copy(SCRIPT, folder / "job.py")
    flags = ["--output-format", "jsonl", "--split-size", str(WIDTH), "--workers", "1"]
    # With one thread for NumPy, the command may fork its workers.
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([*FASTMR, "run", "job.py", "in.txt", "-o", "out", *flags], cwd=folder, check=True, env=environment)


def remote(folder):
    environment = os.environ | {"FASTMR_SECRET": "a long enough secret for a test"}
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    (elsewhere := folder / "elsewhere").mkdir()
    with subprocess.Popen(
        [*FASTMR, "worker", "--join", address, "--slots", "1"], cwd=elsewhere, env=environment
    ) as host:
        try:
            from_python(folder, environment, workers=0, listen=address)
        finally:
            host.terminate()


def notebook(folder):
    environment = os.environ | {"IPYTHONDIR": str(folder)}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        with run_kernel(env=environment) as kernel:
            for cell in SCRIPT.read_text(), RUN.format({"workers": 1, "progress": False}):
                reply = kernel.execute_interactive(cell, timeout=120)["content"]
                assert reply["status"] == "ok", reply


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    known = {}

    def result(launch):
        if launch not in known:
            folder = tmp_path_factory.mktemp(launch.__name__)
            (folder / "settings.py").write_text(SETTINGS)
            (folder / "in.txt").write_text("".join(f"{line:{WIDTH - 1}}\n" for line in LINES))
            launch(folder)
            rows = map(json.loads, (folder / "out/part-00000.jsonl").read_text().splitlines())
            counters = json.loads((folder / "out/_report.json").read_text())["counters"]
            known[launch] = {row["key"]: row["value"] for row in rows} | {"loads": counters["loads"]}
        return dict(known[launch])

    return result


@pytest.mark.parametrize("launch", [inline, forked, spawned, remote, notebook])
def test_a_job_means_the_same_however_it_is_launched(results, launch):
    found = results(launch)
    numbers = found.pop("numbers")
    assert found == {name: [value, value] for name, value in TWICE.items()} | {"spawned_pool": [True], "loads": 1}
    assert len({number for task in numbers for number in task}) == 8
    if launch is not notebook:  # Its compiler makes other bytecode, and so it is another job.
        assert numbers == results(inline)["numbers"]
