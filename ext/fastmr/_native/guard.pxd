cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Guard:
    cdef object holder, on_error
    cdef int64_t* cell
    cdef int64_t unshared_cell
    cdef set skips
    cdef public int64_t ordinal


cdef inline int enter(Guard guard) except -1:
    """Start on the next record. Returns 0 if it is to be left out."""
    guard.ordinal += 1
    if guard.skips is not None and guard.ordinal in guard.skips:
        return 0
    guard.cell[0] = guard.ordinal
    return 1


cdef inline void leave(Guard guard) noexcept:
    guard.cell[0] = -1
