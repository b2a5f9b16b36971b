"""What an input and an output must offer. Format objects are pickled and sent to every worker."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

from fastmr.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

    from fastmr.formats.columns import Partitioned

Pair = tuple[Any, Any]


class Split(NamedTuple):
    """A part of an input that can be read on its own."""

    path: str = ""
    """The file, or any label to show in messages."""
    start: int = 0
    size: int = 0
    """Roughly the bytes it holds. Small splits share a task; one with no size or no path gets its own."""
    detail: Any = None
    """Anything picklable that `read` needs."""


class Rows(NamedTuple):
    """How to find where a record starts, for a format in which not every line starts one."""

    kind: str
    """Equal if the answers are."""
    find: Callable[[IO[bytes], int, int], int]
    """(content, an earlier answer, an offset) -> the least offset from there whose next line starts a record."""


class Input:
    """A source of records. A subclass defines `splits` and `read`."""

    def splits(self, split_size: int) -> Iterable[Split]:
        """Divide the input, in input order, into splits of about `split_size` bytes."""
        raise NotImplementedError

    def read(self, split: Split) -> Iterable[Pair]:
        """Give one split's records as (key, value), the same ones on every call."""
        raise NotImplementedError

    def batches(self, split: Split) -> Iterable["pa.RecordBatch"]:
        """Give the same records to a `batch_mapper`. By default they are the columns `key` and `value`."""
        from fastmr.formats.arrow import pair_batches

        return pair_batches(self.read(split), "key", "value", split.path)

    def _parts(self, split: Split) -> Iterator[Split]:
        """What a task passes to `read` or `batches` in place of a split. Each is read before the next is asked for."""
        yield split

    def _divides(self, split: Split, share: float) -> bool:
        """Whether a lower split size would divide a split that is this share of the input."""
        return split.size > 0

    # A task asks these two from another thread, while it reads the split.

    def _extent(self, split: Split) -> float:
        """The bytes that the split holds, as far as is known by now."""
        return split.size

    def _share_before(self, split: Split, key: Any, count: int) -> float:
        """How much of the split lies before the record with this key, which follows `count` others."""
        return (key - split.start) / max(self._extent(split), 1) if type(key) is int else 0.0


class Writer(Protocol):
    """Writes one part. `close` finishes the part's content and leaves the stream open."""

    def write(self, key: Any, value: Any, /) -> object: ...

    def close(self) -> object: ...


class Output:
    """A way to store pairs. A subclass defines `open`, and `suffix` if its parts have one."""

    suffix: str = ""

    def open(self, stream: IO[bytes]) -> Writer:
        """Start a part on `stream`. The engine names, syncs and commits the file."""
        raise NotImplementedError

    def _open_series(self, next_stream: Callable[[], IO[bytes]], size: int) -> Writer | None:
        """Start a part that goes on in a new stream at about `size` bytes. None leaves it to the engine to measure."""
        return None

    def _partitioned(self, names: Sequence[str]) -> "Partitioned":
        raise UsageError("partition_by (--partition-by) needs a format with columns: parquet, csv or jsonl.")

    def _reconcile(self, destination: Any, parts: Sequence[str]) -> None:
        """Make the finished parts, named relative to a `Destination`, agree before they are published."""

    def _reader(self, files: Sequence[str], filesystem: Any) -> Input | None:
        """The input that reads these parts when their result is passed to another job. None stands for `Text`."""
        return None
