"""Lays encoded values out as Arrow's buffers, a column at a time, with no Python object for each row.

A cell is the place where one value starts. Every value is checked against its buffer once, when the outermost
cells are found, and the cells of its parts then lie inside it.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from fastmr._native.buffer cimport SLACK, bytes_data, bytes_size, is_all_ascii, likely, load64, read_varint
from fastmr._native.values cimport (
    VALUE_BYTES,
    VALUE_DICT,
    VALUE_FALSE,
    VALUE_FLOAT,
    VALUE_INT16,
    VALUE_INT32,
    VALUE_INT64,
    VALUE_LIST,
    VALUE_NONE,
    VALUE_SMALL,
    VALUE_STR,
    VALUE_TRUE,
    VALUE_TUPLE,
    Cursor,
    peek_int,
    read_value,
    skip_value,
)

from fastmr.errors import CorruptError

cdef dict TYPES = {
    VALUE_FALSE: bool,
    VALUE_TRUE: bool,
    VALUE_INT16: int,
    VALUE_INT32: int,
    VALUE_INT64: int,
    VALUE_FLOAT: float,
    VALUE_STR: str,
    VALUE_BYTES: bytes,
    VALUE_TUPLE: tuple,
    VALUE_LIST: list,
    VALUE_DICT: dict,
}


cdef inline bytes _blank(size_t size):
    return PyBytes_FromStringAndSize(NULL, size)


cdef inline const uint8_t* _sized(const uint8_t* at, size_t* size) noexcept:
    """Past the tag and length of a string or container. None has the length 0."""
    if at[0] == VALUE_NONE:
        size[0] = 0
        return at
    if likely(at[1] < 128):
        size[0] = at[1]
        return at + 2
    return read_varint(at + 1, size)


cdef inline int _skip(Cursor* cursor) except -1:
    """For a value that has been checked."""
    if cursor.at[0] == VALUE_STR and cursor.at[1] < 128:
        cursor.at += 2 + cursor.at[1]
        return 0
    return skip_value(cursor)


@cython.final
cdef class Cells:
    """A column of `size` values. Each method that gives buffers serves only the types that it names."""

    cdef bytes data  # ends in SLACK zeros, each of which reads as None
    cdef bytes places
    cdef uint64_t tags  # a bit for each tag that occurs
    cdef readonly Py_ssize_t size

    def __init__(self, joined, Py_ssize_t size):
        cdef Py_ssize_t row, width
        cdef int64_t number = 0
        data = b"".join([joined, bytes(SLACK)])
        if not 0 <= size <= len(data) <= INT32_MAX:
            raise CorruptError("a stored value is damaged")
        cdef uint32_t* places = self.allocate(data, size)
        cdef Cursor cursor = self.cursor(0)
        for row in range(size):
            places[row] = cursor.at - bytes_data(data)
            width = peek_int(cursor.at, &number)
            if 0 < width <= cursor.end - cursor.at:
                cursor.at += width
            else:
                skip_value(&cursor)
        if cursor.at != cursor.end:
            raise CorruptError("a stored value is damaged")
        self.size = size

    cdef uint32_t* allocate(self, bytes data, Py_ssize_t size) except NULL:
        self.data, self.places, self.tags = data, _blank(4 * size), 0
        return <uint32_t*>bytes_data(self.places)

    cdef inline Cursor cursor(self, size_t place) noexcept:
        return Cursor(bytes_data(self.data) + place, bytes_data(self.data) + bytes_size(self.data) - SLACK)

    cdef inline const uint8_t* at(self, Py_ssize_t row) noexcept:
        return bytes_data(self.data) + (<uint32_t*>bytes_data(self.places))[row]

    cdef Cells part(self, Py_ssize_t size):
        cdef Cells cells = Cells.__new__(Cells)
        cells.allocate(self.data, size)
        cells.size = size
        return cells

    cpdef set types(self):
        """Those of the values that are not None. `object` stands for any that has no buffers here."""
        cdef Py_ssize_t row
        cdef uint8_t tag
        if not self.tags:
            for row in range(self.size):
                tag = self.at(row)[0]
                self.tags |= <uint64_t>1 << (VALUE_INT16 if tag >= VALUE_SMALL else min(tag, 63))
        return {TYPES.get(tag, object) for tag in range(1, 64) if self.tags >> tag & 1}

    cdef int require(self, set allowed) except -1:
        if not self.types() <= allowed:
            raise TypeError(f"the cells hold {self.types()}")
        return 0

    cdef bytes bitmap(self, uint8_t tag, bint matching):
        cdef bytes bitmap = _blank((self.size + 7) // 8)
        cdef uint8_t* to = <uint8_t*>bytes_data(bitmap)
        cdef Py_ssize_t row
        memset(to, 0, bytes_size(bitmap))
        for row in range(self.size):
            to[row >> 3] |= ((self.at(row)[0] == tag) == matching) << (row & 7)
        return bitmap

    def validity(self):
        """A bit for each value that is not None; or None, if none is."""
        self.types()
        return self.bitmap(VALUE_NONE, False) if self.tags & 1 << VALUE_NONE else None

    def bits(self):
        """For bools."""
        return self.bitmap(VALUE_TRUE, True)

    def words(self):
        """For ints, or floats: eight bytes each."""
        cdef bytes words = _blank(8 * self.size)
        cdef int64_t* to = <int64_t*>bytes_data(words)
        cdef const uint8_t* at
        cdef Py_ssize_t row
        for row in range(self.size):
            at = self.at(row)
            if not peek_int(at, &to[row]):
                to[row] = load64(at + 1) if at[0] == VALUE_FLOAT else 0
        return words

    cdef bytes offsets(self):
        """The running total of the lengths, as 32-bit ints."""
        cdef bytes offsets = _blank(4 * self.size + 4)
        cdef int32_t* to = <int32_t*>bytes_data(offsets)
        cdef size_t size = 0
        cdef Py_ssize_t row
        to[0] = 0
        for row in range(self.size):
            _sized(self.at(row), &size)
            to[row + 1] = to[row] + size
        return offsets

    def strings(self):
        """For strs, or bytes: the offsets, the data, and whether it is all ASCII."""
        self.require({str, bytes})
        cdef bytes offsets = self.offsets()
        cdef const int32_t* starts = <int32_t*>bytes_data(offsets)
        cdef bytes data = _blank(starts[self.size] + 32)
        cdef uint8_t* to = <uint8_t*>bytes_data(data)
        cdef const uint8_t* start
        cdef size_t size = 0
        cdef Py_ssize_t row
        for row in range(self.size):
            start = _sized(self.at(row), &size)
            if likely(size <= 32):  # a fixed size needs no call
                memcpy(to + starts[row], start, 32)
            else:
                memcpy(to + starts[row], start, size)
        return offsets, memoryview(data)[:starts[self.size]], is_all_ascii(to, starts[self.size])

    def items(self):
        """For lists and tuples: the offsets, and the cells of all their items."""
        self.require({list, tuple})
        cdef bytes offsets = self.offsets()
        cdef const int32_t* starts = <int32_t*>bytes_data(offsets)
        cdef Cells items = self.part(starts[self.size])
        cdef uint32_t* places = <uint32_t*>bytes_data(items.places)
        cdef Cursor cursor = self.cursor(0)
        cdef size_t size = 0
        cdef Py_ssize_t row, item
        for row in range(self.size):
            cursor.at = _sized(self.at(row), &size)
            for item in range(starts[row], starts[row + 1]):
                places[item] = cursor.at - bytes_data(self.data)
                _skip(&cursor)
        return offsets, items

    def fields(self):
        """For tuples, or dicts: the cells of each position, where a dict has a name and then a value for each entry.

        Returns None if their lengths differ.
        """
        self.require({tuple, dict})
        cdef Cursor cursor = self.cursor(0)
        cdef uint32_t none = cursor.end - cursor.at
        cdef size_t size = 0
        cdef Py_ssize_t row, field, width = -1
        for row in range(self.size):
            if self.at(row)[0] != VALUE_NONE:
                _sized(self.at(row), &size)
                size <<= self.at(row)[0] == VALUE_DICT
                if width >= 0 and <Py_ssize_t>size != width:
                    return None
                width = size
        cdef list fields = [self.part(self.size) for _ in range(width)]
        cdef bytes table = _blank(len(fields) * sizeof(uint32_t*))
        cdef uint32_t** columns = <uint32_t**>bytes_data(table)
        for field in range(width):
            columns[field] = <uint32_t*>bytes_data((<Cells>fields[field]).places)
        for row in range(self.size):
            cursor.at = _sized(self.at(row), &size)
            for field in range(width):
                if size and field:
                    _skip(&cursor)
                columns[field][row] = cursor.at - bytes_data(self.data) if size else none
        return fields

    def name(self):
        """The str that stands in every cell of a dict's names, or None if they differ."""
        cdef const uint8_t* first = NULL
        cdef const uint8_t* start
        cdef size_t size = 0, first_size = 0
        cdef Cursor cursor = self.cursor(0)
        cdef Py_ssize_t row
        if self.types() != {str}:
            return None
        for row in range(self.size):
            if self.at(row) == cursor.end:  # the dict itself is None
                continue
            start = _sized(self.at(row), &size)
            if first == NULL:
                first, first_size, cursor.at = start, size, self.at(row)
            if self.at(row)[0] != VALUE_STR or size != first_size or memcmp(start, first, size):
                return None
        return read_value(&cursor)

    def objects(self):
        cdef Cursor cursor = self.cursor(0)
        cdef Py_ssize_t row
        objects = []
        for row in range(self.size):
            cursor.at = self.at(row)
            objects.append(None if cursor.at == cursor.end else read_value(&cursor))
        return objects
