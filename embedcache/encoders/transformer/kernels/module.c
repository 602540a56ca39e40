/* The kernels as Python functions of NumPy arrays. Every shape is checked here, before the GIL is
 * released. setup.py builds this once for each instruction set, under the name MODULE. */

#include <Python.h>

#include "kernels.h"

#define ANY -1
#define MOST_ARRAYS 6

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

#define RUN(kernel, job)                                          \
    bool had_memory = true;                                       \
    if (!arrays.failed) {                                         \
        Py_BEGIN_ALLOW_THREADS                                    \
        had_memory = kernel(&job, MAX(1, threads));               \
        Py_END_ALLOW_THREADS                                      \
    }                                                             \
    return released(&arrays, had_memory)

static PyObject *call_linear(PyObject *module, PyObject *arguments) {
    PyObject *inputs, *shaping, *weights, *columns, *outputs;
    int precision, ending, threads;
    if (!PyArg_ParseTuple(arguments, "iOOOOiOi", &precision, &inputs, &shaping, &weights, &columns,
                          &ending, &outputs, &threads))
        return NULL;
    Arrays arrays = {.count = 0};
    Linear layer = {precision, ending, ANY, ANY, ANY};
    check_precision(&arrays, precision);
    if (arrays.failed) return NULL;
    layer.inputs = matrix(&arrays, inputs, READ, &layer.rows, &layer.in);
    layer.outputs = matrix(&arrays, outputs, WRITE, &layer.rows, &layer.out);
    isize shape[] = {divide_up(layer.out, PANEL), words_for(layer.in, precision), PANEL};
    layer.weights = data_of(view_of(&arrays, weights, READ, "il", 4, 3, shape));
    layer.columns = sized(&arrays, columns, READ, 3, round_up(layer.out, PANEL));
    if (precision == INT8) layer.shaping = sized(&arrays, shaping, READ, 2, layer.in);
    RUN(linear, layer);
}

static PyObject *call_quantise(PyObject *module, PyObject *arguments) {
    PyObject *inputs, *shaping, *bytes, *scales;
    int threads;
    if (!PyArg_ParseTuple(arguments, "OOOOi", &inputs, &shaping, &bytes, &scales, &threads))
        return NULL;
    Arrays arrays = {.count = 0};
    Linear layer = {INT8, STORE, ANY, ANY};
    layer.inputs = matrix(&arrays, inputs, READ, &layer.rows, &layer.in);
    layer.shaping = sized(&arrays, shaping, READ, 2, layer.in);
    layer.bytes = data_of(view_of(&arrays, bytes, WRITE, "B", 1, 2, (isize[]){layer.rows, layer.in}));
    layer.scales = sized(&arrays, scales, WRITE, layer.rows, 2);
    RUN(quantise, layer);
}

static PyObject *call_finish(PyObject *module, PyObject *arguments) {
    PyObject *products, *scales, *columns, *outputs;
    int ending, threads;
    if (!PyArg_ParseTuple(arguments, "OOOiOi", &products, &scales, &columns, &ending, &outputs,
                          &threads))
        return NULL;
    Arrays arrays = {.count = 0};
    Linear layer = {INT8, ending, ANY, ANY, ANY};
    layer.products = matrix(&arrays, products, READ, &layer.rows, &layer.out);
    layer.scales = sized(&arrays, scales, READ, layer.rows, 2);
    layer.columns = sized(&arrays, columns, READ, 3, round_up(layer.out, PANEL));
    layer.outputs = sized(&arrays, outputs, WRITE, layer.rows, layer.out);
    RUN(finish, layer);
}

static PyObject *call_norm(PyObject *module, PyObject *arguments) {
    PyObject *inputs, *weight, *bias, *outputs;
    float eps;
    int centred, threads;
    if (!PyArg_ParseTuple(arguments, "OOOfpOi", &inputs, &weight, &bias, &eps, &centred, &outputs,
                          &threads))
        return NULL;
    Arrays arrays = {.count = 0};
    Norm job = {ANY, ANY, .eps = eps, .centred = centred};
    job.inputs = matrix(&arrays, inputs, READ, &job.rows, &job.width);
    job.outputs = sized(&arrays, outputs, WRITE, job.rows, job.width);
    job.weight = data_of(view_of(&arrays, weight, READ, "f", 4, 1, &job.width));
    if (bias != Py_None) job.bias = data_of(view_of(&arrays, bias, READ, "f", 4, 1, &job.width));
    RUN(norm, job);
}

static PyObject *call_attend(PyObject *module, PyObject *arguments) {
    PyObject *q, *k, *v, *bounds, *bias, *outputs;
    Py_ssize_t left, right;
    int precision, threads;
    if (!PyArg_ParseTuple(arguments, "iOOOO(nn)OOi", &precision, &q, &k, &v, &bounds, &left, &right,
                          &bias, &outputs, &threads))
        return NULL;
    Arrays arrays = {.count = 0};
    Attention job = {precision};
    isize shape[] = {ANY, ANY, ANY}, count = ANY;
    check_precision(&arrays, precision);
    job.q = heads_of(&arrays, q, shape), job.k = heads_of(&arrays, k, shape);
    job.v = heads_of(&arrays, v, shape);
    job.outputs = data_of(view_of(&arrays, outputs, WRITE, "f", 4, 3, shape));
    job.bounds = data_of(view_of(&arrays, bounds, READ, "lq", 8, 1, &count));
    job.windows = count - 1, job.heads = shape[1], job.width = shape[2];
    const char *misfit = "the windows must lie end to end over all the tokens";
    require(&arrays, count > 0 && !job.bounds[0] && job.bounds[job.windows] == shape[0], misfit);
    for (isize window = 0; !arrays.failed && window < job.windows; window++) {
        require(&arrays, job.bounds[window] <= job.bounds[window + 1], misfit);
        job.longest = MAX(job.longest, job.bounds[window + 1] - job.bounds[window]);
    }
    job.left = left < 0 ? job.longest : MIN(left, job.longest);
    job.right = right < 0 ? job.longest : MIN(right, job.longest);
    if (bias != Py_None) {
        isize sizes[] = {job.heads, ANY, ANY};
        job.bias = data_of(view_of(&arrays, bias, READ, "f", 4, 3, sizes));
        job.bias_size = sizes[1];
        require(&arrays, sizes[1] == sizes[2] && sizes[1] >= job.longest, "the bias is too short");
    }
    RUN(attend, job);
}

static PyObject *share_threads(PyObject *module, PyObject *address) {
    openmp_parallel = (Parallel)PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"linear", call_linear, METH_VARARGS,
     "(precision, inputs, shaping, weights, columns, ending, outputs, threads)"},
    {"quantise", call_quantise, METH_VARARGS, "(inputs, shaping, bytes, scales, threads)"},
    {"finish", call_finish, METH_VARARGS, "(products, scales, columns, ending, outputs, threads)"},
    {"norm", call_norm, METH_VARARGS, "(inputs, weight, bias, eps, centred, outputs, threads)"},
    {"attend", call_attend, METH_VARARGS,
     "(precision, q, k, v, bounds, reach, bias, outputs, threads)"},
    {"share_threads", share_threads, METH_O, "(the address of torch's GOMP_parallel)"},
    {NULL},
};

#define JOIN(a, b) a##b
#define INITIALISER(name) JOIN(PyInit_, name)

PyMODINIT_FUNC INITIALISER(MODULE)(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernels", NULL, -1, methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddIntMacro(module, PANEL) || PyModule_AddIntMacro(module, HAS_BF16) ||
                   PyModule_AddIntMacro(module, WEIGHT_LEVELS)))
        Py_CLEAR(module);
    return module;
}
