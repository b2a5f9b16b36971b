# What objects.h declares. There is no module.

from cpython.object cimport PyObject
from libc.stdint cimport uint8_t


cdef extern from "objects.h":
    ctypedef struct Array:
        uint8_t* data
        int ndim
        Py_ssize_t* shape
        PyObject* dtype
        int flags

    enum:
        C_CONTIGUOUS

    uint8_t* scalar_data(object)
    object new_blank(object kind)
    object new_blank_tuple(object kind, Py_ssize_t size)
    Py_ssize_t slot_offset(object descriptor)
    PyObject** slot_at(object, Py_ssize_t offset)
    bint compares_as_tuple(object)
