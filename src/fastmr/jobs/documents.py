"""The lines or rows of a corpus, for the jobs that write them back unchanged."""

import os
from typing import Any

import fastmr
from fastmr.jobs.file_kinds import kind_of

FORMATS = {"jsonl": fastmr.JsonLines, "parquet": fastmr.Parquet, "csv": fastmr.Csv, "text": fastmr.Text}


class Documents:
    """`source` is paths, whose names say the format, or a `Text`, `JsonLines`, `Csv` or `Parquet`.

    kind: a key of `FORMATS`.
    input: gives (position in the file, record), where a record is bytes or, from Parquet, a dict. `check` is that of
    `fastmr.verbatim`.
    output: writes each (None, record) in the format and the compression of the input.
    files: path -> stored size, in input order.
    """

    def __init__(self, source: Any, *, check: bool = True, **settings: Any) -> None:
        stored: Any = source if isinstance(source, fastmr.Input) else _by_name(source, settings)
        self.input, self.output = fastmr.verbatim(stored, check=check)
        self.kind = next(kind for kind, format in FORMATS.items() if isinstance(stored, format))
        self.files: dict[str, int] = stored.file_sizes()


def _by_name(paths: Any, settings: dict[str, Any]) -> Any:
    kind = kind_of(paths)
    if kind == "parquet":
        return fastmr.Parquet(paths, partitions=not (isinstance(paths, str | os.PathLike) and os.path.isfile(paths)))
    return FORMATS.get(kind, fastmr.Text)(paths, **settings)
