"""Runs every example in the README and the docs, a page at a time, in a copy of examples/.

A page's `python` blocks share one namespace. In a `console` block each `$ ` command must succeed, and what is shown
under it must match what it prints, with `...` standing for anything; if nothing is shown, nothing is compared.
A block that comes after `<!-- file: NAME -->` shows that file of examples/, and one after `<!-- not run: WHY -->`
is left out.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from shutil import copytree

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:^<!-- (not run|file): (.*) -->\n+)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_console(block):
    assert block.startswith("$ "), f"a console block starts with a prompt:\n{block}"
    for command, shown in COMMAND.findall(block):
        done = subprocess.run(
            ["bash", "-c", command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        printed = done.stdout.decode(errors="replace")
        assert done.returncode == 0, f"$ {command}\n{printed}"
        # Runs of white space are alike, so that columns may be as wide as their figures need.
        pattern = ".*".join(re.escape(" ".join(piece.split())) for piece in shown.split("..."))
        assert not pattern or re.fullmatch(pattern, " ".join(printed.split())), f"$ {command}\n{printed}"


def run_page(page):
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for match in BLOCK.finditer(text):
        marker, detail, language, block = match.groups()
        if marker == "file":
            assert block in Path(detail).read_text(), f"{detail} does not hold:\n{block}"
        elif not marker and language == "python":
            lines_before = "\n" * text.count("\n", 0, match.start(4))
            exec(compile(lines_before + block, str(page), "exec"), namespace)
        elif not marker and language == "console":
            run_console(block)


def name(page):
    return page.name


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_examples_run(page, tmp_path):
    folder = copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, __file__, page], cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


if __name__ == "__main__":
    # A page runs as a user's session would: in a process of its own, with the current folder on the path.
    sys.path[0] = os.getcwd()
    run_page(Path(sys.argv[1]))
