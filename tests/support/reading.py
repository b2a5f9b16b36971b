"""Reads an input, and writes an output, in this process and without a job."""

import pickle
from contextlib import contextmanager

from fastmr.formats import hooks
from fastmr.formats.resolve import as_output


def saved(folder, name, content):
    """Write `content`, bytes or text, to a new file in `folder`."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def pairs_of(input, split_size=1 << 26):
    """Every record, read as a worker would: from a pickled copy, split by split."""
    splits = list(input.splits(split_size))
    copy = pickle.loads(pickle.dumps(input))
    return [pair for split in splits for part in copy._parts(split) for pair in copy.read(part)]


def values_of(input, split_size=1 << 26):
    return [value for _, value in pairs_of(input, split_size)]


def batch_rows_of(input, split_size=1 << 26):
    parts = (part for split in input.splits(split_size) for part in input._parts(split))
    return [row for part in parts for batch in input.batches(part) for row in batch.to_pylist()]


@contextmanager
def skipping():
    """Turn skipping on, and give the list that collects (offset, content, reason)."""
    skipped = []
    token = hooks.bad_record.set(lambda file, *record: skipped.append(record))
    try:
        yield skipped
    finally:
        hooks.bad_record.reset(token)


def write_part(folder, output_format, pairs):
    """Write one part, and return its path."""
    output = as_output(output_format)
    path = folder / f"part-00000{output.suffix}"
    with path.open("wb") as stream:
        writer = output.open(stream)
        for key, value in pairs:
            writer.write(key, value)
        writer.close()
        assert not stream.closed
    return path
