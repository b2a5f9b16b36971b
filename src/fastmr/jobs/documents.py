"""The lines or rows of a corpus, for the jobs that write them back unchanged."""

from typing import Any

import fastmr
from fastmr.jobs.file_kinds import kind_of, table

FORMATS = {"jsonl": "JsonLines", "parquet": "Parquet", "csv": "Csv", "text": "Text"}


class Documents:
    """`source` is paths, whose names say the format, or a `Text`, `JsonLines`, `Csv` or `Parquet`.

    `settings` are those of `fastmr.verbatim`.

    kind: a key of `FORMATS`.
    input: gives (position in the file, record), where a record is bytes or, from Parquet, a dict.
    output: writes each (None, record) in the format of the input.
    files: path -> stored size, in input order.
    """

    def __init__(self, source: Any, **settings: Any) -> None:
        stored: Any = source if isinstance(source, fastmr.Input) else by_name(source)
        self.input, self.output = fastmr.verbatim(stored, **settings)
        self.kind = next(kind for kind, name in FORMATS.items() if isinstance(stored, getattr(fastmr, name)))
        self.files: dict[str, int] = stored.file_sizes()


def by_name(paths: Any, kind: str | None = None, **settings: Any) -> fastmr.Input:
    """The format that `kind` or else the files' names say, and otherwise lines. `settings` are those of `Csv`."""
    kind = kind or kind_of(paths)
    if kind in ("warc", "html"):
        raise fastmr.UsageError(f"{kind.upper()} files are not made of lines or rows. Write their pages as JSON Lines.")
    for name in settings:
        if kind == "parquet" or (kind != "csv" and name != "encoding"):
            raise fastmr.UsageError(f"{name} does not apply, since the files are {FORMATS[kind]}.")
    if kind == "parquet":
        return table(paths, kind)
    format: type[Any] = getattr(fastmr, FORMATS[kind])
    input: fastmr.Input = format(paths, **settings)
    return input
