"""Checks each document of a cluster against its survivor, by the share of shingles that both have.

A chain of matches can join documents that have nothing in common. One that is too unlike the cluster's first stays, and
may be the survivor of later ones. A reducer remembers a bounded number of those, so it never holds a large cluster.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from xxhash import xxh3_128_digest

import fastmr
from fastmr.jobs.document_numbers import LaterPass

MOST_COMPARED, MOST_BYTES = 100, 16 << 20
"""Of the latest survivors in a cluster, whose shingles are held."""
MOST_HASHES = 100_000
"""Of its survivors, that are known by a hash of their shingles."""


@dataclass
class Shingles(LaterPass):
    minhash: fastmr.MinHash

    def visit(self, number: int, record: Any, survivor: int | None) -> Any:
        return None if survivor is None else [(survivor, (number, self.minhash.shingles(self.text(record))))]


def check_cluster(least: float, cluster: int, documents: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, int]]:
    """(document, its survivor)"""
    first, latest, by_hash = next(documents), list[tuple[int, bytes]](), OrderedDict[bytes, int]()
    for number, shingles in documents:
        survivors = chain([first], reversed(latest))
        alike = (other for other, theirs in survivors if fastmr.MinHash.similarity(shingles, theirs) >= least)
        survivor = by_hash.get(digest := xxh3_128_digest(shingles))
        if survivor is not None or (survivor := next(alike, None)) is not None:
            yield number, survivor
            continue
        fastmr.counter("dedup.spared").add()
        by_hash[digest] = number
        latest.append((number, shingles))
        if len(by_hash) > MOST_HASHES:
            by_hash.popitem(last=False)
        while len(latest) > MOST_COMPARED or sum(len(held) for _, held in latest[1:]) > MOST_BYTES:
            del latest[0]
