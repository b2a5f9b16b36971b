/* The insides of other libraries' objects, which Cython cannot spell. Each layout is part of a stable binary interface. */
#pragma once
#include <Python.h>
#include <stdint.h>
#include <structmember.h>

/* NumPy's PyArrayObject_fields, as far as it is needed. */
typedef struct {
    PyObject_HEAD
    uint8_t *data;
    int ndim;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} Array;
#define C_CONTIGUOUS 1

/* Where a NumPy scalar keeps its number. */
static inline uint8_t *scalar_data(PyObject *scalar) { return (uint8_t *)scalar + sizeof(PyObject); }

/* An instance with all its slots empty. */
static inline PyObject *new_blank(PyObject *kind) { return ((PyTypeObject *)kind)->tp_alloc((PyTypeObject *)kind, 0); }

/* An instance of a subclass of tuple, with its items still to be set. */
static inline PyObject *new_blank_tuple(PyObject *kind, Py_ssize_t size) {
    PyObject *blank = ((PyTypeObject *)kind)->tp_alloc((PyTypeObject *)kind, size);
#if PY_VERSION_HEX >= 0x030E0000
    if (blank) ((PyTupleObject *)blank)->ob_hash = -1;
#endif
    return blank;
}

/* Where instances keep the slot that this descriptor stands for, or 0 if it is no such descriptor. */
static inline Py_ssize_t slot_offset(PyObject *descriptor) {
    if (!Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) return 0;
    PyMemberDef *member = ((PyMemberDescrObject *)descriptor)->d_member;
    return member->type == T_OBJECT_EX ? member->offset : 0;
}

static inline PyObject **slot_at(PyObject *instance, Py_ssize_t offset) { return (PyObject **)((char *)instance + offset); }

static inline int compares_as_tuple(PyObject *thing) { return Py_TYPE(thing)->tp_richcompare == PyTuple_Type.tp_richcompare; }
