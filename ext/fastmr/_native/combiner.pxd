cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from fastmr._native.buffer cimport Buffer, Record, add_overflows, bits_double, double_bits, likely, load64
from fastmr._native.streams cimport Sink
from fastmr._native.values cimport VALUE_FLOAT, peek_int, write_float_value, write_int_value


cdef enum Fold:  # what the table may do to numbers by itself
    NO_FOLD
    SUM
    MIN
    MAX

cdef enum:  # what a total is
    INT
    FLOAT


@cython.final
cdef class Combiner(Sink):
    cdef Fold fold
    cdef object function, dumps, key
    cdef const Record* record
    cdef Buffer* out
    cdef Buffer other_key

    cdef Py_ssize_t combine(self, const Record* record, Buffer* out) except -1


cdef inline int start_total(uint32_t* state, int64_t* total, const uint8_t* value) noexcept:
    """Returns the value's size, or 0 if it is no number. A float total is held as its bits."""
    if value[0] == VALUE_FLOAT:
        state[0], total[0] = FLOAT, load64(value + 1)
        return 9
    state[0] = INT
    return peek_int(value, total)


cdef inline int fold_into(Fold fold, uint32_t* state, int64_t* total, const uint8_t* value) noexcept:
    """Fold the value in and return its size, if that gives exactly what Python would. Otherwise return 0."""
    cdef int64_t number = 0
    cdef double real, held
    cdef int size = peek_int(value, &number)
    if likely(size > 0):
        if likely(state[0] == INT):
            if fold != SUM:
                total[0] = min(total[0], number) if fold == MIN else max(total[0], number)
            elif add_overflows(total[0], number, &number):
                return 0
            else:
                total[0] = number
            return size
        real = number
    elif value[0] == VALUE_FLOAT:
        real, size = bits_double(load64(value + 1)), 9
    else:
        return 0
    held = total[0] if state[0] == INT else bits_double(total[0])
    if fold == SUM:
        total[0], state[0] = double_bits(held + real), FLOAT
    elif state[0] == INT or value[0] != VALUE_FLOAT or held != held:
        return 0
    elif real < held if fold == MIN else real > held:
        total[0] = double_bits(real)
    return size


cdef inline int write_total(Buffer* out, uint32_t state, int64_t total) except -1:
    return write_int_value(out, total) if state == INT else write_float_value(out, bits_double(total))
