"""Puts documents in buckets, and links each to the first of its bucket: n - 1 edges for n documents.

The first pass stores blocks of 16-byte keys. It links the documents that share a key within a block itself, and passes
on only the first, so a bucket of half the corpus costs the shuffle one record for each block.
"""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

import fastmr
from fastmr.jobs.arrays import Numbers, to_numpy
from fastmr.jobs.document_numbers import Pass, encoded, is_blank

KEYS, EDGES, READING = range(3)
"""The kinds of block that the first pass stores."""
KEY_SIZE = 16
BLOCK_BYTES = 1 << 20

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
        keys, numbers = np.frombuffer(self.keys, np.uint64).reshape(-1, 2), np.array(self.numbers)
        order = np.argsort(keys[:, 0])
        keys, documents = keys.take(order, axis=0), np.repeat(np.arange(len(numbers)), self.counts)[order]
        self.keys, self.counts, self.numbers = bytearray(), [], []

        starts = np.flatnonzero(np.append(True, (keys[1:, 0] != keys[:-1, 0]) | (keys[1:, 1] != keys[:-1, 1])))
        firsts = np.minimum.reduceat(documents, starts)
        yield KEYS, keys.take(starts, axis=0).tobytes() + numbers[firsts].tobytes()
        firsts = np.repeat(firsts, np.diff(starts, append=len(keys)))
        edges = np.unique((documents << 32 | firsts)[documents != firsts])
        yield EDGES, numbers[[edges >> 32, edges & 0xFFFFFFFF]].tobytes()

    def teardown(self) -> Iterator[Block]:
        if self.numbers:
            yield from self.blocks()
        yield READING, pickle.dumps(self.reading())


def blocks_of(kind: int, blocks: pa.RecordBatch) -> Iterator[pa.Buffer]:
    return (blocks["value"][row].as_buffer() for row in np.flatnonzero(to_numpy(blocks["key"]) == kind))


def stored_keys(blocks: pa.RecordBatch) -> Iterator[tuple[pa.Array, Numbers]]:
    """(key, document)"""
    for block in blocks_of(KEYS, blocks):
        count = block.size // (KEY_SIZE + 8)
        keys = pa.Array.from_buffers(pa.binary(KEY_SIZE), count, [None, block])
        yield keys.cast(pa.binary()), np.frombuffer(block, np.int64, count, KEY_SIZE * count)


def stored_edges(blocks: pa.RecordBatch) -> Iterator[tuple[Numbers, Numbers]]:
    for block in blocks_of(EDGES, blocks):
        later, firsts = np.frombuffer(block, np.int64).reshape(2, -1)
        yield from ((later, firsts), (np.unique(firsts),) * 2)


def link_bucket(key: bytes, documents: Iterator[int]) -> Iterator[tuple[int, int]]:
    first, later = next(documents), None
    for later in documents:
        yield later, first
    if later is not None:
        yield first, first


def link_buckets(buckets: pa.RecordBatch) -> tuple[Numbers, Numbers]:
    documents, bounds = to_numpy(buckets["values"].values), to_numpy(buckets["values"].offsets)
    sizes = np.diff(bounds)
    return documents[np.repeat(sizes > 1, sizes)], np.repeat(documents[bounds[:-1][sizes > 1]], sizes[sizes > 1])


def bucket_edges(pipeline: fastmr.Pipeline, signed: fastmr.Result) -> list[fastmr.Mapped]:
    """(document, the first of one of its buckets), also for those firsts. A document that is alone has none."""
    job = fastmr.Job(batch_mapper=stored_keys, reducer=link_bucket, batch_reducer=link_buckets, name="buckets")
    return [fastmr.Mapped(signed, batch_mapper=stored_edges), fastmr.Mapped(pipeline.step(job, signed), None)]


def readings(pipeline: fastmr.Pipeline, signed: fastmr.Result) -> Iterator[Any]:
    job = fastmr.Job(lambda kind, block: [(None, block)] if kind == READING else None, name="catalogue")
    return (pickle.loads(block) for _, block in pipeline.read(pipeline.step(job, signed, reducers=0)))
