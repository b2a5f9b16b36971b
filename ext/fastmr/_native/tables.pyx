"""Looks through large Python data without copying it: how large it is, and whether it has changed."""

from cpython.dict cimport PyDict_Next
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport Py_TYPE, PyObject

cdef enum:
    MAX_DEPTH = 32
    MAX_SIZE = 1 << 30


def plain_size(value):
    """Roughly the bytes of a value that is made of built-in types alone, counting a shared part each time.

    It is -1 for any other value, and for one that is very deep or very large, as one that holds itself is.
    """
    return _add_size(value, 0, 0)


cdef Py_ssize_t _add_size(object value, Py_ssize_t size, int depth) except -2:
    kind = type(value)
    size += 8
    if depth > MAX_DEPTH or size > MAX_SIZE:
        return -1
    if kind is str or kind is bytes:
        return size + len(value)
    if kind is int or kind is float or kind is bool or value is None:
        return size
    if kind is dict:
        for name, item in (<dict>value).items():
            size = _add_size(name, size, depth + 1)
            if size >= 0:
                size = _add_size(item, size, depth + 1)
            if size < 0:
                break
        return size
    if kind is list or kind is tuple or kind is set or kind is frozenset:
        for item in value:
            size = _add_size(item, size, depth + 1)
            if size < 0:
                break
        return size
    return -1


cdef class Snapshot:
    """What each container under `root` refers to. It keeps all of that alive, so equal addresses mean equal objects.

    `classify(type)` says "leaf" of a type that cannot change, "container" of one whose whole state the garbage
    collector sees, or anything else. Objects of the last kind are not entered, and are listed in `others`.
    """

    cdef readonly list containers
    cdef readonly list others
    cdef list _parts
    """Each container's parts, followed by the container itself."""

    def __init__(self, root, classify):
        cdef dict kinds = {}
        cdef set seen = set()
        self.containers, self.others, self._parts = [], [], [root]
        for part in self._parts:  # It grows meanwhile.
            kind = kinds.get(type(part))
            if kind is None:
                kind = kinds[type(part)] = classify(type(part))
            if kind == "leaf" or id(part) in seen:
                continue
            seen.add(id(part))
            if kind == "container":
                self.containers.append(part)
                _visit(<PyObject*>part, _append, <void*>self._parts)
                self._parts.append(part)
            else:
                self.others.append(part)

    def unchanged(self):
        """Whether every container still holds the same objects in the same order."""
        cdef Py_ssize_t index
        cdef PyObject* container
        cdef Cursor cursor = Cursor(<PyObject*>self._parts, 1)
        for index in range(len(self.containers)):
            container = PyList_GET_ITEM(self.containers, index)
            if _visit(container, _differs, &cursor) or _differs(container, &cursor):
                return False
        return True


cdef struct Cursor:
    PyObject* parts  # a list, borrowed
    Py_ssize_t next


ctypedef int (*Visitor)(PyObject*, void*) except -1


cdef inline int _visit(PyObject* container, Visitor visitor, void* state) except -1:
    """Call `visitor` on each part until it returns non-zero, and return that. All references are borrowed."""
    cdef Py_ssize_t position = 0
    cdef PyObject* name
    cdef PyObject* item
    if isinstance(<object>container, dict):  # The collector passes over keys that are all str.
        while PyDict_Next(<object>container, &position, &name, &item):
            if visitor(name, state) or visitor(item, state):
                return 1
        if type(<object>container) is dict:
            return 0
    return Py_TYPE(<object>container).tp_traverse(container, visitor, state)


cdef int _append(PyObject* part, void* parts) except -1:
    (<list>parts).append(<object>part)
    return 0


cdef inline int _differs(PyObject* part, void* state) except -1:
    cdef Cursor* cursor = <Cursor*>state
    cursor.next += 1
    if cursor.next > PyList_GET_SIZE(<object>cursor.parts):
        return 1
    return PyList_GET_ITEM(<object>cursor.parts, cursor.next - 1) != part
