import shlex
import shutil
from pathlib import Path

import pytest

from fastmr.cli.main import main


class Stream:
    """Runs `fastmr stream` in this process, from `in/` to `out/`."""

    def __init__(self, capfd):
        self._capfd = capfd
        self.stderr = ""

    def given(self, *contents):
        for number, content in enumerate(contents):
            Path(f"in/{number}").write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def run(self, line="", *words, status=0, input="-input in"):
        """`line` is cut as a shell would. Returns the text of each part."""
        shutil.rmtree("out", ignore_errors=True)
        arguments = [*shlex.split(f"{input} -output out {line}"), *map(str, words)]
        ended = main(["stream", *arguments, "--inline", "--no-fsync", "--memory", "1MB"])
        self.stderr = self._capfd.readouterr().err
        assert ended == status, self.stderr
        assert Path("out/_SUCCESS").exists() == (status == 0)
        return [part.read_bytes().decode(errors="surrogateescape") for part in sorted(Path().glob("out/part-*"))]

    def failure(self, *arguments, **settings):
        assert self.run(*arguments, status=1, **settings) == []
        return self.stderr

    def refusal(self, *arguments, **settings):
        self.run(*arguments, status=2, **settings)
        assert not Path("out").exists()
        assert self.stderr.count("\n") == 1, self.stderr
        return self.stderr


@pytest.fixture
def stream(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    return Stream(capfd).given("b\t2\na\t1\nc\n")
