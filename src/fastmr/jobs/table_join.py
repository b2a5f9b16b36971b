"""Joins two tables on a column, as SQL does: by looking keys up in a small table, or else by a shuffle."""

import logging
from typing import Any

import fastmr
from fastmr.jobs.joined_rows import KEPT, Joining
from fastmr.jobs.lookup_join import lookup_inputs
from fastmr.jobs.shuffle_join import shuffle_job
from fastmr.jobs.tables import Table, row_format


def join(
    left: Any, right: Any, output: Any, *, on: str, right_on: str | None = None, how: str = "inner", **options: Any
) -> fastmr.Result:
    """Write the rows of `left` joined with those of `right`.

    A table is CSV, JSON Lines or Parquet files, a format object, or a `Result` or `Pairs` whose values are dicts.
    `how` is inner, left, right or outer. `right_on` names the right table's column if it is not also `on`.
    The output has the left table's format unless `output_format` is given.
    """
    if how not in KEPT:
        raise fastmr.UsageError(f"how must be one of {', '.join(KEPT)}, not {how!r}.")
    output_format = options.pop("output_format", None)
    # A lookup has no reducers, and reads the large table twice, which would count each bad record twice.
    must_shuffle = options.get("reducers") is not None or options.get("skip_bad_records")
    with fastmr.Pipeline(output, **options) as pipeline:
        left_rows, left_table = Table.open(left, on, pipeline)
        right_rows, right_table = Table.open(right, right_on or on, pipeline)
        joining, tables = Joining((left_table, right_table), KEPT[how]), (left_rows, right_rows)
        rows = row_format(output_format, left_rows, joining.names)
        if inputs := None if must_shuffle else lookup_inputs(pipeline, joining, (left, right), tables):
            result = pipeline.finish(fastmr.Job(name="join"), inputs, output_format=rows, reducers=0)
        else:
            result = pipeline.finish(*shuffle_job(joining, tables), output_format=rows)
    if not result.counters.get("join.matched_keys"):
        logging.getLogger("fastmr").warning("No key is in both tables. Do they spell %r alike, not as 7 and 7.0?", on)
    return result
