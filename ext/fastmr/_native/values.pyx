"""The value codec. Each encoding says where it ends, so a key's values are simply joined.

Exact built-in types are encoded here, with the help of scalars.pyx and classes.pyx. Anything else is pickled, and so is
a container that is deep or large: pickle copes with cycles and with parts that are shared many times over.
"""

from cpython.dict cimport PyDict_Next
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject, PyObject_GenericSetAttr, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.set cimport PySet_Add
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, qsort
from libc.string cimport memmove

from fastmr._native.buffer cimport (
    Buffer,
    append,
    append_byte,
    ascii_data,
    ascii_size,
    bits_double,
    bytes_data,
    bytes_size,
    compare,
    encode_str,
    is_ascii,
    likely,
    load64,
    new_bytes,
    new_text,
    peek_small_int,
    read_varint,
    reserve,
    store64,
    unlikely,
)
from fastmr._native.classes cimport (
    ATTRIBUTES,
    ID_SIZE,
    MEMBER,
    NAMED_TUPLE,
    PICKLED,
    SCALAR,
    SLOTS,
    Layout,
    Pickling,
    layout_for,
    load_id,
)
from fastmr._native.objects cimport new_blank, new_blank_tuple, slot_at
from fastmr._native.scalars cimport read_scalar, write_scalar

import pickle

from fastmr.errors import CorruptError, InputError


cdef extern from "Python.h":
    object new_frozenset "PyFrozenSet_New"(PyObject*)
    object new_object "PyBaseObject_Type.tp_new"(PyTypeObject*, tuple, PyObject*)
    object dict_of "PyObject_GenericGetDict"(object, void*)

cdef enum:
    MAX_DEPTH = 16
    MAX_CONTAINER = 64 * 1024
    TOO_COMPLEX = 1
    UNFIT = 2

cdef Pickling scalars_only = Pickling(None)


def encode_value(value, dumps=None):
    cdef Buffer out = Buffer(NULL, 0, 0)
    try:
        write_value(&out, value, dumps or Pickling(pickle.dumps))
        return new_bytes(out.data, out.size)
    finally:
        free(out.data)


def decode_value(bytes data not None):
    cdef Buffer padded = Buffer(NULL, 0, 0)
    cdef Cursor cursor
    try:
        append(&padded, bytes_data(data), bytes_size(data))
        cursor = Cursor(padded.data, padded.data + padded.size)
        return read_value(&cursor)
    finally:
        free(padded.data)


cdef int write_value(Buffer* out, object value, object dumps) except -1:
    """Instances of the user's classes are taken apart only if `dumps` is a `Pickling`."""
    cdef size_t start = out.size
    if _write(out, value, dumps, 0, start + MAX_CONTAINER) == TOO_COMPLEX:
        out.size = start
        _write_bytes(out, VALUE_PICKLE, dumps(value))
    return 0


cdef inline int _write_bytes(Buffer* out, uint8_t tag, bytes data) except -1:
    return write_sized(out, tag, bytes_data(data), bytes_size(data))


cdef inline int _write(Buffer* out, object value, object dumps, int depth, size_t limit) except -1:
    cdef int64_t number = 0
    if unlikely(out.size > limit or depth > MAX_DEPTH):
        return TOO_COMPLEX
    if peek_small_int(value, &number):
        return write_int_value(out, number)
    if type(value) is str and is_ascii(value):
        return write_sized(out, VALUE_STR, ascii_data(value), ascii_size(value))
    if type(value) is float:
        return write_float_value(out, PyFloat_AS_DOUBLE(value))
    return _write_other(out, value, dumps, depth, limit)


cdef int _write_other(Buffer* out, object value, object dumps, int depth, size_t limit) except -1:
    cdef int overflow = 0
    cdef int64_t number
    cdef size_t count
    if type(value) is tuple:
        write_count(out, VALUE_TUPLE, PyTuple_GET_SIZE(value))
        return _write_items(out, value, dumps, depth + 1, limit)
    if value is None:
        return append_byte(out, VALUE_NONE)
    if type(value) is int:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        return write_scalar(out, VALUE_LARGE_INT, value) - 1 if overflow else write_int_value(out, number)
    if type(value) is str:
        return _write_bytes(out, VALUE_STR, encode_str(value, "utf-8", "surrogatepass"))
    if type(value) is bytes:
        return _write_bytes(out, VALUE_BYTES, value)
    if type(value) is bool:
        return append_byte(out, VALUE_TRUE if value is True else VALUE_FALSE)
    if type(value) is list:
        count = len(<list>value)
        write_count(out, VALUE_LIST, count)
        for item in <list>value:
            count -= 1
            if _write(out, item, dumps, depth + 1, limit):
                return TOO_COMPLEX
        return count != 0  # pickling an item changed the list
    if type(value) is dict:
        write_count(out, VALUE_DICT, len(<dict>value))
        for name, item in (<dict>value).items():
            if _write(out, name, dumps, depth + 1, limit) or _write(out, item, dumps, depth + 1, limit):
                return TOO_COMPLEX
        return 0
    if type(value) is set or type(value) is frozenset:
        return _write_set(out, value, dumps, depth + 1, limit)

    cdef Pickling pickling = <Pickling>dumps if type(dumps) is Pickling else scalars_only
    cdef Layout layout = pickling.latest if pickling.latest.kind is type(value) else pickling.layout_of(type(value))
    cdef size_t start = out.size
    if layout.form == SCALAR:
        if write_scalar(out, layout.code, value):
            return 0
    elif layout.form != PICKLED:
        number = _write_instance(out, layout, value, dumps, depth + 1, limit)
        if number != UNFIT:
            return number
        out.size = start
    return _write_bytes(out, VALUE_PICKLE, dumps(value))


cdef inline int _write_items(Buffer* out, object items, object dumps, int depth, size_t limit) except -1:
    cdef Py_ssize_t i
    for i in range(PyTuple_GET_SIZE(items)):
        if _write(out, <object>PyTuple_GET_ITEM(items, i), dumps, depth, limit):
            return TOO_COMPLEX
    return 0


cdef int _write_instance(Buffer* out, Layout layout, object value, object dumps, int depth, size_t limit) except -1:
    """Returns UNFIT for one that holds more or less than its fields."""
    cdef Py_ssize_t i, position = 0, count = 1 if layout.form == MEMBER else PyTuple_GET_SIZE(layout.names)
    cdef PyObject* name
    cdef PyObject* field
    write_count(out, VALUE_OBJECT, count)
    store64(reserve(out, 8), layout.id)
    out.size += ID_SIZE
    if layout.form == NAMED_TUPLE:
        if PyTuple_GET_SIZE(value) != count or (layout.has_dict and value.__dict__):
            return UNFIT
        return _write_items(out, value, dumps, depth, limit)
    if layout.form == MEMBER:
        item = value._name_
        if layout.members.get(item) is not value:  # such as several flags
            item = value._value_
            if type(item) is not int:
                return UNFIT
        return _write(out, item, dumps, depth, limit)
    attributes = dict_of(value, NULL) if layout.form == ATTRIBUTES else None
    if attributes is not None and (type(attributes) is not dict or len(<dict>attributes) != count):
        return UNFIT
    for i in range(count):
        if attributes is None:
            field = slot_at(value, layout.offsets[i])[0]
        elif not PyDict_Next(attributes, &position, &name, &field):
            return UNFIT
        elif name != PyTuple_GET_ITEM(layout.names, i) and <object>name != layout.names[i]:
            return UNFIT
        if field == NULL:
            return UNFIT
        item = <object>field
        if _write(out, item, dumps, depth, limit):
            return TOO_COMPLEX
    return 0


cdef struct Span:
    const uint8_t* data
    size_t size


cdef int _compare_spans(const void* a, const void* b) noexcept nogil:
    return compare((<Span*>a).data, (<Span*>a).size, (<Span*>b).data, (<Span*>b).size)


cdef int _write_set(Buffer* out, object members, object dumps, int depth, size_t limit) except -1:
    """In the order of their bytes, since the set's own differs from process to process."""
    cdef size_t i, j, count = len(members), written = 0
    write_count(out, VALUE_SET if type(members) is set else VALUE_FROZENSET, count)
    cdef size_t start = out.size
    for member in members:
        written += 1
        if _write(out, member, dumps, depth, limit):
            return TOO_COMPLEX
    if count < 2 or written != count:
        return written != count
    cdef size_t size = out.size - start
    reserve(out, size + 32 + count * sizeof(Span))  # a copy and the spans go past the end
    cdef Span* spans = <Span*>(out.data + ((out.size + size + 31) & ~<size_t>15))
    cdef Cursor cursor = Cursor(out.data + out.size, out.data + out.size + size)
    memmove(out.data + out.size, out.data + start, size)
    for i in range(count):
        spans[i].data = cursor.at
        skip_value(&cursor)
        spans[i].size = cursor.at - spans[i].data
        j = i if count <= 8 else 0
        while j and _compare_spans(&spans[j], &spans[j - 1]) < 0:
            spans[j], spans[j - 1] = spans[j - 1], spans[j]
            j -= 1
    if count > 8:
        qsort(spans, count, sizeof(Span), _compare_spans)
    for i in range(count):
        memmove(out.data + start, spans[i].data, spans[i].size)
        start += spans[i].size
    return 0


cdef inline bint _is_container(uint8_t tag) noexcept:
    return VALUE_TUPLE <= tag <= VALUE_DICT or VALUE_OBJECT <= tag <= VALUE_FROZENSET


cdef inline Py_ssize_t _start(Cursor* cursor, int depth) except -1:
    """Pass the next value's tag, length and class. Returns the bytes, or for a container the items, that follow."""
    cdef uint8_t tag = cursor.at[0]
    cdef size_t size = 0
    cursor.at += 1
    if VALUE_STR <= tag <= VALUE_DICT or VALUE_OBJECT <= tag <= VALUE_ARRAY:
        if likely(cursor.at[0] < 128):
            size = cursor.at[0]
            cursor.at += 1
        else:
            cursor.at = read_varint(cursor.at, &size)
        if tag == VALUE_OBJECT:
            cursor.at += ID_SIZE
    elif VALUE_INT16 <= tag <= VALUE_FLOAT:
        size = min(2 << (tag - VALUE_INT16), 8)
    if unlikely(<Py_ssize_t>size > cursor.end - cursor.at or depth > MAX_DEPTH):
        raise CorruptError("a stored value is damaged")
    return size


cdef object read_value(Cursor* cursor):
    return _read(cursor, 0)


cdef object _read(Cursor* cursor, int depth):
    cdef const uint8_t* start = cursor.at
    cdef uint8_t tag = start[0]
    cdef Py_ssize_t size = _start(cursor, depth)
    cdef int64_t number = 0
    if _is_container(tag):
        return _read_container(cursor, tag, size, depth + 1)
    cursor.at += size
    if peek_int(start, &number):
        return number
    if tag == VALUE_STR:
        return new_text(cursor.at - size, size)
    if tag == VALUE_FLOAT:
        return bits_double(load64(start + 1))
    if tag == VALUE_BYTES:
        return new_bytes(cursor.at - size, size)
    if tag == VALUE_NONE:
        return None
    if tag == VALUE_FALSE or tag == VALUE_TRUE:
        return tag == VALUE_TRUE
    if tag == VALUE_PICKLE:
        return pickle.loads(new_bytes(cursor.at - size, size))
    return read_scalar(tag, cursor.at - size, size)


cdef inline object _fill(object blank, Cursor* cursor, Py_ssize_t count, int depth):
    cdef Py_ssize_t i
    for i in range(count):
        item = _read(cursor, depth)
        Py_INCREF(item)
        PyTuple_SET_ITEM(blank, i, item)
    return blank


cdef object _read_container(Cursor* cursor, uint8_t tag, Py_ssize_t count, int depth):
    cdef Py_ssize_t i, _i
    if tag == VALUE_TUPLE:
        return _fill(PyTuple_New(count), cursor, count, depth)
    if tag == VALUE_OBJECT:
        return _read_instance(cursor, layout_for(load_id(cursor.at - ID_SIZE)), count, depth)
    if tag == VALUE_LIST:
        items = PyList_New(count)
        for i in range(count):
            item = _read(cursor, depth)
            Py_INCREF(item)
            PyList_SET_ITEM(items, i, item)
        return items
    if tag == VALUE_DICT:
        fields = {}
        for _i in range(count):
            name = _read(cursor, depth)
            fields[name] = _read(cursor, depth)
        return fields
    members = set() if tag == VALUE_SET else new_frozenset(NULL)
    for _i in range(count):
        PySet_Add(members, _read(cursor, depth))
    return members


cdef object _read_instance(Cursor* cursor, Layout layout, Py_ssize_t count, int depth):
    cdef Py_ssize_t i
    if count != (1 if layout.form == MEMBER else PyTuple_GET_SIZE(layout.names)):
        raise CorruptError("a stored value is damaged")
    if layout.form == MEMBER:
        item = _read(cursor, depth)
        return layout.members[item] if type(item) is str else layout.kind(item)
    if unlikely(layout.changed):
        return _rebuilt(layout.kind, dict(zip(layout.names, _fill(PyTuple_New(count), cursor, count, depth))))
    if layout.form == NAMED_TUPLE:
        return _fill(new_blank_tuple(layout.kind, count), cursor, count, depth)
    value = new_blank(layout.kind) if layout.form == SLOTS else new_object(<PyTypeObject*>layout.kind, (), NULL)
    for i in range(count):
        item = _read(cursor, depth)
        if layout.form == SLOTS:
            Py_INCREF(item)
            slot_at(value, layout.offsets[i])[0] = <PyObject*>item
        else:
            PyObject_GenericSetAttr(value, <object>PyTuple_GET_ITEM(layout.names, i), item)
    return value


cdef object _rebuilt(object kind, dict fields):
    """An instance of a class that has changed since it was stored."""
    try:
        return kind(**fields)
    except TypeError as error:
        raise InputError(
            f"A stored {kind.__qualname__} has the fields {', '.join(fields)}, which no longer fit the class: {error}"
        ) from None


cdef int skip_value(Cursor* cursor) except -1:
    cdef Py_ssize_t left = 1, size
    cdef uint8_t tag
    while left:
        tag = cursor.at[0]
        size = _start(cursor, 0)
        left -= 1
        if _is_container(tag):
            left += 2 * size if tag == VALUE_DICT else size
        else:
            cursor.at += size
    return 0


cdef int next_class(Cursor* cursor) except -1:
    """Move on to just past the id of the next instance, at any depth, or return 0."""
    cdef Py_ssize_t size
    cdef uint8_t tag
    while cursor.at < cursor.end:
        tag = cursor.at[0]
        size = _start(cursor, 0)
        if tag == VALUE_OBJECT:
            return 1
        if not _is_container(tag):
            cursor.at += size
    return 0
