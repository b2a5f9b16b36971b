"""A file system on this machine that fails as a busy store does."""

from fsspec.implementations.local import LocalFileOpener, LocalFileSystem

THROTTLED = "When reading from key 'k' in bucket 'b': AWS Error SLOW_DOWN during GetObject operation: Please wait."


class Throttling(LocalFileSystem):
    """Its reads fail as S3's do, whenever `fails` is true of their number. A real client would wait in between."""

    reads = 0
    fails = None

    def _open(self, path, mode="rb", **_):
        return _ThrottledFile(path, mode, fs=self)


class _ThrottledFile(LocalFileOpener):
    def read(self, size=-1):
        Throttling.reads += 1
        if Throttling.fails(Throttling.reads):
            raise OSError(THROTTLED)
        return super().read(size)
