"""Numbers a task's records, so that one that raises or crashes the interpreter can be named, and left out next time."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t


@cython.final
cdef class Guard:
    """While user code runs, `cell` holds the record's ordinal. The records in `skips` are not given to user code.

    For one of those, or one that raised, a loop calls `on_error(key, value, error or None)`, and goes on if it returns.
    """

    def __init__(self, cell, skips, on_error):
        cdef Py_buffer view
        self.on_error, self.skips, self.ordinal = on_error, set(skips) or None, -1
        self.cell = &self.unshared_cell
        if cell is not None:
            self.holder = memoryview(cell).cast("B").cast("q")[:1]  # keeps the memory in place
            self.holder[0] = -1
            PyObject_GetBuffer(self.holder, &view, PyBUF_WRITABLE)
            self.cell = <int64_t*>view.buf
            PyBuffer_Release(&view)
