"""Parquet input. A split is a run of row groups, and its `start` is the number of its first row."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from fastmr.errors import InputError
from fastmr.formats.base import Pair, Split
from fastmr.formats.columns import missing_column, name_list, repeated
from fastmr.formats.files import FileInfo, FileInput, Paths, open_file
from fastmr.formats.stores import explained

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from fastmr.formats.arrow import Placed


class Parquet(FileInput):
    """Rows as (number in the file, dict). Only `columns` are read; by default all that the file holds.

    `columns` may also name a partition folder, such as `year` in `year=2024/`, whose value is given as text.
    """

    _position = "row"

    def __init__(self, paths: Paths, columns: Sequence[str] | None = None, *, filesystem: Any = None) -> None:
        super().__init__(paths, filesystem)
        self._columns = None if columns is None else name_list("columns", columns)

    def columns(self) -> list[str]:
        """The names in each record's dict, going by the first file."""
        if self._columns or not self._list():
            return list(self._columns or [])
        return list(self._schema(self._list()[0].path).names)

    def read(self, split: Split) -> Iterable[Pair]:
        from fastmr.formats.arrow import placed_dicts

        return placed_dicts(self._placed(split))

    def batches(self, split: Split) -> Iterator["pa.RecordBatch"]:
        """The file's columns."""
        from fastmr.formats.arrow import PlacedBatches

        return PlacedBatches(self._placed(split))

    def _placed(self, split: Split) -> Iterator["Placed"]:
        import pyarrow as pa

        from fastmr.formats.arrow import BATCH_BYTES, BATCH_ROWS

        with self._table(split.path) as table:
            names = table.schema_arrow.names
            wanted = self._columns or names
            if twice := repeated(name for name in names if name in wanted):
                raise InputError(f"{split.path} has two columns named {twice[0]!r}. Pass columns= without that name.")
            partitions = _partitions(split.path, [name for name in wanted if name not in names], names)
            stored = [name for name in wanted if name in names]
            row = split.start
            for index in split.detail or range(table.num_row_groups):
                group = table.metadata.row_group(index)
                rows = min(BATCH_ROWS, BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1) + 1)
                for batch in table.iter_batches(rows, [index], stored, use_threads=False):
                    for name, value in partitions.items():
                        batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), batch.num_rows))
                    yield range(row, row + batch.num_rows), batch.select(wanted) if partitions else batch
                    row += batch.num_rows

    def splits(self, split_size: int) -> Iterator[Split]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as pool:  # In a store, each footer is a request.
            for splits in pool.map(lambda file: self._split_file(file, split_size), self._list()):
                yield from splits

    def _split_file(self, file: FileInfo, split_size: int) -> list[Split]:
        size = max(file.size, 1)
        if size <= split_size or not self._reachable(file.path):
            return [Split(file.path, 0, size)]
        with explained(f"{file.path} cannot be read"), self._table(file.path) as table:
            metadata = table.metadata
        splits: list[Split] = []
        row = first_row = first_group = 0
        for index in range(metadata.num_row_groups):
            row += metadata.row_group(index).num_rows
            share = size * (row - first_row) // max(metadata.num_rows, 1)
            if share >= split_size or index + 1 == metadata.num_row_groups:
                splits.append(Split(file.path, first_row, max(share, 1), range(first_group, index + 1)))
                first_row, first_group = row, index + 1
        return splits

    def _schema(self, path: str) -> "pa.Schema":
        with self._table(path) as table:
            return table.schema_arrow

    @contextmanager
    def _table(self, path: str) -> Iterator["pq.ParquetFile"]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        store = self._store(path)
        with store.open_file(path) if store else open_file(path) as source:
            try:
                yield pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
                # In a store, an OSError may be the network's, and a retry may pass.
                if isinstance(error, OSError) and (error.errno or store):
                    raise
                raise InputError(
                    f"{path} cannot be read as Parquet: {str(error).strip().rstrip('.')}. Replace it, or leave it out."
                ) from None


def _partitions(path: str, wanted: list[str], stored: list[str]) -> dict[str, str | None]:
    folders = dict(folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    for name in wanted:
        if name not in folders:
            raise InputError(missing_column(path, name, [*stored, *folders]))
    return {name: None if folders[name] == "__HIVE_DEFAULT_PARTITION__" else unquote(folders[name]) for name in wanted}
