"""What deduplication removes: the largest clusters, and the loss for each file."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from heapq import nsmallest
from typing import Any

import numpy as np
import pyarrow as pa

import fastmr
from fastmr.jobs.arrays import Numbers, to_numpy
from fastmr.jobs.document_numbers import Catalogue

LARGEST_CLUSTERS = 100
ROWS = fastmr.JsonLinesOutput(values_only=True)


@dataclass
class Report:
    """The rows of two side outputs, and the last round's counters."""

    clusters: list[dict[str, Any]]
    files: list[dict[str, Any]]
    counters: dict[str, int]

    def write(self) -> None:
        for name, rows in ("clusters", self.clusters), ("files", self.files):
            side = fastmr.context().side_output(name, ROWS)
            for row in rows:
                side.write(None, row)
        for name, count in self.counters.items():
            fastmr.counter(name).add(count)


def removals(pairs: pa.RecordBatch) -> tuple[Numbers, Numbers]:
    documents, survivors = to_numpy(pairs["key"]), to_numpy(pairs["value"])
    return documents[documents != survivors], survivors[documents != survivors]


def count_removals(catalogue: fastmr.Broadcast[Catalogue], pairs: pa.RecordBatch) -> Any:
    """Counts them under their survivors' numbers, and under ~n for the catalogue's span n."""
    documents, survivors = removals(pairs)
    spans = np.searchsorted(catalogue.value.starts, documents, side="right") - 1
    return np.unique(np.concatenate([survivors, ~spans]), return_counts=True)


def spans_and_largest(counts: pa.RecordBatch) -> tuple[Numbers, Numbers]:
    keys, removed = to_numpy(counts["key"]), to_numpy(counts["value"])
    fastmr.counter("dedup.clusters").add(int(np.sum(keys >= 0)))
    chosen = np.lexsort((keys, -removed, keys >= 0))[: np.sum(keys < 0) + LARGEST_CLUSTERS]
    return keys[chosen], removed[chosen]


def report(pipeline: fastmr.Pipeline, survivors: Any, shared: fastmr.Broadcast[Catalogue], unit: str) -> Report:
    """`survivors` has (document, its survivor), and `unit` names a position in a file."""
    job = fastmr.Job(batch_mapper=partial(count_removals, shared), reducer=sum, name="losses")
    counts = pipeline.step(job, survivors)
    counts = pipeline.step(fastmr.Job(batch_mapper=spans_and_largest, name="largest"), counts, reducers=0)

    catalogue, documents, lost = shared.value, Counter[str](), Counter[str]()
    for span in catalogue.spans:
        documents[span.path] += span.documents
    for key, removed in pipeline.read(counts):
        if key < 0:
            lost[catalogue.spans[~key].path] += removed
    largest = nsmallest(LARGEST_CLUSTERS, ((-removed, key) for key, removed in pipeline.read(counts) if key >= 0))
    places = ((1 - negated, *catalogue.place(survivor)) for negated, survivor in largest)
    clusters = [{"documents": size, "file": path, unit: position} for size, path, position in places]
    counters = {
        "dedup.documents": documents.total(),
        "dedup.removed": lost.total(),
        "dedup.clusters": counts.counters.get("dedup.clusters", 0),
        "dedup.largest_cluster": clusters[0]["documents"] if clusters else 0,
    }
    files = [{"file": path, "documents": count, "removed": lost[path]} for path, count in documents.items()]
    return Report(clusters, files, counters)
