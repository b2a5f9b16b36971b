"""An error of the stream under a table, which a retry may pass, is never taken for damaged input."""

import io
from itertools import count

import pytest
from support.reading import batch_rows_of, values_of, write_part

import fastmr
from fastmr.formats import hooks
from fastmr.formats.resolve import input_for


class Throttled(io.RawIOBase):
    """Fails once it has been read `reads` times, with no errno, as pyarrow's clients do."""

    def __init__(self, content, reads):
        self.content, self.reads = io.BytesIO(content), reads
        self.seek, self.tell = self.content.seek, self.content.tell

    def readable(self):
        return True

    seekable = readable

    def readinto(self, buffer):
        if next(self.reads) <= 0:
            raise OSError("slow down")
        return self.content.readinto(buffer)


@pytest.mark.parametrize("read", [values_of, batch_rows_of])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_at_every_read(tmp_path, kind, read):
    path = write_part(tmp_path, kind, [(n, f"{n}" * 40) for n in range(3000)])
    source, content = input_for(kind, [str(path)]), path.read_bytes()
    for allowed in count():
        reads = count(allowed, -1)
        token = hooks.open_input.set(lambda name, reads=reads: io.BufferedReader(Throttled(content, reads)))
        try:
            rows = read(source)
            break
        except OSError as error:
            assert "slow down" in str(error) and not isinstance(error, fastmr.Error)
        finally:
            hooks.open_input.reset(token)
    assert allowed > 1 and len(rows) == 3000
