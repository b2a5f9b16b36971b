"""Puts documents in buckets, and links each to the first of its bucket: n - 1 edges for n documents.

The first pass stores blocks of rows, each a bucket's 16-byte key and a document's number. It links the documents that
share a key within a block itself, and passes on only the first, so a bucket of half the corpus costs the shuffle one
row for each block. Rows stay in input order throughout, so the first row of a key is that of its first document.
"""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

import fastmr
from fastmr.jobs.arrays import Numbers, string_bounds, to_arrow, to_numpy
from fastmr.jobs.connected_components import link
from fastmr.jobs.document_numbers import Pass, encoded, is_blank
from fastmr.jobs.edge_lists import Edge
from fastmr.jobs.row_blocks import as_rows, distinct_rows, first_rows, pieces, range_count

KEYS, EDGES, READING = range(3)
"""The kinds of block that the rounds store."""
COLUMNS = {KEYS: 3, EDGES: 2}
KEY_SIZE = 16
BLOCK_BYTES = 512 << 10

Block = tuple[int, bytes]


@dataclass
class Sign(Pass):
    """Without `minhash`, or if it is shorter than a shingle, a document's one key is the hash of its text."""

    minhash: fastmr.MinHash | None

    def setup(self) -> None:
        super().setup()
        self.keys, self.counts, self.numbers = bytearray(), list[int](), list[int]()

    def __call__(self, position: int, record: Any) -> Iterator[Block] | None:
        if is_blank(record):
            return None
        text = self.text(record)
        keys = (self.minhash and self.minhash.buckets(text)) or xxh3_128_digest(encoded(text))
        self.numbers.append(self.number(position, record))
        self.counts.append(len(keys) // KEY_SIZE)
        self.keys += keys
        return self.blocks() if len(self.keys) >= BLOCK_BYTES else None

    def blocks(self) -> Iterator[Block]:
        firsts, edges = linked(np.column_stack([as_rows(self.keys, 2), np.repeat(self.numbers, self.counts)]))
        self.keys, self.counts, self.numbers = bytearray(), [], []
        yield KEYS, firsts.tobytes()
        yield edge_block(edges)

    def teardown(self) -> Iterator[Block]:
        if self.numbers:
            yield from self.blocks()
        yield READING, pickle.dumps(self.reading())


def linked(rows: Numbers) -> tuple[Numbers, Numbers]:
    """The first row of each key, and for the others the rows (document, the first with its key)."""
    firsts, documents = first_rows(rows), rows[:, 2]
    is_first = firsts == np.arange(len(rows))
    later = np.flatnonzero(~is_first)
    return rows.compress(is_first, axis=0), np.column_stack([documents[later], documents[firsts[later]]])


def edge_block(edges: Numbers) -> Block:
    """Two documents that share several buckets have as many edges. One of them is stored."""
    fastmr.counter("dedup.edge_bytes").add(len(block := distinct_rows(edges).tobytes()))
    return EDGES, block


def stored_rows(kind: int, blocks: pa.RecordBatch) -> Numbers:
    own = np.flatnonzero(to_numpy(blocks["key"]) == kind)
    return as_rows(b"".join(blocks["value"][row].as_buffer() for row in own), COLUMNS[kind])


def stored_pieces(kind: int, ranges: int, blocks: pa.RecordBatch) -> tuple[Numbers, pa.Array]:
    return pieces(stored_rows(kind, blocks), ranges)


def link_range(_: int, keys: Iterable[bytes]) -> Iterator[Block]:
    """It holds each key of the range once, and a bounded number of repeats."""
    held, limit = bytearray(), 4 * BLOCK_BYTES
    for piece in keys:
        if len(held) >= limit:
            firsts, edges = linked(as_rows(held, COLUMNS[KEYS]))
            held, limit = bytearray(firsts), firsts.nbytes + 4 * BLOCK_BYTES
            yield edge_block(edges)
        held += piece
    yield edge_block(linked(as_rows(held, COLUMNS[KEYS]))[1])


def link_edges(ranges: pa.RecordBatch) -> Iterator[Edge]:
    """An edge comes once for each band at most, so no range is much larger than the others."""
    stored = ranges["values"].values
    for start, end in pairwise(string_bounds(stored)[to_numpy(ranges["values"].offsets)]):
        edges = distinct_rows(as_rows(stored.buffers()[2][start:end], COLUMNS[EDGES]))
        yield from link(*map(to_arrow, edges.T))


def bucket_graph(pipeline: fastmr.Pipeline, signed: fastmr.Result) -> fastmr.Result:
    """Input for `stars`, which joins each document that is not alone to the first of each of its buckets."""
    keys = partial(stored_pieces, KEYS, range_count(signed.counters.get("output.bytes", 0)))
    buckets = pipeline.step(fastmr.Job(batch_mapper=keys, reducer=link_range, name="buckets"), signed)
    size = sum(each.counters.get("dedup.edge_bytes", 0) for each in (signed, buckets))
    edges = partial(stored_pieces, EDGES, range_count(size))
    return pipeline.step(fastmr.Job(batch_mapper=edges, batch_reducer=link_edges, name="edges"), [signed, buckets])


def readings(pipeline: fastmr.Pipeline, signed: fastmr.Result) -> Iterator[Any]:
    job = fastmr.Job(lambda kind, block: [(None, block)] if kind == READING else None, name="catalogue")
    return (pickle.loads(block) for _, block in pipeline.read(pipeline.step(job, signed, reducers=0)))
