"""Between Python's plain values and the buffers of Arrow arrays, without pyarrow."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.dict cimport PyDict_Copy, PyDict_Next
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memset

from fastmr._native.buffer cimport (
    append_byte,
    ascii_data,
    ascii_size,
    bits_double,
    bytes_data,
    bytes_size,
    double_bits,
    is_all_ascii,
    is_ascii,
    likely,
    load32,
    load64,
    new_ascii,
    new_bytes,
    new_str,
    peek_small_int,
    reserve,
    store64,
)
from fastmr._native.streams cimport Source

from sys import intern

from fastmr.errors import InputError


cdef enum:
    OBJECT_SIZE = 64  # roughly
    MOST_CELLS = 1 << 21  # in a batch, where every row may bring new names


@cython.final
cdef class ArrayBuilder:
    """One column. Values of one plain type, and None, are packed as they come. Any other mix is kept as a list."""

    def __dealloc__(self):
        free(self.values.data)
        free(self.data.data)
        free(self.nulls.data)

    cdef int start(self, Kind kind) except -1:
        """Fix the kind of a column that has only nulls so far."""
        cdef size_t size = self.count if kind == BOOL else 4 * self.count + 4 if kind >= TEXT else 8 * self.count
        memset(reserve(&self.values, size), 0, size)
        self.kind, self.values.size = kind, size
        return 0

    cdef int add_null(self) except -1:
        if self.kind == OBJECTS:
            return self.objects.append(None)
        store64(reserve(&self.nulls, 8), self.count)
        self.nulls.size += 8
        if self.kind == INT or self.kind == FLOAT:
            return add_word(self, 0)
        if self.kind >= TEXT:
            return add_string(self, b"", 0)
        self.count += 1
        return append_byte(&self.values, 0) if self.kind == BOOL else 0

    cdef Py_ssize_t add(self, object value) except -1:
        """Returns about how many bytes it took, not counting what a container holds."""
        cdef int64_t number = 0
        cdef int overflow = 0
        cdef Kind kind = _kind_of(value)
        if kind == NOTHING:
            self.add_null()
            return 16
        if self.kind == NOTHING and kind != OBJECTS:
            self.start(kind)
        if likely(kind == self.kind):
            if kind == TEXT and is_ascii(value):
                add_string(self, ascii_data(value), ascii_size(value))
                return 4 + ascii_size(value)
            if kind == INT:
                if not peek_small_int(value, &number):
                    number = PyLong_AsLongLongAndOverflow(value, &overflow)
                if not overflow:
                    return 8 + add_word(self, number)
            elif kind == FLOAT:
                return 8 + add_word(self, double_bits(PyFloat_AS_DOUBLE(value)))
            elif kind == BOOL:
                self.count += 1
                return 1 + append_byte(&self.values, value is True)
            elif kind != OBJECTS and (data := value if kind == BYTES else _utf8(value)) is not None:
                add_string(self, bytes_data(data), bytes_size(data))
                return 4 + bytes_size(data)
        if self.kind != OBJECTS:
            self.unpack()
        self.objects.append(value)
        return OBJECT_SIZE + (len(value) if kind == TEXT or kind == BYTES else 0)

    cdef int unpack(self) except -1:
        cdef ArrayReader reader = ArrayReader(*self.finish())
        self.objects = [reader.at(row) for row in range(reader.count)]
        self.kind = OBJECTS
        return 0

    def extend(self, values):
        for value in values:
            self.add(value)

    def finish(self):
        """The column so far, as a list or as the arguments of `ArrayReader`. The builder is then empty."""
        cdef size_t i, row
        cdef uint8_t* bits
        if self.kind == OBJECTS:
            column, self.objects = self.objects, None
        else:
            buffers = [None]
            if self.nulls.size and self.kind != NOTHING:
                buffers[0] = _filled(self.count, 255, &bits)
                for i in range(0, self.nulls.size, 8):
                    row = load64(self.nulls.data + i)
                    bits[row >> 3] ^= 1 << (row & 7)
            if self.kind == BOOL:
                buffers.append(_filled(self.count, 0, &bits))
                for row in range(self.values.size):
                    bits[row >> 3] |= self.values.data[row] << (row & 7)
            elif self.kind != NOTHING:
                buffers.append(new_bytes(self.values.data, self.values.size))
            if self.kind >= TEXT:
                buffers.append(new_bytes(self.data.data, self.data.size))
            column = <int>self.kind, self.count, buffers
        self.kind = NOTHING
        self.count = self.values.size = self.data.size = self.nulls.size = 0
        return column


cdef inline Kind _kind_of(object value) noexcept:
    if type(value) is str:
        return TEXT
    if type(value) is int:
        return INT
    if type(value) is float:
        return FLOAT
    if value is None:
        return NOTHING
    return BOOL if type(value) is bool else BYTES if type(value) is bytes else OBJECTS


cdef object _utf8(str text):
    try:
        return text.encode()
    except UnicodeEncodeError:
        return None


cdef bytes _filled(size_t bit_count, uint8_t byte, uint8_t** bits):
    """A new bitmap, which the caller may change through `bits` until it is shared."""
    cdef bytes bitmap = new_bytes(NULL, bit_count // 8 + 1)
    bits[0] = <uint8_t*>memset(<void*>bytes_data(bitmap), byte, bytes_size(bitmap))
    return bitmap


@cython.final
cdef class ArrayReader:
    """The values of an Arrow array of null, int64, float64, bool, string or binary. Its buffers are not trusted."""

    def __cinit__(self, int kind, size_t count, list buffers, size_t offset=0):
        cdef size_t i, first, last, end = offset + count
        cdef size_t needed = (end + 7) // 8 if kind == BOOL else 4 * end + 4 if kind >= TEXT else 8 * end
        for i, buffer in enumerate(buffers[:3]):
            if buffer is not None:
                PyObject_GetBuffer(buffer, &self.views[i], PyBUF_SIMPLE)
        self.kind, self.count, self.offset = <Kind>kind, count, offset
        if kind == NOTHING or count == 0:
            return
        if not NOTHING < kind < OBJECTS or (count | offset) >> 40 or self.views[1].len < needed:
            raise ValueError("the array's values are cut short")
        if self.views[0].buf != NULL and self.views[0].len < (end + 7) // 8:
            raise ValueError("the array's bitmap is cut short")
        if kind >= TEXT:
            first = last = load32(<const uint8_t*>self.views[1].buf + 4 * offset)
            for i in range(offset + 1, end + 1):
                needed = load32(<const uint8_t*>self.views[1].buf + 4 * i)
                if not last <= needed <= self.views[2].len:
                    raise ValueError("the array's offsets are out of order")
                last = needed
            self.all_ascii = first == last or is_all_ascii(<const uint8_t*>self.views[2].buf + first, last - first)

    def __dealloc__(self):
        for i in range(3):
            PyBuffer_Release(&self.views[i])

    cdef object at(self, size_t row):
        cdef const uint8_t* values = <const uint8_t*>self.views[1].buf
        cdef size_t size = 0
        if is_null(self, row):
            return None
        if self.kind == INT:
            return word_at(self, row)
        if self.kind == FLOAT:
            return bits_double(word_at(self, row))
        if self.kind == BOOL:
            row += self.offset
            return values[row >> 3] >> (row & 7) & 1 == 1
        values = string_at(self, row, &size)
        if self.kind == BYTES:
            return new_bytes(values, size)
        return new_ascii(values, size) if self.all_ascii else new_str(values, size, NULL)


@cython.final
cdef class DictRecords(Source):
    """(position, dict) for each row of `tables`, a generator of (positions, names, lists or `ArrayReader`s)."""

    cdef object tables, path, positions
    cdef object spare  # the record before the last
    cdef list names, columns
    cdef dict blank  # copying it is faster than growing a new dict
    cdef size_t row, count

    def __init__(self, tables, path):
        self.tables, self.path = tables, path

    cdef int next_table(self) except -1:
        self.row = self.count = 0
        self.columns = None
        for positions, names, columns in self.tables:
            self.names, self.columns = [intern(name) for name in names], list(columns)
            self.blank, self.positions = dict.fromkeys(self.names), iter(positions)
            for _, column in zip(self.names, self.columns, strict=True):
                if len(positions) != (len(column) if type(column) is list else (<ArrayReader?>column).count):
                    raise ValueError("the columns differ in length")
            self.count = len(positions)
            return 1
        return 0

    cdef int advance(self) except -1:
        cdef Py_ssize_t i = 0
        cdef dict record
        while self.row == self.count:
            if not self.next_table():
                return 0
        self.key = next(self.positions)
        record = self.spare if self.may_reuse() else PyDict_Copy(self.blank)
        self.spare, self.value = self.value, record
        try:
            for i in range(len(self.names)):
                column = self.columns[i]
                if type(column) is list:
                    record[self.names[i]] = (<list>column)[self.row]
                else:
                    record[self.names[i]] = (<ArrayReader>column).at(self.row)
        except UnicodeDecodeError:
            raise InputError(
                f"{self.path}, row {self.key}: the text in the column {self.names[i]!r} is not UTF-8. "
                "Replace the file, or pass columns= without that name."
            ) from None
        self.row += 1
        self.records += 1
        return 1

    cdef inline bint may_reuse(self) noexcept:
        """Like `zip`, this fills an old record again if nothing else refers to it. It must have the same names."""
        cdef Py_ssize_t place = 0, i
        cdef PyObject* name = NULL
        if self.spare is None or _Py_REFCNT(<PyObject*>self.spare) > 1 or len(<dict>self.spare) != len(self.names):
            return False
        for i in range(len(self.names)):
            if not PyDict_Next(self.spare, &place, &name, NULL) or name != <PyObject*>self.names[i]:
                return False
        return True

    def close(self):
        self.tables.close()


def gather(Source records not None, names, Py_ssize_t most_rows, int64_t most_bytes):
    """The next (offset, dict) records as (offsets, name -> what `ArrayBuilder` gives). With `names` None, all occur."""
    cdef dict builders = {name: ArrayBuilder() for name in names or ()}
    cdef list offsets = []
    cdef ArrayBuilder builder
    while len(offsets) < most_rows and len(offsets) * len(builders) < MOST_CELLS and records.advance():
        for name, value in (<dict?>records.value).items():
            builder = builders.get(name)
            if builder is None:
                if names is not None:
                    continue
                builders[name] = builder = ArrayBuilder()
            _pad(builder, len(offsets))
            builder.add(value)
        offsets.append(records.key)
        if <int64_t>records.key - <int64_t>offsets[0] > most_bytes:
            break
    for builder in builders.values():
        _pad(builder, len(offsets))
    return offsets, {name: builder.finish() for name, builder in builders.items()}


cdef inline int _pad(ArrayBuilder builder, Py_ssize_t count) except -1:
    for _ in range(len(builder.objects) if builder.kind == OBJECTS else builder.count, count):
        builder.add_null()
    return 0
