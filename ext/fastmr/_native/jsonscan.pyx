"""Parses JSON Lines. It builds flat objects itself, and gives any other line, and any that it doubts, to a library.

It accepts nothing that the library refuses, so the library alone decides what is an error. Every line ends in LF, and
eight bytes after that can be read.
"""

cimport cython
from cpython.dict cimport PyDict_Merge, PyDict_Next
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcmp

from fastmr._native.buffer cimport (
    bytes_data,
    bytes_size,
    likely,
    load32,
    load64,
    load_prefix,
    new_ascii,
    new_bytes,
    new_str,
    trailing_zeros,
    unlikely,
)
from fastmr._native.lines cimport LineBlocks
from fastmr._native.streams cimport Source
from fastmr._native.tokens cimport (
    Number,
    bytes_below,
    bytes_equal,
    each_byte,
    is_digit,
    is_utf8,
    scan_number,
    to_float,
    to_int,
)

from sys import intern

from msgspec import DecodeError
from msgspec.json import decode as decode_any


cdef enum:
    LF = 10
    QUOTE = 34
    BACKSLASH = 92
    MOST_DEPTH = 32
    MOST_FIELDS = 1024  # that are remembered
    LONGEST_LEAD = 256
    LONGEST_NUMBER = 100  # Python refuses ints of thousands of digits
    LONGEST_REST = 255  # lines that go straight to the library after the scanner has failed often
    ESCAPED = 1
    NOT_ASCII = 2


@cython.final
cdef class Field:
    """A name, as it is spelled between two values: `,"name":`."""

    cdef bytes lead
    cdef object name  # None if the value is not wanted
    cdef PyObject* follower  # the Field that came next last time; `JsonRecords.known` owns it
    cdef uint64_t head, mask  # the first eight bytes of `lead`


@cython.final
cdef class JsonRecords(Source):
    """(offset, value) for each line of `blocks`.

    `decode(line)` is the library. If it fails, `unusual(offset, line)` gives a list of the line's value, or of none.
    With `typed`, every line goes to the library. With `fields`, a dict may lack the names that are not among them.
    `defaults` are added to every dict that lacks them.
    """

    cdef LineBlocks blocks
    cdef object decode, unusual, fields
    cdef bint typed, reuses
    cdef dict defaults
    cdef const uint8_t* at
    cdef dict known  # lead -> Field
    cdef PyObject* recent[256]  # some of those, by a hash that is faster than the dict's
    cdef Field root
    cdef object spare  # the record before the last
    cdef int64_t misses
    cdef int rest, resting

    def __init__(self, LineBlocks blocks not None, decode, unusual, *, bint typed=False, fields=None, defaults=None):
        self.blocks, self.decode, self.unusual, self.typed, self.fields = blocks, decode, unusual, typed, fields
        self.reuses = True
        self.defaults, self.known, self.root = defaults or None, {}, Field()

    cdef int advance(self) except -1:
        cdef const uint8_t* start
        while True:
            if self.at == self.blocks.limit:
                self.at = NULL
                if not self.blocks.advance():
                    return 0
                self.at = self.blocks.data
            start = self.at
            self.key = self.blocks.offset + (start - self.blocks.data)
            if self.resting:
                self.resting -= 1
            elif not self.typed:
                if likely(self.scan(self.reuses)):
                    self.rest = 0
                    break
                self.resting, self.rest = self.rest, min(2 * self.rest + 1, LONGEST_REST)
            self.at = <const uint8_t*>memchr(start, LF, self.blocks.limit - start) + 1
            line = new_bytes(start, self.at - 1 - start)
            try:
                self.value = self.decode(line)
                break
            except (DecodeError, ValueError, RecursionError):
                pass
            if values := self.unusual(self.key, line):
                self.value = values[0]
                break
        if self.defaults is not None and type(self.value) is dict:
            PyDict_Merge(self.value, self.defaults, False)
        self.records += 1
        return 1

    cdef int scan(self, bint reuse) except -1:
        """Take the line at `at`, or return 0."""
        cdef const uint8_t* at = self.at
        cdef const uint8_t* start
        cdef PyObject* field = <PyObject*>self.root
        cdef PyObject* follower
        cdef dict record
        cdef Py_ssize_t place = 0
        cdef PyObject* name = NULL
        # Like `zip`, this fills an old record again if nothing else refers to it. It must have the line's names.
        reuse = reuse and type(self.spare) is dict and _Py_REFCNT(<PyObject*>self.spare) == 1
        record = self.spare if reuse else {}
        while True:
            follower = (<Field>field).follower
            if follower == NULL or not _leads(<Field>follower, at, self.blocks.limit):
                start = _skip_space(at)
                if start[0] == ord("}") and at != self.at:
                    break
                follower = self.find_field(at, ord("{") if at == self.at else ord(","))
                if follower == NULL:
                    return 0
                (<Field>field).follower = follower
            field = follower
            start = _skip_space(at + bytes_size((<Field>field).lead))
            if (<Field>field).name is None:
                at = _skip_value(start, MOST_DEPTH)
            else:
                if reuse and not (PyDict_Next(record, &place, &name, NULL) and <object>name is (<Field>field).name):
                    return self.scan_anew()
                at = _store_plain(start, record, (<Field>field).name)
                if unlikely(at == NULL) and self.fields is not None:
                    at = self.store_decoded(start, record, (<Field>field).name)
            if at == NULL:
                return 0
        at = _skip_space(start + 1)
        if at[0] != LF:
            return 0
        if reuse and PyDict_Next(record, &place, NULL, NULL):
            return self.scan_anew()
        self.at, self.spare, self.value = at + 1, self.value, record
        return 1

    cdef int scan_anew(self) except -1:
        """Lines that often differ in their names would be scanned twice."""
        self.misses += 1
        self.reuses = self.misses < 100 + self.records // 8
        return self.scan(False)

    cdef PyObject* find_field(self, const uint8_t* start, uint8_t opening) except? NULL:
        cdef const uint8_t* name = _skip_space(start)
        cdef const uint8_t* end
        cdef const uint8_t* colon
        cdef size_t slot
        cdef Field field
        if name[0] != opening:
            return NULL
        name = _skip_space(name + 1)
        end = _skip_string(name + 1) if name[0] == QUOTE else NULL
        if end == NULL:
            return NULL
        colon = _skip_space(end)
        if colon[0] != ord(":") or colon - start >= LONGEST_LEAD:
            return NULL
        slot = (load_prefix(start, colon - start) + 31 * (end - 2)[0] + (colon - start)) * 0x9E3779B97F4A7C15ULL >> 56
        if self.recent[slot] != NULL and _leads(<Field>self.recent[slot], start, self.blocks.limit):
            return self.recent[slot]
        lead = new_bytes(start, colon + 1 - start)
        field = self.known.get(lead)
        if field is None:
            if len(self.known) == MOST_FIELDS:
                return NULL
            try:
                text = decode_any(new_bytes(name, end - name))
            except DecodeError:
                return NULL
            self.known[lead] = field = Field()
            field.lead, field.name = lead, intern(text) if self.fields is None or text in self.fields else None
            field.mask = ~0ULL >> 8 * max(0, 8 - len(lead))
            field.head = load64(start) & field.mask
        self.recent[slot] = <PyObject*>field
        return <PyObject*>field

    cdef const uint8_t* store_decoded(self, const uint8_t* start, dict record, object name) except? NULL:
        cdef const uint8_t* end = _skip_value(start, MOST_DEPTH)
        if end != NULL:
            try:
                record[name] = decode_any(new_bytes(start, end - start))
            except (DecodeError, ValueError, RecursionError):
                return NULL
        return end

    def close(self):
        self.blocks.close()


cdef inline bint _leads(Field field, const uint8_t* at, const uint8_t* limit) noexcept:
    cdef Py_ssize_t size = bytes_size(field.lead)
    cdef const uint8_t* lead = bytes_data(field.lead)
    if load64(at) & field.mask != field.head or size > limit - at:
        return False
    if size <= 16:
        return size <= 8 or load64(at + size - 8) == load64(lead + size - 8)
    return memcmp(at, lead, size) == 0


cdef inline const uint8_t* _skip_space(const uint8_t* at) noexcept:
    while unlikely(at[0] <= 32) and (at[0] == 32 or at[0] == 13 or at[0] == 9):
        at += 1
    return at


cdef inline const uint8_t* _string_end(const uint8_t* at, int* flags) noexcept:
    """From after the opening quote to after the closing one, or NULL. The caller must check its UTF-8."""
    cdef uint64_t word, found, seen = 0
    cdef int size
    while True:
        word = load64(at)
        found = bytes_equal(word, QUOTE) | bytes_equal(word, BACKSLASH) | bytes_below(word, 32)
        if found == 0:
            seen |= word
            at += 8
            continue
        seen |= word & (found ^ (found - 1))
        at += trailing_zeros(found) >> 3
        if likely(at[0] == QUOTE):
            flags[0] |= NOT_ASCII if seen & each_byte(128) else 0
            return at + 1
        flags[0] |= ESCAPED
        size = _escape_size(at) if at[0] == BACKSLASH else 0
        if size == 0:
            return NULL
        at += size


cdef inline const uint8_t* _skip_string(const uint8_t* at) noexcept:
    cdef int flags = 0
    cdef const uint8_t* end = _string_end(at, &flags)
    if unlikely(flags & NOT_ASCII) and not is_utf8(at, end - 1):
        return NULL
    return end


cdef int _escape_size(const uint8_t* at) noexcept:
    if at[1] != ord("u"):
        return 2 if at[1] in b'"\\/bfnrt' else 0
    for i in range(2, 6):
        if not (is_digit(at[i]) or ord("a") <= at[i] | 32 <= ord("f")):
            return 0
    return 6


cdef inline const uint8_t* _scan_number(const uint8_t* at, Number* number) noexcept:
    cdef const uint8_t* end = scan_number(at, at + LONGEST_NUMBER, ord("."), number)  # no load starts past the LF
    if end == NULL or end - at > LONGEST_NUMBER:
        return NULL
    at += number.negative
    if at[0] == ord("0") and is_digit(at[1]):
        return NULL
    return end


cdef inline const uint8_t* _skip_digits(const uint8_t* at) noexcept:
    """Past at most seven."""
    cdef uint64_t word = load64(at) ^ each_byte(48)
    return at + (trailing_zeros((word + each_byte(118) | word) & each_byte(128) | 1ULL << 63) >> 3)


cdef inline const uint8_t* _skip_number(const uint8_t* at) noexcept:
    """A short one without sign or exponent is passed without working out its value."""
    cdef Number number
    cdef const uint8_t* end
    if likely(ord("1") <= at[0] <= ord("9")):
        end = _skip_digits(at + 1)
        if is_digit(end[0]):
            end = _skip_digits(end)
        if end[0] == ord(".") and is_digit(end[1]):
            end = _skip_digits(end + 2)
        if likely(end[0] == ord(",") or end[0] == ord("}")):
            return end
    return _scan_number(at, &number)


cdef inline const uint8_t* _skip_word(const uint8_t* at) noexcept:
    if load32(at) == load32(b"null") or load32(at) == load32(b"true"):
        return at + 4
    return at + 5 if at[0] == ord("f") and load32(at + 1) == load32(b"alse") else NULL


cdef inline const uint8_t* _skip_value(const uint8_t* at, int depth) noexcept:
    """The end of the value, or NULL if it is not strict JSON."""
    if at[0] == QUOTE:
        return _skip_string(at + 1)
    if at[0] <= ord("9"):
        return _skip_number(at)
    return _skip_container(at, depth) if at[0] == ord("[") or at[0] == ord("{") else _skip_word(at)


cdef const uint8_t* _skip_container(const uint8_t* at, int depth) noexcept:
    cdef uint8_t closing = at[0] + 2
    at = _skip_space(at + 1)
    if at[0] == closing:
        return at + 1
    while depth:
        if closing == ord("}"):
            at = _skip_string(at + 1) if at[0] == QUOTE else NULL
            if at == NULL or _skip_space(at)[0] != ord(":"):
                break
            at = _skip_space(_skip_space(at) + 1)
        at = _skip_value(at, depth - 1)
        if at == NULL:
            break
        at = _skip_space(at)
        if at[0] != ord(","):
            return at + 1 if at[0] == closing else NULL
        at = _skip_space(at + 1)
    return NULL


cdef object _decoded(const uint8_t* text, size_t size):
    try:
        return new_str(text, size, NULL)
    except UnicodeDecodeError:
        return None


cdef inline const uint8_t* _store_plain(const uint8_t* at, dict record, object name) except? NULL:
    """Store a string without escapes, an ordinary number or a word, and return its end. NULL for any other value."""
    cdef const uint8_t* end
    cdef int flags = 0
    cdef Number number
    cdef int64_t whole = 0
    cdef double real = 0
    if at[0] == QUOTE:
        end = _string_end(at + 1, &flags)
        if end == NULL or flags & ESCAPED:
            return NULL
        if not flags:
            record[name] = new_ascii(at + 1, end - at - 2)
        elif (text := _decoded(at + 1, end - at - 2)) is not None:
            record[name] = text
        else:
            return NULL
    elif at[0] <= ord("9"):
        end = _scan_number(at, &number)
        if end != NULL and to_int(&number, &whole):
            record[name] = whole
        elif end != NULL and not number.whole and to_float(&number, &real):
            record[name] = real
        else:
            return NULL
    else:
        end = _skip_word(at)
        if end != NULL:
            record[name] = None if at[0] == ord("n") else at[0] == ord("t")
    return end
