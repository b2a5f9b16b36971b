"""Lines to and from a program: blocks made of a source's lines, lines cut into pairs, and pairs written as lines.

A block holds whole lines, each with its LF.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ, PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport uint8_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memcpy

from fastmr._native.buffer cimport (
    Buffer,
    bytes_data,
    bytes_size,
    copy_padded,
    encode_str,
    is_all_ascii,
    likely,
    new_bytes,
    new_str,
    read_varint,
    reserve,
    trailing_zeros,
)
from fastmr._native.keys cimport KEY_BYTES, KEY_STR
from fastmr._native.lines cimport LineRecords, has_mark
from fastmr._native.streams cimport Sink, StreamSink
from fastmr._native.values cimport VALUE_BYTES, VALUE_NONE, VALUE_STR, write_sized


cdef extern from "scan.h":
    size_t count_newlines(const uint8_t*, size_t)

cdef extern from *:
    """
    /* Bit i is set if from[i] is a or b, for 16 bytes. Most lines are too short to pay for a call of memchr. */
    static inline unsigned either_bits(const uint8_t *from, uint8_t a, uint8_t b) {
    #if defined(__x86_64__)
        __m128i bytes = _mm_loadu_si128((const __m128i *)from);
        return _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(a)) | _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b)));
    #else
        unsigned bits = 0;
        for (int i = 0; i < 16; i++) bits |= (unsigned)(from[i] == a || from[i] == b) << i;
        return bits;
    #endif
    }
    """
    unsigned either_bits(const uint8_t*, uint8_t, uint8_t)

cdef enum:
    LF = 10
    CR = 13
    BLOCK = 240 * 1024  # with the line that passes it, most likely fits a pipe

cdef uint8_t[128] NONE  # encoded, with room to be read past
NONE[0] = VALUE_NONE


cdef bint _is_utf8(const uint8_t* data, size_t size) except -1:
    try:
        return is_all_ascii(data, size) or new_str(data, size, NULL) is not None
    except UnicodeDecodeError:
        return False


cdef inline const uint8_t* _lf_or(uint8_t other, const uint8_t* at, const uint8_t* limit) noexcept:
    """The first LF or `other`. There is an LF before `limit`."""
    cdef unsigned bits
    while limit - at >= 16:
        bits = either_bits(at, LF, other)
        if bits:
            return at + trailing_zeros(bits)
        at += 16
    while at[0] != LF and at[0] != other:
        at += 1
    return at


cdef size_t _copy_with_lf_alone(uint8_t* start, const uint8_t* at, size_t size) noexcept:
    """Copy a block, with an LF for each CRLF and each other CR. Returns the copy's size, which is `size` at most."""
    cdef uint8_t* to = start
    cdef const uint8_t* end = at + size
    cdef unsigned bits
    while at < end:
        while end - at >= 16:
            memcpy(to, at, 16)
            bits = either_bits(at, CR, CR)
            if bits:
                to, at = to + trailing_zeros(bits), at + trailing_zeros(bits)
                break
            to, at = to + 16, at + 16
        if at < end:
            to[0] = LF if at[0] == CR else at[0]
            to, at = to + 1, at + 1 + (at[0] == CR and at[1] == LF)
    return to - start


cdef bytes _joined(list lines):
    lines.append("")
    return encode_str("\n".join(lines), "utf-8", "surrogateescape")


def item_blocks(items, spell):
    """A line for each item. Strings and bytes stand as they are, and `spell` makes one of those from anything else."""
    cdef list lines = []
    cdef Py_ssize_t size = 0
    for item in items:
        if type(item) is not str and not isinstance(item, bytes):
            item = spell(item)
        if isinstance(item, bytes):
            item = new_str(bytes_data(item), bytes_size(item), "surrogateescape")
        lines.append(item)
        size += len(item) + 1
        if size >= BLOCK:
            yield _joined(lines)
            lines, size = [], 0
    if lines:
        yield _joined(lines)


def record_blocks(LineRecords lines not None):
    """The lines that `lines` would give one by one."""
    cdef const uint8_t* data
    cdef size_t size
    while lines.next_block():
        data, size = lines.at, lines.blocks.limit - lines.at
        if lines.binary or (memchr(data, CR, size) == NULL and not has_mark(data, size) and _is_utf8(data, size)):
            lines.records += count_newlines(data, size)
            yield new_bytes(data, size)
        else:
            decoded = []
            while lines.at != lines.blocks.limit and lines.advance():
                decoded.append(lines.value)
            yield _joined(decoded)


def hadoop_blocks(LineRecords lines not None, bint cr_ends_line):
    """The lines as Hadoop reads them: without the file's byte-order mark. A block is valid until the next."""
    cdef const uint8_t* data
    cdef size_t size
    cdef bytearray copy = bytearray()
    while lines.next_block():
        data, size = lines.at, lines.blocks.limit - lines.at
        if lines.blocks.offset == 0 and has_mark(data, size):
            data, size = data + 3, size - 3
            if lines.blocks.size == 3:
                continue
        if cr_ends_line and memchr(data, CR, size) != NULL:
            if len(copy) < size:
                copy = bytearray(size + size // 8)
            size, data = _copy_with_lf_alone(copy, data, size), copy
        lines.records += count_newlines(data, size)
        yield PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ)


@cython.final
cdef class Cutter:
    """Cuts each line at its `fields`-th separator, and gives `sink` the pair. With fewer, the whole line is the key.

    As in Hadoop, both parts are bytes, a missing value is empty, and a CR ends a line too unless `cr_ends_line` is off.
    With `text`, they are str, with surrogate escapes for what is not UTF-8, and a missing value is None.
    """

    cdef Sink sink
    cdef PairWriter writer  # the sink, if the parts need no encoding for it
    cdef bytes separator
    cdef Py_ssize_t fields
    cdef bint text, cr_ends_line
    cdef uint8_t first  # of the separator; LF if no line can hold that
    cdef Buffer value, copy

    def __init__(
        self, Sink sink not None, bytes separator not None, Py_ssize_t fields, bint text=False, bint cr_ends_line=True
    ):
        if not separator or fields < 1:
            raise ValueError("a line is cut at a separator that is not empty, after one field or more")
        self.sink, self.separator, self.fields = sink, separator, fields
        self.text, self.cr_ends_line = text, cr_ends_line and not text
        self.first = LF if b"\n" in separator else separator[0]
        self.writer = sink if type(sink) is PairWriter and not text else None

    def __dealloc__(self):
        free(self.value.data)
        free(self.copy.data)

    def cut(self, block):
        cdef Py_buffer view
        PyObject_GetBuffer(block, &view, PyBUF_SIMPLE)
        cdef const uint8_t* data = <const uint8_t*>view.buf
        cdef size_t size = view.len
        try:
            if size and data[size - 1] != LF:
                raise ValueError("a block ends with LF")
            if self.cr_ends_line and memchr(data, CR, size) != NULL:
                size = _copy_with_lf_alone(reserve(&self.copy, size), data, size)
                data = self.copy.data
            self.cut_lines(data, data + size, self.text and not _is_utf8(data, size))
        finally:
            PyBuffer_Release(&view)

    cdef int cut_lines(self, const uint8_t* at, const uint8_t* limit, bint escapes) except -1:
        cdef const uint8_t* end
        cdef const uint8_t* cut
        cdef const uint8_t* rest
        cdef uint8_t key_tag = KEY_STR if self.text else KEY_BYTES, value_tag = VALUE_STR if self.text else VALUE_BYTES
        while at < limit:
            end = rest = cut = self.find(at, limit)
            if cut[0] != LF:
                rest = cut + bytes_size(self.separator)
                end = rest if rest[0] == LF else _lf_or(LF, rest, limit)
            if self.writer is not None:
                self.writer.write_line(at, cut - at, rest, end - rest)
            elif escapes:
                value = None if cut == end else new_str(rest, end - rest, "surrogateescape")
                self.sink.add(new_str(at, cut - at, "surrogateescape"), value)
            elif self.text and cut == end:
                self.sink.put(key_tag, at, end - at, NONE, 1)
            else:
                self.value.size = 0
                write_sized(&self.value, value_tag, rest, end - rest)
                self.sink.put(key_tag, at, cut - at, self.value.data, self.value.size)
            at = end + 1
        return 0

    cdef inline const uint8_t* find(self, const uint8_t* at, const uint8_t* limit) noexcept:
        """The separator to cut at, or the line's LF."""
        cdef Py_ssize_t size = bytes_size(self.separator), left = self.fields
        while True:
            at = _lf_or(self.first, at, limit)
            if at[0] == LF:
                return at
            if likely(size == 1) or (size < limit - at and memcmp(at, bytes_data(self.separator), size) == 0):
                left -= 1
                if left == 0:
                    return at
                at += size
            else:
                at += 1


@cython.final
cdef class PairWriter(StreamSink):
    """The key, the separator, the value and LF, with nothing escaped. Keys and values are bytes."""

    cdef bytes separator

    def __init__(self, stream, bytes separator not None):
        StreamSink.__init__(self, stream)
        self.separator = separator

    cdef int add(self, object key, object value) except -1:
        if type(key) is not bytes or type(value) is not bytes:
            raise TypeError("the key and the value must be bytes")
        return self.write_line(bytes_data(key), bytes_size(key), bytes_data(value), bytes_size(value))

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        cdef size_t header = 0
        if tag != KEY_BYTES or value[0] != VALUE_BYTES:
            return Sink.put(self, tag, rest, rest_size, value, size)
        header = min(<size_t>(read_varint(value + 1, &header) - value), size)
        return self.write_line(rest, rest_size, value + header, size - header)

    cdef inline int write_line(self, const uint8_t* key, size_t key_size, const uint8_t* value, size_t size) except -1:
        cdef size_t between = bytes_size(self.separator)
        cdef uint8_t* to = reserve(&self.out, key_size + between + size + 1)
        copy_padded(to, key, key_size)
        if likely(between == 1):
            to[key_size] = bytes_data(self.separator)[0]
        else:
            memcpy(to + key_size, bytes_data(self.separator), between)
        if size:
            copy_padded(to + key_size + between, value, size)
        to[key_size + between + size] = LF
        self.out.size += key_size + between + size + 1
        self.records += 1
        return self.flush() if self.out.size >= BLOCK else 0
