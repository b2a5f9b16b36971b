"""The names of what a run writes, in its output folder and among its kept rounds."""

import os
import re

SUCCESS = "_SUCCESS"
REPORT = "_report.json"
FAILED_REPORT = "_failed_report.json"
SKIPPED = "_skipped.jsonl"
LOG = "_log.txt"
FAILED_LOG = "_failed_log.txt"
REPLACING = "_replacing.txt"
SIDE = "_side"
READ_ROUNDS = "_rounds"

BUILT_IN_PART = re.compile(r"part-\d{5,}(-\d{5})?(\.(jsonl|csv|parquet|pairs))?(\.(gz|bz2|zst|lz4|xz|br))?")
PARTITION = re.compile(r"[^/=\0]+=[^/=\0]*")
TASK_FILE = re.compile(rf"({PARTITION.pattern}/)*part-[^/\0]*|{SIDE}/(?!\.\.?\Z)[^/\0]+")
SIDE_FILE = re.compile(r"(?P<name>.+)(?P<task>-(map|reduce)-\d{5,}.*)")
READ_PART = re.compile(r"round-\d+-part-\d{5,}\.pairs")
_KEPT = re.compile(rb"/round-\d+(/part-[\d-]+\.pairs)?")


def is_part(task_file: str) -> bool:
    return not task_file.startswith(f"{SIDE}/")


def in_partition(name: str) -> bool:
    return "=" in os.path.dirname(name)


def in_round(side_file: str, number: int) -> str:
    """The name of a side output from a round before the last."""
    return SIDE_FILE.sub(rf"\g<name>-round-{number}\g<task>", side_file)


def read_part(number: int, index: int) -> str:
    return f"{READ_ROUNDS}/round-{number}-part-{index:05}.pairs"


def kept_part(folder: bytes, index: int, serial: int) -> bytes:
    """Each attempt has a name of its own, so that a name stands for one content on every host."""
    return os.path.join(folder, b"part-%05d-%d.pairs" % (index, serial))


def kept_name(path: bytes, folder: bytes) -> bytes | None:
    """What follows `folder` in `path`, if that is a kept round or one of its parts."""
    rest = path.removeprefix(folder)
    return rest if folder and rest != path and _KEPT.fullmatch(rest) else None
