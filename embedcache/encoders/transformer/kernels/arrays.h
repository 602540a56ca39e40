/* Taking NumPy arrays from Python, with their types and shapes checked. */

#pragma once

#include <Python.h>

#include "kernels.h"

#define ANY -1
#define MOST_ARRAYS 20

/* The arrays of one call. After the first that does not fit, `failed` is set with the exception. */
typedef struct {
    Py_buffer views[MOST_ARRAYS];
    int count;
    bool failed;
} Arrays;

static void require(Arrays *arrays, bool holds, const char *message) {
    if (holds || arrays->failed) return;
    PyErr_SetString(PyExc_ValueError, message);
    arrays->failed = true;
}

/* `types` are the format characters that will do. Each ANY in `shape` becomes the array's size. */
static Py_buffer *view_of(Arrays *arrays, PyObject *array, int flags, const char *types, int size,
                          int dimensions, isize *shape) {
    Py_buffer *view = &arrays->views[arrays->count];
    if (arrays->failed || PyObject_GetBuffer(array, view, flags | PyBUF_FORMAT)) {
        arrays->failed = true;
        return NULL;
    }
    arrays->count++;
    bool fits = view->ndim == dimensions && view->itemsize == size && strchr(types, *view->format);
    for (int axis = 0; fits && axis < dimensions; axis++) {
        if (shape[axis] == ANY) shape[axis] = view->shape[axis];
        fits = shape[axis] == view->shape[axis];
    }
    require(arrays, fits, "an array has the wrong type or shape");
    return fits ? view : NULL;
}

static void *data_of(Py_buffer *view) { return view ? view->buf : NULL; }

#define READ PyBUF_C_CONTIGUOUS
#define WRITE (PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)

/* A float32 matrix. A size that is ANY is filled in. */
static float *matrix(Arrays *arrays, PyObject *array, int flags, isize *rows, isize *columns) {
    isize shape[] = {*rows, *columns};
    float *data = data_of(view_of(arrays, array, flags, "f", 4, 2, shape));
    *rows = shape[0], *columns = shape[1];
    require(arrays, *columns > 0, "a matrix has no columns");
    return data;
}

static float *sized(Arrays *arrays, PyObject *array, int flags, isize rows, isize columns) {
    return matrix(arrays, array, flags, &rows, &columns);
}

static Heads heads_of(Arrays *arrays, PyObject *array, isize *shape) {
    Py_buffer *view = view_of(arrays, array, PyBUF_STRIDES, "f", 4, 3, shape);
    if (!view) return (Heads){0};
    require(arrays, shape[2] == 1 || view->strides[2] == 4, "a head's values must be adjacent");
    return (Heads){view->buf, view->strides[0] / 4, view->strides[1] / 4};
}

static void check_precision(Arrays *arrays, int precision) {
    bool known = precision == FP32 || precision == INT8 || (precision == BF16 && HAS_BF16);
    require(arrays, known, "this instruction set lacks the precision");
}

static PyObject *released(Arrays *arrays, bool had_memory) {
    while (arrays->count) PyBuffer_Release(&arrays->views[--arrays->count]);
    if (arrays->failed) return NULL;
    return had_memory ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

#define RUN(kernel, job)                                                                           \
    bool had_memory = true;                                                                        \
    if (!arrays.failed) {                                                                          \
        PyThreadState *state = PyEval_SaveThread();                                                \
        had_memory = kernel(&job, MAX(1, threads));                                                \
        PyEval_RestoreThread(state);                                                               \
    }                                                                                              \
    return released(&arrays, had_memory)
