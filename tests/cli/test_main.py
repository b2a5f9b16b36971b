import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import fastmr_command, refusal

import fastmr
from fastmr.cli.main import COMMANDS, main

MANUAL = "".join(page.read_text() for page in sorted((Path(__file__).parents[2] / "docs").glob("*.md")))


def test_version():
    assert fastmr_command("--version", text=True).stdout == f"fastmr {fastmr.__version__}\n"


def test_the_overview_lists_every_command():
    overview = fastmr_command("--help", text=True).stdout
    assert re.findall(r"^  (\w+)", overview, re.MULTILINE) == list(COMMANDS)
    assert fastmr_command(status=2, text=True).stderr == overview


def test_help_is_also_a_command():
    assert fastmr_command("help", "sort").stdout.startswith(b"usage: fastmr sort")


def test_a_misspelt_command_gets_a_suggestion():
    assert "`fastmr sort`" in refusal("srot")


def test_an_error_cannot_command_the_terminal(tmp_path):
    assert "a\\x1b[2Jb" in refusal("sort", "a\x1b[2Jb", "-o", tmp_path / "out")


@pytest.mark.parametrize("command", [*COMMANDS, "bench gen", "bench validate", "bench paper"])
def test_every_command_has_help_and_every_flag_is_in_the_manual(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    text = capsys.readouterr().out
    assert text.startswith(f"usage: fastmr {command}")
    assert f"fastmr {command}" in MANUAL
    for spellings in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE):
        flags = re.findall(r"(?<!\S)--?[\w-]+", spellings)
        assert any(re.search(rf"(?<![\w-]){flag}\b", MANUAL) for flag in flags), flags


def test_a_small_job_imports_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fastmr", "sort", "-", "-o", tmp_path / "out"]
    log = subprocess.run(command, input="b\na\n", text=True, capture_output=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "fastmr.cli.parser" in imported
    assert not imported & {"asyncio", "http.server", "matplotlib", "numpy", "pyarrow", "ray", "tqdm"}
