"""Sinks that lay pairs out as rows: CSV, JSON Lines, and columns for Parquet. A pair that fails leaves nothing."""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memset

from fastmr._native.arrays cimport (
    FLOAT,
    INT,
    TEXT,
    ArrayBuilder,
    ArrayReader,
    add_string,
    add_word,
    is_null,
    string_at,
    strings_at,
    word_at,
)
from fastmr._native.buffer cimport (
    Buffer,
    append,
    append_byte,
    ascii_data,
    ascii_size,
    bytes_data,
    bytes_size,
    encode_str,
    is_ascii,
    likely,
    reserve,
    unlikely,
)
from fastmr._native.streams cimport Sink, StreamSink

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from sys import getsizeof, intern

from fastmr._native.text import to_json


cdef enum:
    WRITE_SIZE = 64 * 1024
    MOST_DEPTH = 100
    MOST_OTHERS = 1000
    LF = 10
    CR = 13
    QUOTE = 34

JSON_FLUSH_SIZE = WRITE_SIZE
cdef frozenset IMMUTABLE = frozenset((date, datetime, time, timedelta, Decimal))


@cython.final
cdef class Side:
    """Spreads a pair's key or its value over columns. `names` is one name, a list of them, or None.

    For an object that is no dict, `getter_for(its type, names)` gives a function from such objects to their cells.
    """

    cdef readonly list names
    cdef readonly Py_ssize_t width
    cdef object getter_for, getter, kind
    cdef readonly set unseen  # the names that no row has had
    cdef readonly set others  # the keys of dicts that lacked one of those

    def __init__(self, names, getter_for):
        self.getter_for, self.others = getter_for, set()
        self.names = None if names is None or isinstance(names, str) else [intern(str(name)) for name in names]
        self.width = names is not None if self.names is None else len(self.names)
        self.unseen = set(self.names or ())

    cdef inline int spread(self, object item, list row, Py_ssize_t start) except -1:
        cdef Py_ssize_t i
        cdef PyObject* cell
        if self.names is None:
            if self.width:
                row[start] = item
            return 0
        if type(item) is not dict:
            if type(item) is not self.kind:
                self.getter, self.kind = self.getter_for(type(item), self.names), type(item)
            cells = item if self.getter is None else self.getter(item)
            if type(cells) is not dict:
                if len(cells) != self.width:
                    raise ValueError(f"the columns {self.names} take a tuple of {self.width}, not {item!r:.100}")
                for i in range(self.width):
                    row[start + i] = cells[i]
                if self.unseen:
                    self.unseen.clear()
                return 0
            item = cells
        for i in range(self.width):
            cell = PyDict_GetItemWithError(item, self.names[i])
            row[start + i] = None if cell == NULL else <object>cell
        if self.unseen:
            self.unseen.difference_update(item)
            if len(self.others) < MOST_OTHERS:
                self.others.update(item)
        return 0


@cython.final
cdef class RowLayout:
    cdef readonly Side key, value
    cdef list row

    def __init__(self, Side key not None, Side value not None):
        self.key, self.value, self.row = key, value, [None] * (key.width + value.width)

    cdef inline list cells(self, object key, object value):
        """The same list on every call."""
        self.key.spread(key, self.row, 0)
        self.value.spread(value, self.row, self.key.width)
        return self.row

    def cells_of(self, key, value):
        return self.cells(key, value)

    cdef int check(self, list columns, size_t count) except -1:
        """There must be a list or an `ArrayReader` for each column, with `count` cells."""
        for column, _ in zip(columns, self.row, strict=True):
            if count != (len(column) if type(column) is list else (<ArrayReader?>column).count):
                raise ValueError("the columns differ in length")
        return 0


cdef inline object _cell(object column, size_t row):
    return (<list>column)[row] if type(column) is list else (<ArrayReader>column).at(row)


cdef class ColumnSink(Sink):
    """Gathers rows, and gives about `limit` bytes of them at a time to `take`, as `ArrayBuilder` finishes them.

    Containers are copied, since the caller may change them. `plain(cell)` stands in for a cell of an unknown type.
    """

    cdef readonly RowLayout layout
    cdef list builders
    cdef object plain, take
    cdef Py_ssize_t size, limit

    def __init__(self, RowLayout layout not None, plain, take, Py_ssize_t limit):
        self.layout, self.plain, self.take, self.limit = layout, plain, take, limit
        self.builders = [ArrayBuilder() for _ in layout.row]

    cdef int add(self, object key, object value) except -1:
        cdef list row = self.layout.cells(key, value)
        cdef Py_ssize_t i
        for i in range(len(row)):
            if unlikely(not _is_plain(row[i])):
                row[i] = _copied(row[i], self.plain, &self.size, MOST_DEPTH)
        self.broken = True
        for i in range(len(row)):
            self.size += (<ArrayBuilder>self.builders[i]).add(row[i])
        return self.end_row()

    def write_columns(self, list columns not None, size_t count):
        """Take rows that are laid out already."""
        cdef ArrayBuilder builder
        cdef const uint8_t* text
        cdef size_t row, size = 0
        cdef Py_ssize_t i
        self.layout.check(columns, count)
        for row in range(count):
            self.broken = True
            for i in range(len(columns)):
                builder, column = <ArrayBuilder>self.builders[i], columns[i]
                if type(column) is not list and (<ArrayReader>column).kind == builder.kind and not is_null(column, row):
                    if builder.kind == INT or builder.kind == FLOAT:
                        self.size += 8 + add_word(builder, word_at(<ArrayReader>column, row))
                        continue
                    if builder.kind >= TEXT:
                        text = string_at(<ArrayReader>column, row, &size)
                        self.size += 4 + size + add_string(builder, text, size)
                        continue
                cell = _cell(column, row)
                cell = cell if _is_plain(cell) else _copied(cell, self.plain, &self.size, MOST_DEPTH)
                self.size += builder.add(cell)
            self.end_row()

    cdef inline int end_row(self) except -1:
        self.broken = False
        self.records += 1
        if self.size >= self.limit:
            self.flush()
        return 0

    def flush(self):
        self.broken, self.size = True, 0
        self.take([builder.finish() for builder in self.builders])
        self.broken = False


cdef inline bint _is_plain(object cell) noexcept:
    kind = type(cell)
    return kind is str or kind is int or kind is float or cell is None or kind is bool or kind is bytes


def copied(cell, plain):
    """A copy of `cell`, as a `ColumnSink` makes it."""
    cdef Py_ssize_t size = 0
    return _copied(cell, plain, &size, MOST_DEPTH)


cdef object _copied(object cell, object plain, Py_ssize_t* size, int depth):
    size[0] += 48
    if _is_plain(cell) or type(cell) in IMMUTABLE:
        size[0] += len(cell) if type(cell) is str or type(cell) is bytes else 0
        return cell
    if depth == 0:
        raise ValueError(f"a column's value may be nested at most {MOST_DEPTH} deep")
    if not (type(cell) is dict or type(cell) is list or type(cell) is tuple):
        cell = plain(cell)
    if type(cell) is dict:
        size[0] += 128 + 32 * len(cell)
        return {name: _copied(item, plain, size, depth - 1) for name, item in (<dict>cell).items()}
    if isinstance(cell, (list, tuple)):
        items = [_copied(item, plain, size, depth - 1) for item in cell]
        return items if type(cell) is list else cell._make(items) if hasattr(cell, "_make") else type(cell)(items)
    size[0] += getsizeof(cell)
    return cell


@cython.final
cdef class JsonLinesSink(StreamSink):
    cdef readonly bint values_only

    def __init__(self, stream, bint values_only):
        StreamSink.__init__(self, stream)
        self.values_only = values_only

    cdef int add(self, object key, object value) except -1:
        cdef bytes line = to_json(value if self.values_only else {"key": key, "value": value})
        append(&self.out, bytes_data(line), bytes_size(line))
        append_byte(&self.out, LF)
        self.records += 1
        return self.flush() if self.out.size >= WRITE_SIZE else 0


cdef class CsvSink(StreamSink):
    """Writes as Python's `csv` does. `text_of(cell)` spells a cell that is not None, text, a number or a bool.

    With `inert`, which is called as `inert(cell, its text)` for all but those numbers, every field is quoted, so that
    a spreadsheet that expects another delimiter cannot start a cell inside a field.
    """

    cdef readonly RowLayout layout
    cdef object text_of, inert
    cdef uint8_t delimiter
    cdef uint8_t[256] special

    def __init__(self, stream, RowLayout layout not None, delimiter, text_of, inert=None):
        StreamSink.__init__(self, stream)
        self.layout, self.delimiter, self.text_of, self.inert = layout, ord(delimiter), text_of, inert
        memset(self.special, 0, 256)
        self.special[self.delimiter] = self.special[QUOTE] = self.special[LF] = self.special[CR] = 1

    cdef int add(self, object key, object value) except -1:
        self.write_row(self.layout.cells(key, value))
        self.records += 1
        return 0

    cpdef int write_row(self, list row) except -1:
        cdef size_t start = self.out.size
        cdef bint quoted = self.inert is not None or self.is_blank(row)  # or readers would take it for an empty row
        cdef Py_ssize_t i
        try:
            for i in range(len(row)):
                if i:
                    append_byte(&self.out, self.delimiter)
                self.write_cell(row[i], quoted)
        except BaseException:
            self.out.size = start
            raise
        append(&self.out, b"\r\n", 2)
        return self.flush() if self.out.size >= WRITE_SIZE else 0

    def write_columns(self, list columns not None, size_t count):
        """Take rows that are laid out already."""
        cdef const uint8_t* text
        cdef size_t row, size = 0
        cdef Py_ssize_t i
        self.layout.check(columns, count)
        cdef bytes plain = bytes([self.needs_no_quotes(column) for column in columns])
        for row in range(count):
            self.records += 1
            if self.inert is not None or not _starts_visibly(columns[0], row):
                self.write_row([_cell(column, row) for column in columns])
                continue
            for i in range(len(columns)):
                column = columns[i]
                if not bytes_data(plain)[i]:
                    self.write_cell(_cell(column, row), False)
                elif not is_null(<ArrayReader>column, row):
                    text = string_at(<ArrayReader>column, row, &size)
                    append(&self.out, text, size)
                append_byte(&self.out, self.delimiter)
            self.out.size -= 1
            append(&self.out, b"\r\n", 2)
            if self.out.size >= WRITE_SIZE:
                self.flush()

    cdef bint needs_no_quotes(self, object column) except -1:
        cdef const uint8_t* start
        cdef size_t size = 0
        cdef uint8_t byte
        if type(column) is list or (<ArrayReader>column).kind < TEXT or (<ArrayReader>column).count == 0:
            return False
        start = strings_at(<ArrayReader>column, 0, (<ArrayReader>column).count, &size)
        for byte in (self.delimiter, QUOTE, LF, CR):
            if memchr(start, byte, size):
                return False
        return True

    cdef int is_blank(self, list row) except -1:
        for cell in row:
            if type(cell) is int or type(cell) is float:
                return 0
            if cell is not None:
                text = cell if type(cell) is str else self.text_of(cell)
                if type(text) is str and is_ascii(text) and ascii_data(text)[0] > 32 or text.strip():
                    return 0
        return 1

    cdef int write_cell(self, object cell, bint quoted) except -1:
        cdef uint8_t[48] digits
        cdef int overflow = 0, start = 0
        cdef int64_t number
        if type(cell) is int:
            number = PyLong_AsLongLongAndOverflow(cell, &overflow)
            start = 0 if overflow else _spell(digits, number, 0)
        elif type(cell) is float:
            start = _spell_short(digits, PyFloat_AS_DOUBLE(cell))
        if start:
            return self.write_text(digits + start, 24 - start, quoted)
        if type(cell) is int or type(cell) is float:
            text = repr(cell)
        elif cell is None or type(cell) is bool:
            text = "" if cell is None else "true" if cell else "false"
        else:
            text = cell if type(cell) is str else self.text_of(cell)
            if self.inert is not None:
                text = self.inert(cell, text)
        if likely(is_ascii(<str?>text)):
            return self.write_text(ascii_data(text), ascii_size(text), quoted)
        data = encode_str(text, "utf-8", "surrogateescape")
        return self.write_text(bytes_data(data), bytes_size(data), quoted)

    cdef inline int write_text(self, const uint8_t* text, size_t size, bint quoted) except -1:
        cdef size_t i
        for i in range(size):
            quoted |= self.special[text[i]]
        return _append_quoted(&self.out, text, size) if quoted else append(&self.out, text, size)


cdef inline bint _starts_visibly(object column, size_t row) noexcept:
    """True only if the cell cannot be blank."""
    cdef size_t size = 0
    cdef const uint8_t* text
    if type(column) is list or is_null(<ArrayReader>column, row):
        return False
    if (<ArrayReader>column).kind < TEXT:
        return True
    text = string_at(<ArrayReader>column, row, &size)
    return size > 0 and 32 < text[0] < 128


cdef int _append_quoted(Buffer* out, const uint8_t* text, size_t size) except -1:
    cdef uint8_t* to = reserve(out, 2 * size + 2)
    cdef size_t i, used = 1
    to[0] = QUOTE
    for i in range(size):
        to[used] = to[used + 1] = text[i]
        used += 1 + (text[i] == QUOTE)
    to[used] = QUOTE
    out.size += used + 1
    return 0


cdef int _spell(uint8_t* digits, int64_t number, int decimals) noexcept:
    """Write `number / 10 ** decimals` so that it ends at `digits + 24`, and return where it starts."""
    cdef uint64_t left = -<uint64_t>number if number < 0 else number
    cdef int at = 24
    while left or 24 - at <= decimals:
        if decimals and 24 - at == decimals:
            at -= 1
            digits[at] = ord(".")
        at -= 1
        digits[at] = 48 + left % 10
        left //= 10
    if number < 0:
        at -= 1
        digits[at] = ord("-")
    return at


cdef int _spell_short(uint8_t* digits, double real) noexcept:
    """As `repr` does, or return 0. No two numbers of 15 digits are the same double, so one that fits is the one."""
    cdef int64_t millionths
    cdef int decimals = 6
    if not 1e-4 <= fabs(real) < 1e9:
        return 0
    millionths = <int64_t>(real * 1e6 + (0.5 if real > 0 else -0.5))
    if millionths / 1e6 != real:
        return 0
    while decimals > 1 and millionths % 10 == 0:
        millionths, decimals = millionths // 10, decimals - 1
    return _spell(digits, millionths, decimals)
