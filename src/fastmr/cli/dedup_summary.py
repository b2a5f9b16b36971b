"""What `fastmr dedup` prints at its end, from its counters and side outputs."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import islice
from typing import Any

import fastmr
from fastmr.status.wording import count, one_line

SHOWN = 5


def summary(counters: dict[str, int], output: str) -> Iterator[str]:
    total, removed, spared = (counters.get(f"dedup.{name}", 0) for name in ("documents", "removed", "spared"))
    yield f"Removed {removed:,} of {count(total, 'document')} ({removed / max(total, 1):.1%})."
    if spared:
        yield f"Kept {spared:,} that --verify found too unlike the others of their cluster."
    if not removed:
        return
    yield f"{count(counters['dedup.clusters'], 'cluster')}. The largest, with their survivors:"
    for cluster in islice(_side_rows(output, "clusters"), SHOWN):
        unit = "row" if "row" in cluster else "offset"
        yield f"{cluster['documents']:>12,}  {one_line(cluster['file'])}, {unit} {cluster[unit]}"
    yield "The files that lost most:"
    for file in nlargest(SHOWN, _side_rows(output, "files"), key=_loss):
        if file["removed"]:
            yield f"{_loss(file):>12.1%}  {one_line(file['file'])}, {file['removed']:,} of {file['documents']:,}"
    yield f"The whole lists are in {one_line(output.rstrip('/'))}/_side."


def _loss(file: dict[str, Any]) -> float:
    return float(file["removed"] / file["documents"])


def _side_rows(output: str, name: str) -> Iterator[dict[str, Any]]:
    rows = fastmr.JsonLines(f"{output.rstrip('/')}/_side/{name}-map-00000.jsonl")
    return (row for split in rows.splits(1 << 62) for _, row in rows.read(split))
