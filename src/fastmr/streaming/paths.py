"""Paths as Hadoop's command line has them: as URIs, in lists with commas, and with `{a,b}` in globs."""

import os
import re

from fastmr.errors import UsageError
from fastmr.formats.listing import list_files

_MOST_ALTERNATIVES = 10_000
_INNERMOST = re.compile(r"\{([^{}]*)\}")


def plain_path(path: str) -> str:
    return re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:(//(localhost)?)?(?=/)", "", path))


def input_patterns(given: str) -> list[str]:
    """What one `-input` stands for. A name that exists is taken as it is."""
    if os.path.exists(given):
        return [given]
    patterns = []
    for part in filter(None, _between_commas(given)):
        choices = _alternatives(plain_path(part))
        patterns += [each for each in choices if len(choices) > 1 and list_files([each], missing_ok=True)] or choices
    return patterns or [given]


def _between_commas(text: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for mark in re.finditer("[{},]", text):
        depth = max(depth + {"{": 1, "}": -1, ",": 0}[mark[0]], 0)
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]]


def _alternatives(pattern: str) -> list[str]:
    done, waiting, count = set(), {pattern}, 0
    while waiting:
        if (count := count + 1) > _MOST_ALTERNATIVES:
            raise UsageError(f"The braces in {pattern:.200} give too many names. Use * or [...] for some of them.")
        if found := _INNERMOST.search(each := waiting.pop()):
            waiting.update(each[: found.start()] + choice + each[found.end() :] for choice in found[1].split(","))
        else:
            done.add(each)
    return sorted(done)
