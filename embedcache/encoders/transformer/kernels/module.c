/* The kernels as Python functions of NumPy arrays. Every shape is checked here, before the GIL is
 * released. setup.py builds this once for each instruction set, under the name MODULE. */

#include "arrays.h"

/* From (precision, shaping, weights, columns, out). */
static Linear linear_of(Arrays *arrays, PyObject *part, isize in) {
    PyObject *shaping, *weights, *columns;
    int precision = FP32;
    isize out;
    if (!arrays->failed &&
        !PyArg_ParseTuple(part, "iOOOn", &precision, &shaping, &weights, &columns, &out))
        arrays->failed = true;
    check_precision(arrays, precision);
    if (arrays->failed) return (Linear){0};
    require(arrays, out > 0, "a matrix has no columns");
    Linear layer = {precision, .in = in, .out = out, .in_stride = in, .out_stride = out};
    isize shape[] = {divide_up(out, PANEL), words_for(in, precision), PANEL};
    layer.weights = data_of(view_of(arrays, weights, READ, "il", 4, 3, shape));
    layer.columns = sized(arrays, columns, READ, 3, round_up(out, PANEL));
    if (precision == INT8) layer.shaping = sized(arrays, shaping, READ, 2, in);
    return layer;
}

/* From (weight, bias or None, eps, centred). */
static Norm norm_of(Arrays *arrays, PyObject *part, isize width) {
    PyObject *weight, *bias;
    int centred;
    Norm job = {.width = width};
    if (!arrays->failed && !PyArg_ParseTuple(part, "OOfp", &weight, &bias, &job.eps, &centred))
        arrays->failed = true;
    if (arrays->failed) return job;
    job.centred = centred;
    job.weight = data_of(view_of(arrays, weight, READ, "f", 4, 1, &width));
    if (bias != Py_None) job.bias = data_of(view_of(arrays, bias, READ, "f", 4, 1, &width));
    return job;
}

/* Where each window starts, and where the last ends. */
static const int64_t *bounds_of(Arrays *arrays, PyObject *array, isize tokens, isize *windows) {
    isize count = ANY;
    const int64_t *bounds = data_of(view_of(arrays, array, READ, "lq", 8, 1, &count));
    bool fits = bounds && count > 0 && bounds[0] == 0 && bounds[count - 1] == tokens;
    for (isize at = 1; fits && at < count; at++) fits = bounds[at - 1] <= bounds[at];
    require(arrays, fits, "the windows must lie end to end over all the tokens");
    *windows = fits ? count - 1 : 0;
    return bounds;
}

/* From (precision, bounds, (left, right), bias or None), for (tokens, heads, width). */
static Attention attention_of(Arrays *arrays, PyObject *part, const isize *shape) {
    PyObject *bounds, *bias;
    int precision = FP32;
    isize left, right;
    if (!arrays->failed &&
        !PyArg_ParseTuple(part, "iO(nn)O", &precision, &bounds, &left, &right, &bias))
        arrays->failed = true;
    check_precision(arrays, precision);
    if (arrays->failed) return (Attention){0};
    Attention job = {precision, .heads = shape[1], .width = shape[2]};
    require(arrays, job.width > 0, "a head has no channels");
    job.bounds = bounds_of(arrays, bounds, shape[0], &job.windows);
    for (isize window = 0; window < job.windows; window++)
        job.longest = MAX(job.longest, job.bounds[window + 1] - job.bounds[window]);
    job.left = left < 0 ? job.longest : MIN(left, job.longest);
    job.right = right < 0 ? job.longest : MIN(right, job.longest);
    if (bias != Py_None) {
        isize sizes[] = {job.heads, ANY, ANY};
        job.bias = data_of(view_of(arrays, bias, READ, "f", 4, 3, sizes));
        job.bias_size = sizes[1];
        require(arrays, sizes[1] == sizes[2] && sizes[1] >= job.longest, "the bias is too short");
    }
    return job;
}

static PyObject *call_linear(PyObject *module, PyObject *arguments) {
    PyObject *part, *inputs, *outputs;
    int ending, threads;
    if (!PyArg_ParseTuple(arguments, "OOiOi", &part, &inputs, &ending, &outputs, &threads))
        return NULL;
    Arrays arrays = {.count = 0};
    isize rows = ANY, in = ANY;
    const float *data = matrix(&arrays, inputs, READ, &rows, &in);
    Linear layer = linear_of(&arrays, part, in);
    layer.ending = ending, layer.rows = rows, layer.inputs = data;
    layer.outputs = sized(&arrays, outputs, WRITE, rows, layer.out);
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
    layer.bytes =
        data_of(view_of(&arrays, bytes, WRITE, "B", 1, 2, (isize[]){layer.rows, layer.in}));
    layer.scales = sized(&arrays, scales, WRITE, layer.rows, 2);
    layer.in_stride = layer.in;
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
    layer.out_stride = layer.out;
    RUN(finish, layer);
}

static PyObject *call_norm(PyObject *module, PyObject *arguments) {
    PyObject *part, *inputs, *outputs;
    int threads;
    if (!PyArg_ParseTuple(arguments, "OOOi", &part, &inputs, &outputs, &threads)) return NULL;
    Arrays arrays = {.count = 0};
    isize rows = ANY, width = ANY;
    const float *data = matrix(&arrays, inputs, READ, &rows, &width);
    Norm job = norm_of(&arrays, part, width);
    job.rows = rows, job.inputs = data, job.outputs = sized(&arrays, outputs, WRITE, rows, width);
    RUN(norm, job);
}

static PyObject *call_attend(PyObject *module, PyObject *arguments) {
    PyObject *part, *q, *k, *v, *outputs;
    int threads;
    if (!PyArg_ParseTuple(arguments, "OOOOOi", &part, &q, &k, &v, &outputs, &threads)) return NULL;
    Arrays arrays = {.count = 0};
    isize shape[] = {ANY, ANY, ANY};
    float *data = data_of(view_of(&arrays, outputs, WRITE, "f", 4, 3, shape));
    Attention job = attention_of(&arrays, part, shape);
    job.q = heads_of(&arrays, q, shape), job.k = heads_of(&arrays, k, shape);
    job.v = heads_of(&arrays, v, shape), job.outputs = data;
    RUN(attend, job);
}

static PyObject *call_layer(PyObject *module, PyObject *arguments) {
    PyObject *qkv, *attention_out, *up, *down, *first_norm, *second_norm, *attention, *hidden;
    int heads, threads;
    if (!PyArg_ParseTuple(arguments, "(OOOOOOi)OOi", &qkv, &attention_out, &up, &down, &first_norm,
                          &second_norm, &heads, &attention, &hidden, &threads))
        return NULL;
    Arrays arrays = {.count = 0};
    Layer layer = {ANY, ANY};
    layer.hidden = matrix(&arrays, hidden, WRITE, &layer.rows, &layer.width);
    const isize width = layer.width, shape[] = {layer.rows, heads, width / MAX(1, heads)};
    layer.qkv = linear_of(&arrays, qkv, width);
    layer.attention_out = linear_of(&arrays, attention_out, width);
    layer.up = linear_of(&arrays, up, width);
    layer.down = linear_of(&arrays, down, layer.up.out);
    layer.attention_norm = norm_of(&arrays, first_norm, width);
    layer.feed_forward_norm = norm_of(&arrays, second_norm, width);
    layer.attention = attention_of(&arrays, attention, shape);
    const bool fits = layer.attention_out.out == width && layer.down.out == width;
    require(&arrays, fits && layer.qkv.out == 3 * width && heads * shape[2] == width,
            "the layer's parts do not fit each other");
    RUN(run_layer, layer);
}

static PyObject *call_average(PyObject *module, PyObject *arguments) {
    PyObject *hidden, *bounds, *picks, *outputs;
    int threads;
    if (!PyArg_ParseTuple(arguments, "OOOOi", &hidden, &bounds, &picks, &outputs, &threads))
        return NULL;
    Arrays arrays = {.count = 0};
    Average job = {ANY, ANY};
    isize tokens = ANY, windows;
    job.hidden = matrix(&arrays, hidden, READ, &tokens, &job.width);
    job.outputs = matrix(&arrays, outputs, WRITE, &job.count, &job.width);
    job.bounds = bounds_of(&arrays, bounds, tokens, &windows);
    job.picks = data_of(view_of(&arrays, picks, READ, "lq", 8, 2, (isize[]){job.count, 3}));
    for (isize number = 0; !arrays.failed && number < job.count; number++) {
        const int64_t *pick = job.picks + 3 * number;
        const bool fits = pick[0] >= 0 && pick[0] < windows && pick[1] >= 0 && pick[1] <= pick[2] &&
                          pick[2] <= job.bounds[pick[0] + 1] - job.bounds[pick[0]];
        require(&arrays, fits, "a pick lies outside its window");
    }
    RUN(average, job);
}

static PyObject *share_threads(PyObject *module, PyObject *address) {
    openmp_parallel = (Parallel)PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"linear", call_linear, METH_VARARGS, "(linear, inputs, ending, outputs, threads)"},
    {"quantise", call_quantise, METH_VARARGS, "(inputs, shaping, bytes, scales, threads)"},
    {"finish", call_finish, METH_VARARGS, "(products, scales, columns, ending, outputs, threads)"},
    {"norm", call_norm, METH_VARARGS, "(norm, inputs, outputs, threads)"},
    {"attend", call_attend, METH_VARARGS, "(attention, q, k, v, outputs, threads)"},
    {"layer", call_layer, METH_VARARGS,
     "((four linears, two norms, heads), attention, hidden, threads)"},
    {"average", call_average, METH_VARARGS, "(hidden, bounds, picks, outputs, threads)"},
    {"share_threads", share_threads, METH_O, "(the address of torch's GOMP_parallel)"},
    {NULL},
};

#define JOIN(a, b) a##b
#define INITIALISER(name) JOIN(PyInit_, name)

PyMODINIT_FUNC INITIALISER(MODULE)(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernels", NULL, -1, methods};
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddIntMacro(module, PANEL) || PyModule_AddIntMacro(module, HAS_BF16) ||
         PyModule_AddIntMacro(module, WEIGHT_LEVELS) || PyModule_AddIntMacro(module, INT8_WORDS)))
        Py_CLEAR(module);
    return module;
}
