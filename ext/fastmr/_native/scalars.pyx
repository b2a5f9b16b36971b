"""The values that are stored as a tag, a size and bytes of their own: large ints, times, Decimals and so on.

Only exact types are taken. A type's module is imported when one of its values is first read.
"""

from cpython.datetime cimport (
    PyDateTime_DATE_GET_FOLD,
    PyDateTime_TIME_GET_FOLD,
    date_day,
    date_month,
    date_new,
    date_year,
    datetime_hour,
    datetime_microsecond,
    datetime_minute,
    datetime_new,
    datetime_second,
    datetime_tzinfo,
    import_datetime,
    time_hour,
    time_microsecond,
    time_minute,
    time_new,
    time_second,
    time_tzinfo,
    timedelta_days,
    timedelta_microseconds,
    timedelta_new,
    timedelta_seconds,
)
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastmr._native.buffer cimport (
    Buffer,
    ascii_data,
    ascii_size,
    bytes_data,
    bytes_size,
    encode_str,
    load32,
    load64,
    new_bytes,
    new_text,
    reserve,
    store32,
    store64,
)
from fastmr._native.objects cimport C_CONTIGUOUS, Array, new_blank, scalar_data, slot_at, slot_offset
from fastmr._native.values cimport (
    VALUE_ARRAY,
    VALUE_DATE,
    VALUE_DATETIME,
    VALUE_DECIMAL,
    VALUE_DURATION,
    VALUE_LARGE_INT,
    VALUE_NUMPY,
    VALUE_PATH,
    VALUE_TIME,
    VALUE_UUID,
    write_count,
    write_sized,
)

import sys
from datetime import UTC, timedelta, timezone
from importlib import import_module

from fastmr.errors import CorruptError

import_datetime()

cdef extern from *:
    """
    #if PY_VERSION_HEX >= 0x030D0000
    #define int_to_bytes(number, to, size, sign) _PyLong_AsByteArray((PyLongObject*)(number), to, size, 1, sign, 1)
    #else
    #define int_to_bytes(number, to, size, sign) _PyLong_AsByteArray((PyLongObject*)(number), to, size, 1, sign)
    #endif
    #define construct(kind, arguments) ((PyTypeObject*)(kind))->tp_new((PyTypeObject*)(kind), arguments, NULL)
    #define int_from_bytes(from, size, sign) _PyLong_FromByteArray(from, size, 1, sign)
    """
    int int_to_bytes(object, uint8_t*, size_t, bint sign) except -1
    object int_from_bytes(const uint8_t*, size_t, bint sign)
    object construct(object kind, tuple arguments)
    size_t bit_length "_PyLong_NumBits"(object)

cdef enum:
    FIRST_NUMPY = VALUE_ARRAY + 1  # a code is a tag, or this plus the place in NUMPY
    MAX_CACHED = 1024

# The place in this list is stored. A time also has its unit and step, as two 32-bit ints.
cdef list NUMPY = [("bool_", 1), ("float16", 2), ("float32", 4), ("float64", 8), ("complex64", 8), ("complex128", 16)]
NUMPY += [(f"{sign}int{8 * size}", size) for sign in ("", "u") for size in (1, 2, 4, 8)]
NUMPY += [("datetime64", 16), ("timedelta64", 16)]
cdef list NAMES = [None] * VALUE_LARGE_INT + [("builtins", "int")]
NAMES += [("datetime", name) for name in ("date", "time", "datetime", "timedelta")]
NAMES += [("decimal", "Decimal"), ("uuid", "UUID"), ("pathlib", "PosixPath"), None, ("numpy", "ndarray")]
NAMES += [("numpy", name) for name, _ in NUMPY]
cdef list kinds = [None] * len(NAMES)
cdef uint8_t[16] NUMPY_SIZES = [size for _, size in NUMPY]

cdef dict zones = {}, dtypes = {}  # by their stored bytes
cdef dict offset_names = {}
cdef object latest_zone = None, latest_dtype = None, unknown_safety = None, new_array = None
cdef bytes latest_zone_name = b"", latest_dtype_name = b""
cdef Py_ssize_t uuid_number = 0, uuid_safety = 0, latest_item_size = 0


cdef int scalar_code(object kind) except -2:
    """What `write_scalar` needs to know of this type, or -1."""
    for code, name in enumerate(NAMES):
        if name is not None and getattr(sys.modules.get(name[0]), name[1], None) is kind:
            _kind(code)
            return code
    return -1


cdef object _kind(int code):
    global unknown_safety, uuid_number, uuid_safety, new_array
    if kinds[code] is None:
        module = import_module(NAMES[code][0])
        if code == VALUE_UUID:
            unknown_safety = module.SafeUUID.unknown
            uuid_number, uuid_safety = slot_offset(module.UUID.int), slot_offset(module.UUID.is_safe)
        elif code == VALUE_ARRAY:
            new_array = module.empty
        kinds[code] = getattr(module, NAMES[code][1])
    return kinds[code]


cdef inline uint8_t* _open(Buffer* out, uint8_t tag, size_t size) except NULL:
    """Room for the `size` bytes of a value."""
    write_count(out, tag, size)
    cdef uint8_t* to = reserve(out, size)
    out.size += size
    return to


cdef inline uint32_t _day(object day) noexcept:
    return date_year(day) << 16 | date_month(day) << 8 | date_day(day)


cdef inline uint64_t _clock(uint64_t hour, uint64_t minute, uint64_t second, uint64_t micro, uint64_t fold) noexcept:
    return fold << 37 | hour << 32 | minute << 26 | second << 20 | micro


cdef int write_scalar(Buffer* out, int code, object value) except -1:
    """Returns 0, and writes nothing, for a value that must be pickled."""
    cdef size_t size
    cdef uint8_t* to
    if code >= FIRST_NUMPY:
        size = NUMPY_SIZES[code - FIRST_NUMPY]
        to = _open(out, VALUE_NUMPY, 1 + size)
        to[0] = code - FIRST_NUMPY
        memcpy(to + 1, scalar_data(value), size)
    elif code == VALUE_DATETIME or code == VALUE_TIME:
        return _write_clock(out, code, value)
    elif code == VALUE_DATE:
        store32(_open(out, code, 4), _day(value))
    elif code == VALUE_DURATION:
        to = _open(out, code, 9)
        store32(to, timedelta_days(value))
        store64(to + 4, <uint64_t>timedelta_seconds(value) << 20 | timedelta_microseconds(value))
    elif code == VALUE_DECIMAL:
        text = str(value)
        write_sized(out, code, ascii_data(text), ascii_size(text))
    elif code == VALUE_LARGE_INT:
        size = bit_length(value) // 8 + 1
        int_to_bytes(value, _open(out, code, size), size, True)
    elif code == VALUE_UUID:
        if slot_at(value, uuid_safety)[0] != <PyObject*>unknown_safety or type(value.int) is not int:
            return 0
        int_to_bytes(<object>slot_at(value, uuid_number)[0], _open(out, code, 16), 16, False)
    elif code == VALUE_PATH:
        text = encode_str(str(value), "utf-8", "surrogatepass")
        write_sized(out, code, bytes_data(text), bytes_size(text))
    else:
        return _write_array(out, value)
    return 1


cdef int _write_clock(Buffer* out, int tag, object value) except -1:
    cdef uint8_t* to
    cdef bytes zone = _zone_name(datetime_tzinfo(value) if tag == VALUE_DATETIME else time_tzinfo(value))
    if zone is None:
        return 0
    if tag == VALUE_DATETIME:
        to = _open(out, tag, 9 + bytes_size(zone)) + 4
        store32(to - 4, _day(value))
        store64(to, _clock(
            datetime_hour(value), datetime_minute(value), datetime_second(value), datetime_microsecond(value),
            PyDateTime_DATE_GET_FOLD(value),
        ))
    else:
        to = _open(out, tag, 5 + bytes_size(zone))
        store64(to, _clock(
            time_hour(value), time_minute(value), time_second(value), time_microsecond(value),
            PyDateTime_TIME_GET_FOLD(value),
        ))
    memcpy(to + 5, bytes_data(zone), bytes_size(zone))
    return 1


cdef bytes _zone_name(object zone):
    """Nothing for no zone, a sign and seconds for an offset, a colon and the key for a ZoneInfo. None for any other."""
    global latest_zone, latest_zone_name
    if zone is None:
        return b""
    if zone is not latest_zone:
        name = None
        if type(zone) is timezone:
            arguments = <tuple>zone.__getinitargs__()
            offset = arguments[0]
            if len(arguments) == 1 and not timedelta_microseconds(offset):
                seconds = 86400 * timedelta_days(offset) + timedelta_seconds(offset)
                name = offset_names.get(seconds) or offset_names.setdefault(seconds, b"%+d" % seconds)
        elif type(zone) is getattr(sys.modules.get("zoneinfo"), "ZoneInfo", None) and zone.key is not None:
            name = b":" + zone.key.encode()
        latest_zone, latest_zone_name = zone, name
    return latest_zone_name


cdef object _zone(const uint8_t* data, size_t size):
    if size == 0:
        return None
    if size == 2 and data[0] == b"+" and data[1] == b"0":
        return UTC
    name = new_bytes(data, size)
    zone = zones.get(name)
    if zone is None:
        if len(zones) == MAX_CACHED:
            zones.clear()
        if data[0] == b":":
            zone = zones[name] = import_module("zoneinfo").ZoneInfo(name[1:].decode())
        else:
            zone = zones[name] = timezone(timedelta(seconds=int(name)))
    return zone


cdef int _write_array(Buffer* out, object value) except -1:
    global latest_dtype, latest_dtype_name, latest_item_size
    cdef Array* array = <Array*><PyObject*>value
    if array.dtype != <PyObject*>latest_dtype:
        dtype = <object>array.dtype
        if not _is_plain(dtype):
            return 0
        latest_dtype, latest_dtype_name, latest_item_size = dtype, dtype.str.encode(), dtype.itemsize
    if not array.flags & C_CONTIGUOUS:
        return 0
    cdef size_t size = latest_item_size, named = bytes_size(latest_dtype_name)
    cdef int axis
    for axis in range(array.ndim):
        if array.shape[axis] >> 31:
            return 0
        size *= array.shape[axis]
    cdef uint8_t* to = _open(out, VALUE_ARRAY, 2 + named + 4 * array.ndim + size)
    to[0], to[1] = named, array.ndim
    memcpy(to + 2, bytes_data(latest_dtype_name), named)
    to += 2 + named
    for axis in range(array.ndim):
        store32(to + 4 * axis, array.shape[axis])
    memcpy(to + 4 * array.ndim, array.data, size)
    return 1


cdef bint _is_plain(object dtype) except -1:
    return dtype.kind in "biufcmMSU" and dtype.metadata is None and dtype.itemsize > 0 and dtype.isbuiltin != 2


cdef int _choose_dtype(bytes name) except -1:
    global latest_dtype, latest_dtype_name, latest_item_size
    dtype = dtypes.get(name)
    if dtype is None:
        if len(dtypes) == MAX_CACHED:
            dtypes.clear()
        _require(len(name) > 2 and name[0] in b"<>|" and name[1] in b"biufcmMSU" and b"," not in name)
        _kind(VALUE_ARRAY)
        dtype = sys.modules["numpy"].dtype(name.decode())
        _require(_is_plain(dtype))
        dtypes[name] = dtype
    latest_dtype, latest_dtype_name, latest_item_size = dtype, name, dtype.itemsize
    return 0


cdef object _read_array(const uint8_t* data, size_t size):
    cdef size_t named = data[0], ndim = data[1], axis, start = 2 + named + 4 * ndim
    _require(start <= size and named > 0)
    if named != bytes_size(latest_dtype_name) or memcmp(data + 2, bytes_data(latest_dtype_name), named):
        _choose_dtype(new_bytes(data + 2, named))
    dtype = latest_dtype
    cdef double expected = latest_item_size  # which cannot overflow
    for axis in range(ndim):
        expected *= load32(data + 2 + named + 4 * axis)
    _require(expected == size - start)
    if ndim == 1:
        value = new_array(load32(data + 2 + named), dtype)
    else:
        value = new_array([load32(data + 2 + named + 4 * axis) for axis in range(ndim)], dtype)
    memcpy((<Array*><PyObject*>value).data, data + start, size - start)
    return value


cdef object _read_numpy(const uint8_t* data, size_t size):
    _require(size > 0 and data[0] < 16 and size == 1 + NUMPY_SIZES[data[0]])
    kind = _kind(FIRST_NUMPY + data[0])
    if data[0] == 0:
        return kind(data[1] != 0)
    if data[0] >= 14:
        _require(load32(data + 9) <= 14 and load32(data + 9) != 3 and <int32_t>load32(data + 13) > 0)
    value = new_blank(kind)
    memcpy(scalar_data(value), data + 1, size - 1)
    return value


cdef inline int _require(bint sound) except -1:
    if not sound:
        raise ValueError
    return 0


cdef object read_scalar(uint8_t tag, const uint8_t* data, size_t size):
    """`data` is followed by SLACK readable bytes."""
    try:
        return _read(tag, data, size)
    except (ValueError, TypeError, ArithmeticError):
        raise CorruptError("a stored value is damaged") from None


cdef object _read(uint8_t tag, const uint8_t* data, size_t size):
    cdef uint64_t clock = load64(data if tag == VALUE_TIME else data + 4)
    cdef uint32_t day = load32(data)
    cdef int hour = clock >> 32 & 31, minute = clock >> 26 & 63, second = clock >> 20 & 63, micro = clock & 0xFFFFF
    if tag == VALUE_DATETIME and size >= 9:
        zone = _zone(data + 9, size - 9)
        return datetime_new(day >> 16, day >> 8 & 255, day & 255, hour, minute, second, micro, zone, clock >> 37 & 1)
    if tag == VALUE_TIME and size >= 5:
        return time_new(hour, minute, second, micro, _zone(data + 5, size - 5), clock >> 37 & 1)
    if tag == VALUE_DATE and size == 4:
        return date_new(day >> 16, day >> 8 & 255, day & 255)
    if tag == VALUE_DURATION and size == 9:
        _require(-999_999_999 <= <int32_t>day <= 999_999_999)
        return timedelta_new(<int32_t>day, clock >> 20 & 0xFFFFF, micro)
    if tag == VALUE_PATH:
        return _kind(tag)(new_text(data, size))
    if tag == VALUE_DECIMAL:
        return construct(_kind(tag), (new_text(data, size),))
    if tag == VALUE_LARGE_INT:
        return int_from_bytes(data, size, True)
    if tag == VALUE_UUID and size == 16:
        value, number = new_blank(_kind(tag)), int_from_bytes(data, size, False)
        Py_INCREF(number)
        Py_INCREF(unknown_safety)
        slot_at(value, uuid_number)[0], slot_at(value, uuid_safety)[0] = <PyObject*>number, <PyObject*>unknown_safety
        return value
    if tag == VALUE_NUMPY:
        return _read_numpy(data, size)
    _require(tag == VALUE_ARRAY)
    return _read_array(data, size)
