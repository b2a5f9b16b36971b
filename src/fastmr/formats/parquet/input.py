"""Parquet input. A split is a run of row groups, and its `start` is the number of its first row."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from fastmr.errors import InputError
from fastmr.formats.base import Pair, Split
from fastmr.formats.columns import all_found, missing_column, name_list, repeated, respelled
from fastmr.formats.files import FileInfo, FileInput, Paths, open_file
from fastmr.formats.partitions import partition_values
from fastmr.formats.stores import explained

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from fastmr.formats.arrow import Placed


class Parquet(FileInput):
    """Rows as (number in the file, dict). Only `columns` are read; by default all that the file holds.

    `columns` may also name a partition folder, such as `year` in `year=2024/`, whose value is given as text, and a
    column that only some files have, which is None in the others. `partitions` adds a column for each such folder
    directly above a file.
    """

    _position = "row"
    _partitions = False
    _may_lack = True

    def __init__(
        self, paths: Paths, columns: Sequence[str] | None = None, *, partitions: bool = False, filesystem: Any = None
    ) -> None:
        super().__init__(paths, filesystem)
        self._columns = None if columns is None else name_list("columns", columns)
        if partitions:
            self._partitions = True

    def columns(self) -> list[str]:
        """The names in each record's dict, going by the first file."""
        if self._columns or not self._list():
            return list(self._columns or [])
        return self._names_in(self._list()[0].path)

    def _names_in(self, path: str) -> list[str]:
        return list(
            dict.fromkeys([*self._schema(path).names, *partition_values(path, self._columns, self._partitions)])
        )

    def read(self, split: Split) -> Iterable[Pair]:
        from fastmr.formats.arrow import placed_dicts

        return placed_dicts(self._placed(split), split.path)

    def batches(self, split: Split) -> Iterator["pa.RecordBatch"]:
        """The file's columns."""
        from fastmr.formats.arrow import PlacedBatches

        return PlacedBatches(self._placed(split))

    def _placed(self, split: Split) -> Iterator["Placed"]:
        from fastmr.formats.arrow import completed
        from fastmr.formats.parquet.groups import group_batches

        constants = partition_values(split.path, self._columns, self._partitions)
        with self._table(split.path) as table:
            own_names = table.schema_arrow.names
            names = respelled(own_names, [name for name in self._columns or () if name not in constants])
            wanted = self._columns or list(dict.fromkeys([*names, *constants]))
            if twice := repeated(name for name in names if name in wanted):
                raise InputError(f"{split.path} has two columns named {twice[0]!r}. Pass columns= without that name.")
            for name in wanted:
                if not (self._may_lack or name in names or name in constants):
                    folders = partition_values(split.path, None, nearest=True)
                    raise InputError(missing_column(split.path, name, [*own_names, *folders]))
            stored = {name: own_names[names.index(name)] for name in wanted if name in names}
            row = split.start
            groups = split.detail or range(table.num_row_groups)
            self._split_in_hand = sum(table.metadata.row_group(group).num_rows for group in groups)
            for batch in group_batches(table, groups, list(stored.values()), partial(self._table, split.path)):
                count = batch.num_rows
                if batch.schema.names != wanted:
                    batch = completed({name: batch[own] for name, own in stored.items()}, wanted, count, constants)
                yield range(row, row + count), batch
                row += count

    def _divides(self, split: Split, share: float) -> bool:
        return len(split.detail or ()) > 1

    def _share_before(self, split: Split, key: Any, count: int) -> float:
        return count / self._split_in_hand if self._split_in_hand else 0.0

    def splits(self, split_size: int) -> Iterator[Split]:
        from concurrent.futures import ThreadPoolExecutor

        if self._columns and not all_found(self._columns, [file.path for file in self._list()], self._names_in):
            self._may_lack = False
        with ThreadPoolExecutor(8) as pool:  # In a store, each footer is a request.
            plans = pool.map(lambda file: self._split_file(file, split_size), self._to_read())
            for file, splits in zip(self._to_read(), plans, strict=True):
                yield from self._versioned(file, splits)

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
    def _table(self, path: str, **options: Any) -> Iterator["pq.ParquetFile"]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        store = self._store(path)
        with store.open_file(path) if store else open_file(path) as stream:
            source = _Watched(stream)
            try:
                yield pq.ParquetFile(
                    source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **options
                )
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError, UnicodeError) as error:
                if source.failure:
                    raise source.failure from None
                if getattr(error, "errno", None):
                    raise
                raise InputError(
                    f"{path} cannot be read as Parquet: {str(error).strip().rstrip('.')}. Replace it, or leave it out."
                ) from None


class _Watched:
    """Keeps a stream's own error, which may pass on a retry. pyarrow raises OSError for a damaged file too."""

    closed = False

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.failure: Exception | None = None
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> Any:
        try:
            return self._stream.read(size)
        except Exception as error:
            self.failure = error
            raise
