"""Run by cluster.py on the head node: connects to Ray, then times one sort and prints its seconds.

The arguments are a `fastmr` command, or `ray-data INPUT OUTPUT`. Ray Data gets the records as Arrow columns, with no
Python per record, and its parts are synced as fastmr's are.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import ray
import ray.data

from fastmr.cli.main import main

RECORD, KEY = 100, 10
BLOCK = 64_000_000


def column(rows):
    count, width = rows.shape
    offsets = np.arange(0, (count + 1) * width, width, dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(rows))]
    return pa.Array.from_buffers(pa.binary(), count, buffers)


def read(pieces):
    for piece in pieces.to_pylist():
        rows = np.fromfile(piece["path"], np.uint8, BLOCK, offset=piece["start"]).reshape(-1, RECORD)
        yield pa.table({"key": column(rows[:, :KEY]), "record": column(rows)})


def write(block, output):
    if len(block):
        records = block["record"].combine_chunks()
        start = np.frombuffer(records.buffers()[1], np.int32)[records.offset]
        with open(f"{output}/part-{block['key'][0].as_py().hex()}", "wb") as file:
            file.write(records.buffers()[2].slice(start, len(records) * RECORD))
            file.flush()
            os.fsync(file.fileno())
    return pa.table({"records": [len(block)]})


def sort_with_ray_data(input, output):
    os.mkdir(output)
    ray.data.DataContext.get_current().enable_progress_bars = False
    files = sorted(Path(input).iterdir())
    pieces = [{"path": str(file), "start": start} for file in files for start in range(0, file.stat().st_size, BLOCK)]
    blocks = {"batch_size": None, "batch_format": "pyarrow"}
    records = ray.data.from_items(pieces, override_num_blocks=len(pieces)).map_batches(read, **blocks)
    records.sort("key").map_batches(write, fn_args=[output], **blocks).materialize()


if __name__ == "__main__":
    ray.init("auto", logging_level="ERROR", log_to_driver=False)
    start = time.perf_counter()
    status = sort_with_ray_data(*sys.argv[2:]) if sys.argv[1] == "ray-data" else main(sys.argv[1:])
    print(time.perf_counter() - start)
    sys.exit(status)
