"""Tells a store's passing errors from its lasting ones, and tries again after the first kind.

pyarrow's clients raise several classes, mostly with no `errno`, so their words decide. Whatever they raise leaves
here as a `StoreError`, which no reader takes for damage and no task for a bad record.
"""

import errno
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 30.0
"""How long after a first passing error another try may begin."""
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 8

# Each has the words of S3's client, then of Google's, then of Azure's. Every job imports this, so none is compiled.
_PASSING = (
    r"AWS Error (NETWORK_CONNECTION(?!.*curlCode: (60|77),)|SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE"
    r"|REQUEST_TIMEOUT|UNKNOWN \(HTTP status (5(?!01)\d\d|408|429)\))"
    r"|cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL|ABORTED)"
    r"|I/O operation on closed file"  # All that is said when it cannot begin a download.
    r"|Azure Error: (\[\w*\] (5(?!01)\d\d|408|429) |\[\] (?!\d\d\d ))"
)
_DENIED = (
    r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH)"
    r"|cloud::Status\((PERMISSION_DENIED|UNAUTHENTICATED)"
    r"|Azure Error: \[\w*\] 40[13] "
)
_MISSING = r"AWS Error NO_SUCH_(KEY|BUCKET)|cloud::Status\(NOT_FOUND|Azure Error: \[\w*\] 404 "
_PASSING_NUMBERS = (errno.EAGAIN, errno.EBUSY)
_SIGNED_QUERY = r"\?\S*\bsig=[^\s']*"


class StoreError(OSError):
    """A request to a store failed. It always has an `errno` and a `filename`."""

    passing = False
    """Whether the same request may succeed later."""


class _Missing(StoreError, FileNotFoundError):
    pass


class _Denied(StoreError, PermissionError):
    pass


@contextmanager
def classified(path: str) -> Iterator[None]:
    """Turn what a client raises about `path` into a `StoreError`."""
    try:
        yield
    except (StoreError, MemoryError):
        raise
    except Exception as error:  # An fsspec file system may raise anything.
        raise _store_error(error, path) from None


def _store_error(error: Exception, path: str) -> StoreError:
    number = error.errno if isinstance(error, OSError) else None
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    text = re.sub(_SIGNED_QUERY, "", " ".join(text.split())).rstrip(".")
    if isinstance(error, FileNotFoundError) or re.search(_MISSING, text):
        return _Missing(errno.ENOENT, "No such file" if text in path else text, path)
    if isinstance(error, PermissionError) or re.search(_DENIED, text):
        return _Denied(errno.EACCES, text, path)
    failure = StoreError(number or errno.EIO, text, path)
    failure.passing = (
        isinstance(error, ConnectionError | TimeoutError)
        or number in _PASSING_NUMBERS
        or bool(re.search(_PASSING, text))
    )
    return failure


def retried(path: str, request: Callable[[], T]) -> T:
    """The result of `request`, which concerns `path` and must be safe to repeat."""
    pause, deadline = _FIRST_PAUSE, None
    while True:
        try:
            with classified(path):
                return request()
        except StoreError as error:
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if not error.passing or time.monotonic() >= deadline:
                raise
        from random import SystemRandom

        # Slots that were throttled together should not return together. The tasks' own generator is left alone.
        time.sleep(SystemRandom().uniform(pause / 2, pause))
        pause = min(2 * pause, _LONGEST_PAUSE)
