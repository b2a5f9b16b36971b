"""The native mappers' work on whole blocks of binary lines. Each returns as the mapper would after the last line."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy

from fastmr._native.buffer cimport bytes_data, bytes_size, is_all_ascii, new_str, trailing_zeros
from fastmr._native.keys cimport KEY_BYTES, KEY_STR
from fastmr._native.lines cimport LineRecords, has_mark, line_start
from fastmr._native.streams cimport Sink
from fastmr._native.values cimport VALUE_NONE


cdef extern from "scan.h":
    size_t count_newlines(const uint8_t*, size_t)
    uint64_t whitespace_bits(const uint8_t*, bint portable)
    const uint8_t* find_literal(const uint8_t*, size_t, const uint8_t*, size_t, int64_t* newlines, bint portable)

cdef enum:
    LF = 10
    EDGES = 1024  # of words, gathered before they are passed on

cdef uint8_t[128] NONE  # encoded, with room to be read past
NONE[0] = VALUE_NONE


cdef inline const uint8_t* _line_end(const uint8_t* at, const uint8_t* limit) noexcept:
    return <const uint8_t*>memchr(at, LF, limit - at)


cdef inline Py_ssize_t _put_lines(const uint8_t* at, const uint8_t* limit, Sink sink) except -1:
    cdef const uint8_t* end
    cdef Py_ssize_t count = 0
    while at < limit:
        end = _line_end(at, limit)
        if sink is not None:
            sink.put(KEY_BYTES, at, end - at, NONE, 1)
        at = end + 1
        count += 1
    return count


def scan_lines(LineRecords lines not None, Sink sink not None):
    """Emit (line, None)."""
    while lines.next_block():
        lines.records += _put_lines(lines.blocks.data, lines.blocks.limit, sink)


cdef bint _is_utf8(const uint8_t* data, size_t size) except -1:
    if is_all_ascii(data, size):
        return True
    try:
        new_str(data, size, NULL)
    except UnicodeDecodeError:
        return False
    return True


cdef int _put_words(const uint8_t* data, const uint32_t* bounds, size_t count, Sink sink) except -1:
    """Halves the words until those that are not UTF-8 stand alone."""
    if _is_utf8(data + bounds[0], bounds[2 * count - 1] - bounds[0]):
        return sink.put_counts(KEY_STR, data, bounds, count)
    if count == 1:
        return sink.add(new_str(data + bounds[0], bounds[1] - bounds[0], "surrogateescape"), 1)
    _put_words(data, bounds, count // 2, sink)
    return _put_words(data, bounds + count // 2 * 2, count - count // 2, sink)


def scan_words(LineRecords lines not None, Sink sink not None, bint portable=False):
    """Emit (word, 1) for each word between ASCII whitespace. Bytes that are not UTF-8 become surrogate escapes."""
    cdef const uint8_t* data
    cdef uint32_t[EDGES + 64] bounds
    cdef uint64_t spaces, edges, space_before
    cdef size_t at, size, count
    while lines.next_block():
        data, size = lines.blocks.data, lines.blocks.limit - lines.blocks.data
        lines.records += count_newlines(data, size)
        at = 3 if lines.blocks.offset == 0 and has_mark(data, size) else 0
        count, space_before = 0, 1
        while at < size:
            spaces = whitespace_bits(data + at, portable)
            if size - at < 64:
                spaces |= ~(<uint64_t>0) << (size - at)
            edges = spaces ^ (spaces << 1 | space_before)
            space_before = spaces >> 63
            while edges:
                bounds[count] = at + trailing_zeros(edges)
                edges &= edges - 1
                count += 1
            at += 64
            if count >= EDGES or (at >= size and count):
                _put_words(data, bounds, count // 2, sink)
                bounds[0], count = bounds[count - 1], count % 2


def scan_literal(
    LineRecords lines not None, Sink sink, bytes literal not None, bint invert, tally, bint portable=False
):
    """Emit (line, None) for each line that holds the literal, or with `invert` does not. `tally` is told how many.

    The literal is not empty and has no newline. Without a sink, lines are only counted.
    """
    cdef const uint8_t* at
    cdef const uint8_t* limit
    cdef const uint8_t* found
    cdef const uint8_t* start
    cdef const uint8_t* end
    cdef int64_t selected
    lines.blocks.allow_mapping()
    while lines.next_block():
        at, limit, selected = lines.blocks.data, lines.blocks.limit, 0
        while at < limit:
            found = find_literal(at, limit - at, bytes_data(literal), bytes_size(literal), &lines.records, portable)
            start = end = limit
            if found != NULL:
                start, end = line_start(at, found), _line_end(found, limit) + 1
                lines.records += 1
            selected += _put_lines(at, start, sink) if invert else _put_lines(start, end, sink)
            at = end
        if selected:
            tally(selected)


def scan_chosen(LineRecords lines not None, Sink sink, choose, bint invert, tally):
    """Like `scan_literal`, but `choose` decides for a block's lines at once.

    It gets their number, their int32 offsets, their bytes without newlines, and a byte for each that says whether it
    is UTF-8 (None if all are). It returns a bitmap, least significant bit first.
    """
    cdef const uint8_t* at
    cdef const uint8_t* limit
    cdef const uint8_t* end
    cdef bytes chosen
    cdef uint8_t* text
    cdef int32_t* offsets
    cdef Py_ssize_t i, count, selected
    while lines.next_block():
        at, limit, selected = lines.blocks.data, lines.blocks.limit, 0
        count = count_newlines(at, limit - at)
        offsets_storage, text_storage = bytearray(4 * (count + 1)), bytearray(limit - at)
        offsets, text = <int32_t*><uint8_t*>offsets_storage, text_storage
        valid = None if _is_utf8(at, limit - at) else bytearray(count)
        for i in range(count):
            end = _line_end(at, limit)
            memcpy(text + offsets[i], at, end - at)
            offsets[i + 1] = offsets[i] + (end - at)
            if valid is not None:
                valid[i] = _is_utf8(at, end - at)
            at = end + 1
        chosen = choose(count, offsets_storage, text_storage, valid)
        if 8 * len(chosen) < count:
            raise ValueError("the bitmap is too short")
        for i in range(count):
            if (bytes_data(chosen)[i >> 3] >> (i & 7) & 1) != invert:
                selected += 1
                if sink is not None:
                    sink.put(KEY_BYTES, text + offsets[i], offsets[i + 1] - offsets[i], NONE, 1)
        lines.records += count
        if selected:
            tally(selected)
