"""The three interfaces that the engine's parts meet at, and the loop that drains what a user's function returns.

A `Source` gives input records, a `Sink` takes pairs, and a `Run` gives encoded records in key order.
Pointers passed to a method are borrowed for that call only.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.exc cimport PyErr_CheckSignals
from cpython.genobject cimport PyGen_CheckExact
from cpython.list cimport PyList_GET_ITEM
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport SLACK, bytes_data, bytes_size, likely, new_bytes, new_str
from fastmr._native.keys cimport KEY_BYTES, KEY_STR, read_key
from fastmr._native.values cimport VALUE_SMALL, Cursor, read_value

from reprlib import repr as short_repr

from fastmr.errors import UsageError


cdef uint8_t[1 + SLACK] ONE
ONE[0] = VALUE_SMALL + 1


cdef class Sink:
    """Takes pairs, and counts them in `records`. After an error with `broken` set, the pair was not the cause."""

    cdef int add(self, object key, object value) except -1:
        raise NotImplementedError

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        """Take an encoded pair. The key's tag comes apart, so that a string can be passed where it lies."""
        cdef Cursor cursor = Cursor(value, value + size)
        if tag == KEY_STR:
            key = new_str(rest, rest_size, "surrogatepass")
        elif tag == KEY_BYTES:
            key = new_bytes(rest, rest_size)
        else:
            encoded = new_bytes(&tag, 1) + new_bytes(rest, rest_size)
            key = read_key(bytes_data(encoded), bytes_size(encoded), False)
        return self.add(key, read_value(&cursor))

    cdef int put_counts(self, uint8_t tag, const uint8_t* data, const uint32_t* bounds, size_t count) except -1:
        """Take `count` strings, each with the value 1. `bounds` has each one's start and end in `data`."""
        cdef size_t i
        for i in range(count):
            self.put(tag, data + bounds[2 * i], bounds[2 * i + 1] - bounds[2 * i], ONE, 1)
        return 0

    cdef int put_numbers(self, const uint8_t* keys, const uint8_t* values, bint real, size_t count) except -1:
        """Take a column of int64 keys and one of int64 or `real` values, or return 0 to be given them row by row."""
        return 0

    cdef int start_group(self, const uint8_t* encoded, size_t size, bint nested) except -1:
        """The pairs that follow come from reducing this key. Its bytes stay valid until the next call."""
        return 0

    def write(self, key, value):
        self.add(key, value)


@cython.final
cdef class CallingSink(Sink):
    """Passes each pair to `function(key, value)`."""

    cdef object function

    def __init__(self, function):
        self.function = function

    cdef int add(self, object key, object value) except -1:
        self.function(key, value)
        self.records += 1
        return 0


cdef class StreamSink(Sink):
    """Gathers bytes in `out` and writes them to a binary stream, which `close` leaves open."""

    def __init__(self, stream):
        self.stream = stream

    def __dealloc__(self):
        free(self.out.data)

    cdef int flush(self) except -1:
        self.broken = True
        write_all(self.stream, self.out.data, self.out.size)
        self.broken = False
        self.out.size = 0
        return 0

    def close(self):
        self.flush()


cdef class Source:
    """Gives records, and counts them in `records`, and the input bytes it has passed in `consumed`."""

    cdef int advance(self) except -1:
        """Set `key` and `value` to the next record, or return 0."""
        raise NotImplementedError

    cdef int pour(self, Sink sink) except -1:
        """Give all records to `sink`, as the identity mapper would."""
        while self.advance():
            sink.add(self.key, self.value)
        return 0

    def __iter__(self):
        return self

    def __next__(self):
        if not self.advance():
            raise StopIteration
        return self.key, self.value


@cython.final
cdef class IterableSource(Source):
    """The records of any Python iterable."""

    cdef object iterator

    def __init__(self, records):
        self.iterator = iter(records)

    cdef int advance(self) except -1:
        for pair in self.iterator:
            self.key, self.value = _checked(pair)
            self.records += 1
            return 1
        return 0

    def close(self):
        if hasattr(self.iterator, "close"):
            self.iterator.close()


cdef class Run:
    """Gives records in key order. `record` and its bytes stay valid until the next `advance`."""

    cdef int advance(self) except -1:
        raise NotImplementedError


cdef object _checked(object pair):
    if isinstance(pair, (tuple, list)) and len(pair) == 2:
        return pair
    raise UsageError(f"expected a (key, value) pair, but got {short_repr(pair)}; write `yield key, value`")


cdef inline int _add(Sink sink, object pair) except -1:
    if likely(type(pair) is tuple and PyTuple_GET_SIZE(pair) == 2):
        return sink.add(<object>PyTuple_GET_ITEM(pair, 0), <object>PyTuple_GET_ITEM(pair, 1))
    key, value = _checked(pair)
    return sink.add(key, value)


cpdef int emit(object pairs, Sink sink) except -1:
    """Give `sink` what a user's function yielded or returned. None stands for no pairs."""
    cdef Py_ssize_t i = 0
    if type(pairs) is list:
        while i < len(<list>pairs):
            pair = <object>PyList_GET_ITEM(pairs, i)
            _add(sink, pair)
            i += 1
        return 0
    for pair in pairs if PyGen_CheckExact(pairs) else _iterator(pairs):
        _add(sink, pair)
    return 0


cdef object _iterator(object pairs):
    if isinstance(pairs, dict):
        raise UsageError("expected (key, value) pairs, but got a dict; return its .items()")
    try:
        return iter(() if pairs is None else pairs)
    except TypeError:
        raise UsageError(
            f"expected (key, value) pairs, but the function returned {short_repr(pairs)}; write `yield key, value`"
        ) from None


cdef Py_ssize_t read_into(object stream, uint8_t* to, size_t size) except -1:
    """Read `size` bytes, or fewer at the stream's end."""
    cdef size_t filled = 0, count = 1
    PyErr_CheckSignals()
    while filled < size and count:
        count = stream.readinto(PyMemoryView_FromMemory(<char*>to + filled, size - filled, PyBUF_WRITE))
        filled += count
    return filled


cdef int write_all(object stream, const uint8_t* data, size_t size) except -1:
    """By the rule of `io`, a stream uses the bytes only during its `write`."""
    cdef size_t done = 0
    PyErr_CheckSignals()
    while done < size:
        written = stream.write(PyMemoryView_FromMemory(<char*>data + done, size - done, PyBUF_READ))
        done = size if written is None else done + <size_t>written
    return 0
