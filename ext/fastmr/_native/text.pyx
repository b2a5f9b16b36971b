"""The text and raw output formats."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint8_t, uint64_t

from fastmr._native.buffer cimport (
    Buffer,
    append,
    append_byte,
    ascii_data,
    ascii_size,
    bytes_data,
    bytes_size,
    copy_padded,
    encode_str,
    is_ascii,
    likely,
    read_varint,
    reserve,
)
from fastmr._native.keys cimport KEY_BYTES, KEY_DURATION, KEY_MONTHS
from fastmr._native.streams cimport Sink, StreamSink
from fastmr._native.values cimport VALUE_BYTES, VALUE_NONE

from datetime import date, time, timedelta

import msgspec

from fastmr._native.keys import Descending, encode_key
from fastmr._native.keytypes import form_of
from fastmr.errors import UsageError


cdef extern from "string.h":
    void* memmem(const void*, size_t, const void*, size_t)

cdef enum:
    WRITE_SIZE = 256 * 1024
    TAB = 9
    LF = 10
    CR = 13

TEXT_FLUSH_SIZE = WRITE_SIZE
cdef tuple WRITTEN_BY_STR = ("decimal", "fractions", "ipaddress", "pathlib")


def _plain(thing):
    if type(thing) is Descending:
        return thing.value
    if hasattr(thing, "to_timedelta64"):  # pandas
        thing = thing.to_timedelta64()
    if hasattr(thing, "tolist"):  # NumPy's arrays and scalars
        timed = hasattr(thing, "flat") and thing.dtype.kind in "mM"
        plain = _plain_times(thing) if timed else thing.tolist()
        return float(plain) if type(plain) is type(thing) else plain  # a long double
    if isinstance(thing, (date, time)):
        return None if thing != thing else thing.isoformat().replace("+00:00", "Z")
    if isinstance(thing, timedelta):
        return timedelta(thing.days, thing.seconds, thing.microseconds)
    for base in (int, float, str):
        if isinstance(thing, base):
            return base.__getnewargs__(thing)[0]
    if any([base.__module__.partition(".")[0] in WRITTEN_BY_STR for base in type(thing).__mro__]):
        return str(thing)
    raise TypeError(f"{type(thing).__qualname__} has no form in JSON")


cdef object _plain_times(object times):
    """In ISO 8601, where NumPy would give a bare count."""
    if times.ndim:
        return [_plain_times(part) for part in times]
    plain = times.item()
    if type(plain) is not int:
        return plain
    if times.dtype.kind == "M":
        return str(times)
    tag, _spelled, parts = form_of(times[()])
    if tag != KEY_DURATION:
        return plain if tag != KEY_MONTHS else f"{'-' * (plain < 0)}P{abs(parts[0])}M"
    seconds, rest = divmod(abs(parts[0] * 1_000_000_000_000 + parts[1]), 1_000_000_000_000_000_000)
    days, seconds = divmod(seconds, 86400)
    clock = f"T{seconds}.{rest:018}".rstrip("0").rstrip(".") + "S" if seconds or rest else ""
    return f"{'-' * (plain < 0)}P{f'{days}D' if days or not clock else ''}{clock}"


cdef bint _holds_set(object thing) except -1:
    if type(thing) is str or type(thing) is int or type(thing) is float:
        return False
    if isinstance(thing, (list, tuple, dict)):
        for item in thing.values() if isinstance(thing, dict) else thing:
            if _holds_set(item):
                return True
    return isinstance(thing, (set, frozenset))


cdef object _with_sets_sorted(object thing):
    """Or their order would differ from process to process."""
    if not _holds_set(thing):
        return thing
    if isinstance(thing, dict):
        return {name: _with_sets_sorted(item) for name, item in thing.items()}
    if isinstance(thing, (set, frozenset)):
        try:
            thing = sorted(thing, key=encode_key)
        except UsageError:
            thing = sorted(thing, key=to_json)
    return [_with_sets_sorted(item) for item in thing]


cdef object encode_json = msgspec.json.Encoder(enc_hook=_plain).encode


cpdef bytes to_json(object thing):
    """Compact JSON in UTF-8. NaN and infinities are written as Python's `json` writes them, not lost as null."""
    try:
        try:
            data = encode_json(thing)  # which refuses a cycle, before anything here follows it
            ordered = _with_sets_sorted(thing) if _holds(data, b"[") else thing
            if ordered is not thing:
                thing, data = ordered, encode_json(ordered)
            if not _holds(data, b"null") or not _may_hide_float(thing):
                return data
        except UnicodeEncodeError:  # a lone surrogate, which `json` escapes
            pass
        import json

        text = json.dumps(msgspec.to_builtins(thing, enc_hook=_plain), ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")
    except (TypeError, RecursionError) as error:
        raise UsageError(f'cannot write a pair as text: {error}. Convert it, or use output_format="pairs"') from None


cdef inline bint _holds(bytes data, bytes part) noexcept:
    """`in` first tries `part` as an int, which costs an exception."""
    return memmem(bytes_data(data), bytes_size(data), bytes_data(part), bytes_size(part)) != NULL


cdef bint _may_hide_float(object thing) except -1:
    """False if it is plain that `thing` holds no NaN or infinity."""
    if thing is None or isinstance(thing, (str, int)):
        return False
    if isinstance(thing, float):
        return not isfinite(thing)
    if not isinstance(thing, (list, tuple, dict)):
        return True
    for item in thing.values() if isinstance(thing, dict) else thing:
        if _may_hide_float(item):
            return True
    return False


cdef bytes _utf8(object text):
    """Bytes that were read with surrogateescape come back as they were."""
    try:
        return encode_str(text, "utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return encode_str(text, "utf-8", "backslashreplace")


cdef int _write_decimal(Buffer* out, int64_t number) except -1:
    cdef uint8_t[48] digits
    cdef uint64_t left = -<uint64_t>number if number < 0 else number
    cdef int at = 24
    while left or at == 24:
        at -= 1
        digits[at] = 48 + left % 10
        left //= 10
    if number < 0:
        at -= 1
        digits[at] = ord("-")
    return append(out, digits + at, 24 - at)


cdef int _write_escaped(Buffer* out, const uint8_t* data, size_t size, bint tabs) except -1:
    cdef size_t i, start = 0
    for i in range(size):
        if data[i] <= CR and (data[i] == LF or data[i] == CR or (tabs and data[i] == TAB)):
            append(out, data + start, i - start)
            append(out, b"\\n" if data[i] == LF else b"\\r" if data[i] == CR else b"\\t", 2)
            start = i + 1
    return append(out, data + start, size - start)


cdef int _write_field(Buffer* out, object field, bint tabs) except -1:
    cdef int overflow = 0
    cdef int64_t number
    if type(field) is int:
        number = PyLong_AsLongLongAndOverflow(field, &overflow)
        if not overflow:
            return _write_decimal(out, number)
    if isinstance(field, str):
        if is_ascii(field):
            return _write_escaped(out, ascii_data(field), ascii_size(field), tabs)
        field = _utf8(field)
    elif type(field) is Descending:
        return _write_field(out, field.value, tabs)
    elif not isinstance(field, bytes):
        field = to_json(field)
        return append(out, bytes_data(field), bytes_size(field))
    return _write_escaped(out, bytes_data(field), bytes_size(field), tabs)


@cython.final
cdef class TextWriter(StreamSink):
    """`key<TAB>value`, or the key alone if the value is None. Strings and bytes as they are, the rest as JSON."""

    cdef int add(self, object key, object value) except -1:
        _write_field(&self.out, key, value is not None)
        if value is not None:
            append_byte(&self.out, TAB)
            _write_field(&self.out, value, False)
        append_byte(&self.out, LF)
        self.records += 1
        return self.flush() if self.out.size >= WRITE_SIZE else 0


@cython.final
cdef class RawWriter(StreamSink):
    """The key's bytes, the value's bytes and `terminator`, with nothing escaped."""

    cdef bytes terminator

    def __init__(self, stream, terminator=b"\n"):
        StreamSink.__init__(self, stream)
        self.terminator = bytes(terminator)

    cdef int add(self, object key, object value) except -1:
        key, value = _raw(key), _raw(value)
        return self.write_pair(bytes_data(key), bytes_size(key), bytes_data(value), bytes_size(value))

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        cdef size_t length = 0
        if likely(tag == KEY_BYTES and value[0] == VALUE_NONE):
            return self.write_pair(rest, rest_size, value, 0)
        if tag == KEY_BYTES and value[0] == VALUE_BYTES:
            length = read_varint(value + 1, &length) - value
            return self.write_pair(rest, rest_size, value + length, size - min(length, size))
        return Sink.put(self, tag, rest, rest_size, value, size)

    cdef inline int write_pair(self, const uint8_t* key, size_t key_size, const uint8_t* value, size_t size) except -1:
        cdef size_t ending = bytes_size(self.terminator)
        cdef uint8_t* to = reserve(&self.out, key_size + size + ending)
        copy_padded(to, key, key_size)
        if size:
            copy_padded(to + key_size, value, size)
        if ending:
            copy_padded(to + key_size + size, bytes_data(self.terminator), ending)
        self.out.size += key_size + size + ending
        self.records += 1
        return self.flush() if self.out.size >= WRITE_SIZE else 0


cdef object _raw(object field):
    if field is None:
        return b""
    if isinstance(field, (bytes, str)):
        return field if isinstance(field, bytes) else _utf8(field)
    raise UsageError(f"raw output takes bytes, str or None, not {type(field).__qualname__}")
