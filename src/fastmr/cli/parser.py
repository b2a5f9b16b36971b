"""The argument parser that every subcommand gets, and the flags that all jobs share.

A run flag that is not given stays out of `options()`, so that defaults and checks live in `fastmr.options` alone.
"""

import gc
import os
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, HelpFormatter, Namespace
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from fastmr.errors import UsageError


def _status_address(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _indexes(text: str) -> list[int]:
    try:
        return [int(index) for index in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"expected numbers such as 3,7, not {text!r}") from None


def _names(text: str) -> list[str]:
    return text.split(",")


def _value(flag: str, metavar: str, help: str, **extra: Any) -> tuple[str, dict[str, Any]]:
    return flag, {"metavar": metavar, "help": help, **extra}


def _switch(flag: str, value: bool | str, help: str) -> tuple[str, dict[str, Any]]:
    return flag, {"action": "store_const", "const": value, "help": help}


# group -> option of `Job.run` -> (flag, argparse settings)
RUN_FLAGS = {
    "where it runs": {
        "workers": _value("--workers", "N", "task slots on this machine (default: its usable cores)", type=int),
        "hosts": _value("--hosts", "FILE", "run over ssh on the hosts in this file"),
        "ray": _value("--ray", "ADDRESS", "run on a Ray cluster, such as `auto`"),
        "listen": _value("--listen", "HOST:PORT", "accept `fastmr worker --join`; both sides need FASTMR_SECRET"),
        "encrypt": _switch("--no-encrypt", False, "send between hosts in plain text; joining workers need it too"),
        "require_hosts": _switch("--require-hosts", True, "fail if a host of the hosts file is down"),
        "files": _value("--file", "PATH", "send a side file to every host (repeatable)", action="append"),
        "env": _value("--env", "NAME[=VALUE]", "give tasks this environment variable (repeatable)", action="append"),
    },
    "resources": {
        "memory": _value("--memory", "SIZE", "all engine buffers on one host, such as 256MB"),
        "scratch": _value("--scratch", "DIR", "folder for spills and map output (repeatable)", action="append"),
        "reducers": _value("--reducers", "N", "reduce tasks, and so parts; 0 skips the reduce phase", type=int),
        "split_size": _value("--split-size", "SIZE", "input bytes per map task"),
        "shuffle_compression": _value("--shuffle-compression", "CODEC", "lz4 or zstd, between hosts"),
    },
    "output": {
        "output_format": _value(
            "--output-format",
            "FORMAT",
            "text, jsonl, csv, parquet or pairs; a suffix compresses, as in jsonl.gz or, with a level, jsonl.gz:9",
        ),
        "partition_by": _value(
            "--partition-by",
            "COLUMN,...",
            "write a folder for each value, as in day=2024-03-01",
            type=_names,
            action="extend",
        ),
        "part_size": _value("--part-size", "SIZE", "begin a new file at about this size"),
        "overwrite": _switch("--overwrite", True, "replace earlier output, once the new output is complete"),
        "fsync": _switch("--no-fsync", False, "do not wait for the output to reach the disk"),
    },
    "faults": {
        "resume": _switch("--resume", True, "continue an interrupted run into the same output"),
        "skip_bad_records": _value("--skip-bad-records", "N", "skip up to N records that fail", type=int),
        "task_timeout": _value("--task-timeout", "SECONDS", "replace a task that stands still this long", type=float),
        "backup_tasks": _switch("--no-backup-tasks", False, "do not duplicate slow tasks"),
    },
    "watching and debugging": {
        "progress": _switch("--quiet", False, "show no progress and no summary"),
        "status": _value("--status", "[HOST:]PORT", "serve the live status page", type=_status_address),
        "profile": _value("--profile", "FILE", "write a pstats profile of the job's functions"),
        "inline": _switch("--inline", True, "run the tasks one by one in this process, so that pdb works"),
        "map_tasks": _value("--map-tasks", "I,J", "run only these map tasks, inline", type=_indexes),
    },
}

_FURTHER_FLAGS = {
    "overwrite": [_switch("--overwrite-partitions", "partitions", "replace only the partitions that this run writes")]
}


class Parser(ArgumentParser):
    """Parses one subcommand's arguments. A mistake raises `UsageError`."""

    def __init__(self, command: str, summary: str, argv: Sequence[str]) -> None:
        super().__init__(prog=f"fastmr {command}", description=summary, allow_abbrev=False)
        self.command = command
        self.argv = list(argv)
        self._run_options: list[str] = []

    def add_inputs(self, metavar: str = "INPUT") -> None:
        """Add `inputs`: one or more paths. Pass them through `spooled` to honour `-`."""
        self.add_argument("inputs", nargs="+", metavar=metavar, help="file, folder, glob or URL; - is standard input")

    def add_output(self, *, required: bool = True) -> None:
        """Add `output`."""
        self.add_argument("-o", "--output", metavar="OUT", required=required, help="the output folder")

    def add_run_flags(self, *, without: Collection[str] = (), only: Collection[str] | None = None) -> None:
        """Add a flag for each option of `Job.run`. `without` and `only` take option names, such as "output_format"."""
        without = [*without, "partition_by"] if "output_format" in without else without
        for title, flags in RUN_FLAGS.items():
            group = self.add_argument_group(title)
            for option, (flag, settings) in flags.items():
                if option not in without and (only is None or option in only):
                    group.add_argument(flag, dest=option, default=SUPPRESS, **settings)
                    self._run_options.append(option)
                    for flag, settings in _FURTHER_FLAGS.get(option, []) if "partition_by" in self._run_options else ():
                        group.add_argument(flag, dest=option, default=SUPPRESS, **settings)

    def parse(self) -> Namespace:
        """Parse the arguments. Flags may stand anywhere before a `--`."""
        if self.usage is None and self._run_options:
            self.usage = self._short_usage()
        # parse_intermixed_args loses the `--` between its two passes.
        return self.parse_args(self.argv) if "--" in self.argv else self.parse_intermixed_args(self.argv)

    def options(self, args: Namespace) -> dict[str, Any]:
        """The run flags that were given, as keyword arguments for `Job.run`, whose engine is then ready."""
        _import_engine()
        given = {option: getattr(args, option) for option in self._run_options if hasattr(args, option)}
        return {**given, "_command": ["fastmr", *self.command.split(), *self.argv]}

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def _short_usage(self) -> str:
        own = [action for action in self._actions if action.dest not in (*self._run_options, "help")]
        formatter = HelpFormatter(self.prog, width=1000)
        formatter.add_usage(None, own, self._mutually_exclusive_groups, prefix="")
        return f"{formatter.format_help().strip()} [options]"


def _import_engine() -> None:
    """Modules are not garbage, and looking through them again and again would take a tenth of the time."""
    if gc.isenabled():
        gc.disable()
        try:
            import_module("fastmr.engine")
        finally:
            gc.freeze()
            gc.unfreeze()  # All objects now count as old.
            gc.enable()


@contextmanager
def scratch_folder(options: dict[str, Any]) -> Iterator[str]:
    """A temporary folder, under the first `--scratch` if there is one."""
    from tempfile import TemporaryDirectory

    parent = options.get("scratch", [None])[0]
    if parent is not None:
        os.makedirs(parent, exist_ok=True)
    with TemporaryDirectory(prefix="fastmr-", dir=parent) as folder:
        yield folder


@contextmanager
def spooled(paths: Sequence[str], options: dict[str, Any]) -> Iterator[list[str]]:
    """`paths`, with `-`, pipes and the like replaced by temporary copies, which tasks can split and read again."""
    from fastmr.formats.listing import is_stream

    streams = [path for path in dict.fromkeys(paths) if path == "-" or is_stream(path)]
    if not streams:
        yield list(paths)
        return
    from fastmr.formats.stdin import spool

    with scratch_folder(options) as folder:
        copies = {path: spool(path, os.path.join(folder, f"{number:04}")) for number, path in enumerate(streams)}
        yield [copies.get(path, path) for path in paths]
