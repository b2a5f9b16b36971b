"""The iterator that a task mapper is given: the records of several sources, one after another."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t

from fastmr._native.guard cimport Guard, enter, leave
from fastmr._native.streams cimport Source

from contextvars import copy_context
from threading import Lock

from fastmr.errors import UsageError


@cython.final
cdef class TaskRecords:
    """Gives (key, value) from each source that the iterator `sources` gives, up to the record whose ordinal is `stop`.

    What goes wrong in reading is kept in `failure`, so that a function which swallows the error gains nothing.
    Another thread may read, as one that feeds a subprocess does. It then has the context variables of this one.
    """

    cdef object sources, context, lock
    cdef Source source
    cdef Guard guard
    cdef int64_t stop
    cdef long thread
    cdef bint reading, closed
    cdef readonly bint exhausted
    cdef readonly object failure

    def __init__(self, sources, Guard guard not None, int64_t stop=-1):
        self.sources, self.guard, self.stop = sources, guard, stop
        self.thread, self.context, self.lock = PyThread_get_thread_ident(), copy_context(), Lock()

    def __iter__(self):
        return self

    def __next__(self):
        if PyThread_get_thread_ident() == self.thread:
            record = self.take()
        else:
            with self.lock:
                record = self.context.run(self._take)
        if record is None:
            raise StopIteration
        return record

    def _take(self):
        return self.take()

    cdef object take(self):
        if self.failure is not None:
            raise self.failure
        if self.exhausted:
            return None
        if self.closed or self.reading:
            raise UsageError("a task's records can be read only during its task_mapper, and by one thread at a time")
        self.reading = True
        leave(self.guard)
        try:
            while self.guard.ordinal + 1 != self.stop and self.advance():
                if enter(self.guard):
                    return self.source.key, self.source.value
                self.guard.on_error(self.source.key, self.source.value, None)
            self.exhausted = True
            return None
        except BaseException as error:
            self.failure = error
            raise
        finally:
            self.reading = False

    cdef inline int advance(self) except -1:
        while self.source is None or not self.source.advance():
            self.source = next(self.sources, None)
            if self.source is None:
                return 0
        return 1

    def close(self):
        """Wait for a thread that is reading, and give nothing more."""
        with self.lock:
            self.closed = True
            leave(self.guard)

    def __reduce__(self):
        raise UsageError("`records` is a one-pass iterator and cannot be stored; emit list(records) instead")
