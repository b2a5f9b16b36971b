# cython: boundscheck=True
"""Which classes the value codec takes apart, and how a process that reads their instances finds the class.

An instance is stored as its fields and the id of a definition. That is a pickle of the class with the names of its
fields, and the id is its hash. Every process keeps the definitions that it has made or read, and a block writer states
each one before the first record that needs it. The same definition may stand for another class in the next task, so the
class is looked up afresh for each reader.

A class that has a say in how it is pickled is left to pickle.
"""

cimport cython
from cpython.contextvars cimport get_value
from libc.stdint cimport uint8_t, uint64_t

from fastmr._native.buffer cimport new_bytes
from fastmr._native.objects cimport slot_offset
from fastmr._native.scalars cimport scalar_code

import copyreg
import pickle
import sys
from contextvars import ContextVar
from enum import Enum

from xxhash import xxh3_64_intdigest

from fastmr.errors import CorruptError


cdef enum:
    MAX_CLASSES = 256  # for one task; a mapper that makes a class for each record has its values pickled
    MAX_LOADED = 4096

definitions = {}
pickler = ContextVar("pickler", default=pickle.dumps)  # For stored values. A task sets its own, in its own context.
cdef object task_mark = pickler
cdef object loaded = ContextVar("fastmr_layouts")  # (the address of the pickler, {id: Layout})
cdef dict latest_loaded = None
cdef Layout latest = None  # of those in `latest_loaded`
cdef dict FORMS = {"tuple": NAMED_TUPLE, "slots": SLOTS, "attributes": ATTRIBUTES, "enum": MEMBER}


@cython.final
cdef class Layout:
    def __init__(self, kind, form=None, tuple names=()):
        self.kind, self.names, self.form = kind, names, FORMS.get(form, PICKLED)
        self.has_dict = kind.__dictoffset__ != 0
        if self.form == MEMBER:
            self.members = dict(kind.__members__)
        for index, name in enumerate(names[:MAX_FIELDS] if self.form == SLOTS else ()):
            self.offsets[index] = slot_offset(getattr(kind, name, None))


@cython.final
cdef class Pickling:
    """Wraps a function that pickles values and classes. Given as `dumps`, it lets the codec take instances apart."""

    def __init__(self, dumps):
        self.dumps, self.layouts, self.latest = dumps, {}, Layout(object)

    def __call__(self, value):
        return self.dumps(value)

    cdef Layout layout_of(self, object kind):
        layout = self.layouts.get(kind)
        if layout is None:
            dumps = self.dumps if len(self.layouts) < MAX_CLASSES else None
            layout = _new_layout(kind, dumps)
            if dumps is not None or (<Layout>layout).form == SCALAR:
                self.layouts[kind] = layout
        self.latest = <Layout>layout
        return <Layout>layout


cdef Layout _new_layout(object kind, object dumps):
    cdef Layout layout = Layout(kind)
    layout.code = scalar_code(kind)
    if layout.code >= 0:
        layout.form = SCALAR
        return layout
    shape = None if dumps is None else _shape(kind)
    if shape is None:
        return layout
    try:
        definition = dumps((kind, *shape))
    except Exception:  # pickling the value will say why
        return layout
    layout = Layout(kind, *shape)
    layout.id = xxh3_64_intdigest(definition) & 0xFFFFFFFFFFFF
    if definitions.setdefault(layout.id, definition) != definition:
        return Layout(kind)
    _forget(layout.id)
    _loaded()[layout.id] = layout
    return layout


cdef object _shape(object kind):
    """The form and the names of the fields, or None."""
    if kind in copyreg.dispatch_table:
        return None
    if issubclass(kind, Enum):
        return "enum", ()
    struct = getattr(sys.modules.get("msgspec"), "Struct", None)
    base = struct if struct is not None and issubclass(kind, struct) else object
    for hook in ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs_ex__"):
        method = getattr(kind, hook, None)
        if method is not getattr(base, hook, None) and getattr(method, "__module__", None) != "dataclasses":
            return None
    if issubclass(kind, tuple):
        made = getattr(kind.__getnewargs__, "__module__", None) == "collections"
        return ("tuple", tuple(kind._fields)) if made else None
    if base is struct:
        names = slots = kind.__struct_fields__
    elif hasattr(kind, "__dataclass_fields__") and kind.__new__ is object.__new__:
        names = tuple([sys.intern(field.name) for field in sys.modules["dataclasses"].fields(kind)])
        slots = copyreg._slotnames(kind)
    else:
        return None
    if kind.__dictoffset__:
        plain = not slots and not any([hasattr(getattr(kind, name, None), "__set__") for name in names])
        return ("attributes", names) if plain and base is object else None
    whole = set(slots) == set(names) and all([slot_offset(getattr(kind, name, None)) for name in names])
    return ("slots", names) if whole and len(names) <= MAX_FIELDS else None


cdef dict _loaded():
    """Those of the running task, which has its own copy of a script's classes, or of this thread outside any task."""
    current = get_value(task_mark)
    cdef Py_ssize_t owner = <Py_ssize_t><void*>current
    held = <tuple>get_value(loaded)
    if held is None or <Py_ssize_t>held[0] != owner or len(<dict>held[1]) > MAX_LOADED:
        held = owner, {}
        loaded.set(held)
    return <dict>held[1]


cdef int _forget(uint64_t id) except -1:
    global latest_loaded
    latest_loaded = None
    _loaded().pop(id, None)
    return 0


cdef Layout layout_for(uint64_t id):
    global latest, latest_loaded
    cdef dict layouts = _loaded()
    if layouts is latest_loaded and latest.id == id:
        return latest
    key = id
    layout = layouts.get(key)
    if layout is None:
        if key not in definitions:
            raise CorruptError("a stored value is of a class that was not stated")
        kind, form, names = pickle.loads(definitions[key])
        shape = _shape(kind)
        changed = shape is None or shape[1] != names
        layout = layouts[key] = Layout(kind, form if changed else shape[0], names)
        (<Layout>layout).changed, (<Layout>layout).id = changed, id
    latest, latest_loaded = <Layout>layout, layouts
    return <Layout>layout


cdef int define(const uint8_t* data, size_t size, set seen) except -1:
    """Take in a stated id and definition, unless the reader has `seen` it."""
    if size <= ID_SIZE:
        raise CorruptError("a stored class is damaged")
    key = load_id(data)
    if key not in seen:
        seen.add(key)
        definition = new_bytes(data + ID_SIZE, size - ID_SIZE)
        if definitions.setdefault(key, definition) != definition:
            raise CorruptError("two stored classes have one id")
        _forget(key)
    return 0
