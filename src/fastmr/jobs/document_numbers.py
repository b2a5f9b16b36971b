"""Numbers the documents of a corpus in input order, in the same way on each pass over its files.

A number is its map task's, shifted by `TASK_BITS`, plus the distance from that task's first document in bytes or rows.
So no task needs to know of the others. The first pass notes where each file's numbers start, and a checksum of what it
read. A later pass fails unless it reads the same, so a number never stands for two documents.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64

import fastmr

TASK_BITS = 42
ONE_ON_A_LINE = "If the file is one JSON array, put each document on a line of its own, as `jq -c '.[]'` does"


@dataclass
class Span:
    """Documents of one file that one task has read. The first has this number and this position."""

    number: int
    path: str
    position: int
    documents: int = 0


class Reading(NamedTuple):
    """What one of `tasks` map tasks has read."""

    tasks: int
    spans: list[Span]
    checksum: int


class Catalogue:
    """What all tasks of the first pass have read. With `has_bad_records`, they left some out."""

    def __init__(self, readings: Iterable[Reading], has_bad_records: bool) -> None:
        self.readings, self.has_bad_records = list(readings), has_bad_records
        self.spans = [span for reading in self.readings for span in reading.spans]
        self.starts = [span.number for span in self.spans]

    def place(self, number: int) -> tuple[str, int]:
        """The document's file, and its position there."""
        span = self.spans[bisect_right(self.starts, number) - 1]
        return span.path, span.position + number - span.number


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


@dataclass
class Pass:
    """The base of a mapper over JSON lines as bytes, or Parquet rows as dicts, whose text is in `field`."""

    field: str

    def setup(self) -> None:
        self.context, self.checksum, self.spans = fastmr.context(), xxh3_64(), list[Span]()
        self.span, self.latest = Span(0, "", 0), (self.context.task << TASK_BITS) - 1
        document = msgspec.defstruct("Document", [("text", str)], rename={"text": self.field}, gc=False)
        self.decode: Any = msgspec.json.Decoder(document).decode

    def text(self, record: Any) -> str:
        if type(record) is bytes:
            try:
                return self.decode(record).text  # type: ignore[no-any-return]
            except (ValueError, RecursionError):
                record = parsed(record)
        if self.field not in record:
            names = ", ".join(map(repr, record))[:200]
            raise bad_record(f"The document has no field {self.field!r}, only {names or 'none'}. Name one with --field")
        if not isinstance(text := record[self.field], str):
            raise bad_record(f"The field {self.field!r} is not a string, but {repr(text)[:100]}")
        return text

    def number(self, position: int, record: Any) -> int:
        span = self.span
        number = span.number + position - span.position
        if number <= self.latest or self.context.path != span.path:  # Two members of an archive may have one name.
            number = self.latest + 1
            span = self.span = Span(number, self.context.path or "", position)
            self.spans.append(span)
        span.documents += 1
        self.latest = number
        self.checksum.update(record if type(record) is bytes else encoded(record[self.field]) + b"\xff")
        return number

    def reading(self) -> Reading:
        return Reading(self.context.tasks, self.spans, self.checksum.intdigest())


@dataclass
class LaterPass(Pass):
    """`survivors` is a `Pipeline.lookup` of (document, its survivor). A subclass maps each document in `visit`."""

    catalogue: fastmr.Broadcast[Catalogue]
    survivors: Any

    def setup(self) -> None:
        super().setup()
        task = self.context.task
        self.pairs: Iterator[tuple[int, int]] = takewhile(
            lambda pair: pair[0] >> TASK_BITS == task, self.survivors.starting_at(task << TASK_BITS)
        )
        self.upcoming = next(self.pairs, None)

    def __call__(self, position: int, record: Any) -> Any:
        if is_blank(record) or not self.was_read(record):
            return None
        number, survivor = self.number(position, record), None
        if self.upcoming and self.upcoming[0] == number:
            survivor, self.upcoming = self.upcoming[1], next(self.pairs, None)
        return self.visit(number, record, survivor)

    def visit(self, number: int, record: Any, survivor: int | None) -> Any:
        """`survivor` is None for a document that is in no cluster."""
        raise NotImplementedError

    def was_read(self, record: Any) -> bool:
        """The first pass has reported the bad records, and this one leaves them out in silence."""
        try:
            if self.catalogue.value.has_bad_records:
                self.text(record)
        except fastmr.InputError:
            return False
        return True

    def teardown(self) -> None:
        task, readings = self.context.task, self.catalogue.value.readings
        if not self.context.failed and readings[task : task + 1] != [self.reading()]:
            raise fastmr.InputError("The input has changed since dedup first read it. Run it again when it is at rest.")


def is_blank(record: Any) -> bool:
    return type(record) is bytes and (not record or record.isspace())


def parsed(line: bytes) -> dict[str, Any]:
    """Beyond strict JSON, this takes a byte-order mark, and the NaN and lone surrogates that `json` writes."""
    try:
        document = json.loads(line.decode("utf-8-sig"))
    except UnicodeError:
        raise bad_record("The line is not UTF-8. Name the file's encoding with --encoding") from None
    except json.JSONDecodeError as error:
        cure = f". {ONE_ON_A_LINE}" if error.doc.strip() in ("[", "{") else ""
        if error.doc[: error.pos].endswith("\r"):
            cure = ". Lines must end in LF or CRLF, not in CR alone"
        reason = f"{error.msg}: character {error.pos + 1} of {error.doc[:60]!r}"
        raise bad_record(f"The line is not one JSON value ({reason}){cure}") from None
    except (ValueError, RecursionError) as error:
        raise bad_record(f"The line is not one JSON value ({error})") from None
    if not isinstance(document, dict):
        raise bad_record(f"A document must be a JSON object, not {repr(document)[:100]}. {ONE_ON_A_LINE}")
    return document


def bad_record(reason: str) -> fastmr.InputError:
    return fastmr.InputError(f"{reason}. To leave out such records, set skip_bad_records (--skip-bad-records N).")
