"""Follows the quotes in CSV, and parses blocks of ordinary rows into columns.

The scanner gives up on a block with anything unusual in it, so the library alone decides what is an error.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcmp

from fastmr._native.arrays cimport FLOAT, INT, TEXT, ArrayBuilder, add_string, add_word
from fastmr._native.buffer cimport (
    append,
    bytes_data,
    bytes_size,
    double_bits,
    likely,
    load64,
    trailing_zeros,
    unlikely,
)
from fastmr._native.lines cimport has_mark
from fastmr._native.tokens cimport Number, bytes_below, bytes_equal, is_utf8, scan_number, to_float, to_int


cdef enum:
    TAB = 9
    LF = 10
    CR = 13
    SPACE = 32
    NONE = 256  # in place of a character


cpdef enum Treatment:
    SKIP
    EXPECT_EMPTY
    AS_TEXT
    AS_TEXT_OR_NULL
    AS_INT
    AS_FLOAT


cdef int _code(character) except -1:
    return NONE if character is None else ord(character)


cdef ArrayBuilder _positions():
    cdef ArrayBuilder builder = ArrayBuilder()
    builder.start(INT)
    return builder


cdef bytes _packed(ArrayBuilder positions):
    return positions.finish()[2][1]


def follow_quotes(bytes data not None, dialect, bint inside):
    """Where the state changes, as int64s; closing quotes that text follows; the last state; whether any is certain.

    `data` is whole lines, and `inside` says whether they start inside quotes.
    """
    cdef int delimiter = _code(dialect.delimiter), quote = _code(dialect.quote), escape = _code(dialect.escape)
    cdef const uint8_t* first = bytes_data(data)
    cdef const uint8_t* end = first + bytes_size(data)
    cdef const uint8_t* at = first
    cdef const uint8_t* start
    cdef const uint8_t* before
    cdef bint strip = dialect.strip, settled = False, opens, was_inside
    cdef ArrayBuilder changes = _positions()
    cdef list misquoted = []
    while quote != NONE:
        before = start = <const uint8_t*>memchr(at, quote, end - at)
        if start == NULL:
            break
        at = start + 1
        while before > first and (before - 1)[0] == escape:
            before -= 1
        if (start - before) & 1:
            continue
        while at[0] == quote:
            at += 1
        before = start
        while strip and before > first and (before - 1)[0] == SPACE and delimiter != SPACE:
            before -= 1
        opens, was_inside = before == first or _separates((before - 1)[0], delimiter), inside
        if (at - start) & 1:
            inside = opens and not inside
            settled |= not opens
        if inside != was_inside:
            add_word(changes, start - first)
        if not inside and (was_inside or opens) and at < end and not _separates(at[0], delimiter):
            misquoted.append(start - first)
    return _packed(changes), misquoted, inside, settled


cdef int _add_unquoted(ArrayBuilder found, bytes data, bytes changes, bint inside, int one, int other) except -1:
    cdef const uint8_t* text = bytes_data(data)
    cdef size_t at = 0, stop, change
    for change in range(0, bytes_size(changes) + 1, 8):
        stop = bytes_size(data)
        if change + 8 <= bytes_size(changes):
            stop = min(stop, load64(bytes_data(changes) + change))
        while not inside and at < stop:
            if text[at] == one or text[at] == other:
                add_word(found, at)
            at += 1
        at, inside = stop, not inside
    return 0


def find_unquoted(bytes data not None, bytes changes not None, bint inside, uint8_t character):
    """Where `character` stands outside quotes, as int64s. `changes` is from `follow_quotes`."""
    cdef ArrayBuilder found = _positions()
    _add_unquoted(found, data, changes, inside, character, character)
    return _packed(found)


def row_bounds(bytes data not None, bytes changes not None, bint inside):
    """The start and the end of each row, as int64s."""
    cdef ArrayBuilder ends = _positions(), bounds = _positions()
    cdef const uint8_t* text = bytes_data(data)
    cdef size_t start = 0, end, i
    _add_unquoted(ends, data, changes, inside, LF, CR)
    for i in range(ends.count):
        end = load64(ends.values.data + 8 * i)
        if end >= start:
            add_word(bounds, start)
            add_word(bounds, end)
            start = end + 1 + (text[end] == CR and text[end + 1] == LF)
    if start < bytes_size(data):
        add_word(bounds, start)
        add_word(bounds, bytes_size(data))
    return _packed(bounds)


cdef inline bint _separates(uint8_t byte, int delimiter) noexcept:
    return byte == delimiter or byte == LF or byte == CR


@cython.final
cdef class CsvScanner:
    """`treatments` has one for each field of a row. `header` is a row that is not data, if there is one."""

    cdef uint8_t delimiter, mark
    cdef int quote
    cdef const uint8_t* end  # of the block that is being scanned
    cdef bytes treatments, header
    cdef list nulls, builders
    cdef ArrayBuilder offsets

    def __init__(self, dialect, treatments, nulls, decimal, bytes header):
        self.delimiter, self.quote, self.mark = ord(dialect.delimiter), _code(dialect.quote), ord(decimal)
        self.treatments, self.header = bytes(treatments), header or b""
        self.nulls = [null.encode() for null in nulls]
        self.builders, self.offsets = [ArrayBuilder() for _ in self.treatments], ArrayBuilder()

    def scan(self, bytes data not None, size_t start, int64_t offset, bint ascii):
        """The rows' offsets as int64s, and the columns that are built; or None.

        `data` starts at `offset`, and `ascii` says that it needs no check for UTF-8.
        """
        cdef const uint8_t* first = bytes_data(data)
        cdef const uint8_t* end = first + bytes_size(data)
        cdef const uint8_t* at = first + min(start, bytes_size(data))
        cdef const uint8_t* row
        cdef ArrayBuilder builder
        cdef uint8_t treatment
        if not (ascii or is_utf8(at, end)):
            return None
        built, self.end = [], end
        self.offsets.start(INT)
        for builder, treatment in zip(self.builders, self.treatments):
            if treatment >= AS_TEXT:
                builder.start(INT if treatment == AS_INT else FLOAT if treatment == AS_FLOAT else TEXT)
                built.append(builder)
        while at != NULL and at < end:
            row = at
            while at[0] == SPACE or at[0] == TAB or at[0] == self.delimiter:
                at += 1
            if at == end or at[0] == LF or at[0] == CR:  # a blank row
                at += at < end
            elif unlikely(has_mark(row, end - row) or self.is_header(row, end)):
                at = NULL
            else:
                add_word(self.offsets, offset + (row - first))
                at = self.scan_row(row, end)
        offsets, columns = _packed(self.offsets), [builder.finish() for builder in built]
        return None if at == NULL else (offsets, columns)

    cdef inline bint is_header(self, const uint8_t* row, const uint8_t* end) noexcept:
        cdef Py_ssize_t size = bytes_size(self.header)
        return 0 < size <= end - row and row[size] <= CR and memcmp(row, bytes_data(self.header), size) == 0

    cdef const uint8_t* scan_row(self, const uint8_t* at, const uint8_t* end) except? NULL:
        """Where the row's line end ends, or NULL. A NUL stands at `end`."""
        cdef Py_ssize_t i, last = bytes_size(self.treatments) - 1
        cdef const uint8_t* treatments = bytes_data(self.treatments)
        cdef const uint8_t* start
        cdef const uint8_t* stop
        for i in range(last + 1):
            start = at
            if at[0] == self.quote:
                start += 1
                while True:
                    stop = <const uint8_t*>memchr(start, self.quote, end - start)
                    if stop == NULL or (stop[1] == self.quote and treatments[i] not in (SKIP, AS_TEXT)):
                        return NULL
                    if stop[1] != self.quote:
                        break
                    if treatments[i] == AS_TEXT:
                        append(&(<ArrayBuilder>self.builders[i]).data, start, stop + 1 - start)
                    start = stop + 2
                at = stop + 1
            else:
                at = stop = _field_end(at, end, self.delimiter)
            if treatments[i] == AS_TEXT:
                add_string(<ArrayBuilder>self.builders[i], start, stop - start)
            elif treatments[i] != SKIP and not self.convert(<ArrayBuilder>self.builders[i], treatments[i], start, stop):
                return NULL
            if i < last and at[0] != self.delimiter:
                return NULL
            at += i < last
        return at + 1 if at[0] == LF or at[0] == CR else at if at == end else NULL

    cdef inline int convert(
        self, ArrayBuilder builder, uint8_t treatment, const uint8_t* start, const uint8_t* stop
    ) except -1:
        cdef Number number
        cdef int64_t whole = 0
        cdef double real = 0
        if treatment == EXPECT_EMPTY:
            return start == stop
        if start == stop or (unlikely(len(self.nulls)) and self.is_null(start, stop - start)):
            builder.add_null()
        elif treatment == AS_TEXT_OR_NULL:
            add_string(builder, start, stop - start)
        elif scan_number(start, self.end, self.mark, &number) != stop:
            return 0
        elif treatment == AS_INT and to_int(&number, &whole):
            add_word(builder, whole)
        elif treatment == AS_FLOAT and to_float(&number, &real):
            add_word(builder, double_bits(real))
        else:
            return 0
        return 1

    cdef int is_null(self, const uint8_t* field, size_t size) except -1:
        for null in self.nulls:
            if bytes_size(null) == size and memcmp(bytes_data(null), field, size) == 0:
                return 1
        return 0


cdef inline const uint8_t* _field_end(const uint8_t* at, const uint8_t* end, uint8_t delimiter) noexcept:
    cdef uint64_t word, found
    while likely(end - at >= 8):
        word = load64(at)
        found = bytes_equal(word, delimiter) | bytes_below(word, CR + 1)
        if found == 0:
            at += 8
            continue
        at += trailing_zeros(found) >> 3
        if likely(_separates(at[0], delimiter)):
            return at
        at += 1
    while at < end and not _separates(at[0], delimiter):
        at += 1
    return at
