"""Deduplication: keep the first of each cluster of equal or similar documents, in input order and in their format.

One pass over the files gives each document a number and its buckets. Documents that share a bucket are linked, the
connected components of those links are the clusters, and a second pass leaves out all but the first of each. Only
hashes and numbers are shuffled, and neither the driver nor a task holds a cluster or the list of what is removed.
"""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import fastmr
from fastmr.jobs.connected_components import stars
from fastmr.jobs.document_numbers import Catalogue, LaterPass
from fastmr.jobs.documents import Documents
from fastmr.jobs.duplicate_buckets import Sign, bucket_graph, readings
from fastmr.jobs.duplicate_check import Shingles, check_cluster
from fastmr.jobs.duplicate_report import ROWS, Report, report
from fastmr.jobs.file_kinds import kind_of

LARGE_SHARE, LARGE_COUNT = 0.1, 20
"""A cluster with this share of the documents, and at least so many, gets a warning."""
QUICK_GZIP = "jsonl.gz:1"
"""At its usual level, gzip would take several times as long as all the rest."""


@dataclass
class Keep(LaterPass):
    """Writes the survivors, and lists the others. The first task also writes the report."""

    unit: str
    report: fastmr.Broadcast[Report]

    def setup(self) -> None:
        super().setup()
        if self.context.task == 0:
            self.report.value.write()

    def visit(self, number: int, record: Any, survivor: int | None) -> Any:
        if survivor is None or survivor == number:
            return [(None, record)]
        (path, position), (first_path, first) = map(self.catalogue.value.place, (number, survivor))
        row = {"file": path, self.unit: position, "survivor": {"file": first_path, self.unit: first}}
        self.context.side_output("removed", ROWS).write(None, row)
        return None


def dedup(
    input: Any,
    output: Any,
    *,
    field: str = "text",
    exact: bool = False,
    ngram: int = 5,
    bands: int = 14,
    rows: int = 8,
    verify: float | None = None,
    output_format: str | None = None,
    **options: Any,
) -> fastmr.Result:
    """Write the documents of JSON Lines or Parquet files without their duplicates, going by the text in `field`.

    With `exact`, texts match if they are equal. Otherwise they match if `MinHash(ngram, bands, rows)` gives them a
    common bucket. With `verify`, a document is removed only if its similarity to its survivor is at least that.
    The side outputs `removed`, `clusters` and `files` say what was removed. `output_format` can choose only another
    compression, as in "jsonl.zst".
    """
    minhash = fastmr.MinHash(ngram, bands, rows)
    if verify is not None and (exact or not 0 < verify <= 1):
        raise fastmr.UsageError("verify (--verify) takes a similarity above 0 and up to 1, and not with exact.")
    documents = documents_of(input, output_format)
    texts, unit = texts_of(input, documents, field), "row" if documents.kind == "parquet" else "offset"

    with fastmr.Pipeline(output, **options) as pipeline:
        signed = pipeline.step(fastmr.Job(Sign(field, None if exact else minhash), name="sign"), texts, reducers=0)
        skipped = signed.counters.get("skipped.records", 0)
        catalogue = fastmr.Broadcast(Catalogue(readings(pipeline, signed), skipped > 0))
        survivors = stars(pipeline, bucket_graph(pipeline, signed))
        del signed
        if verify is not None:
            shingles = Shingles(field, catalogue, pipeline.lookup(survivors), minhash)
            survivors = pipeline.step(fastmr.Job(shingles, partial(check_cluster, verify), name="verify"), texts)

        found = report(pipeline, survivors, catalogue, unit)
        found.counters |= {"dedup.spared": survivors.counters.get("dedup.spared", 0), "dedup.skipped": skipped}
        keep = Keep(field, catalogue, pipeline.lookup(survivors), unit, fastmr.Broadcast(found))
        job = fastmr.Job(keep, name="dedup")
        result = pipeline.finish(job, documents.input, output_format=documents.output, reducers=0)
    warn_of_large_cluster(found, unit, checked=exact or verify is not None)
    return result


def documents_of(input: Any, output_format: str | None) -> Documents:
    if not isinstance(input, fastmr.Input) and kind_of(input) == "text":
        input = fastmr.JsonLines(input)
    documents = Documents(input, check=False, output_format=output_format)
    if output_format is None and documents.output.suffix == ".jsonl.gz":
        return Documents(input, check=False, output_format=QUICK_GZIP)
    return documents


def texts_of(paths: Any, documents: Documents, field: str) -> Any:
    """The documents' input, with only the text where that can be had."""
    if documents.kind == "jsonl" or not documents.files:
        return documents.input
    if documents.kind != "parquet":
        raise fastmr.UsageError("dedup reads JSON Lines and Parquet. For plain lines or CSV rows, use distinct.")
    stored: Any = documents.input
    if field not in (names := stored.columns()):
        raise fastmr.InputError(f"{next(iter(documents.files))} has no column {field!r}, only {names}. See --field.")
    return stored if isinstance(paths, fastmr.Input) else fastmr.Parquet(paths, columns=[field])


def warn_of_large_cluster(found: Report, unit: str, checked: bool) -> None:
    size, total = found.counters["dedup.largest_cluster"], found.counters["dedup.documents"]
    if size >= max(LARGE_COUNT, LARGE_SHARE * total):
        first = found.clusters[0]
        advice = "" if checked else " If a chain of slight likenesses has joined them, add --verify 0.7 (verify=0.7)."
        message = f"One cluster has {size:,} of the {total:,} documents. Its survivor is in %r, {unit} {first[unit]}."
        logging.getLogger("fastmr").warning(message + advice, first["file"])
