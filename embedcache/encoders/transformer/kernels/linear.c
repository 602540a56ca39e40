/* A linear layer: convert or quantise a block of rows, multiply it by each panel of the weights,
 * and add the bias and apply GELU or the residual while the sums are still in the cache. */

#include "kernels.h"

#define SLICE_DEPTH 768 /* So much of a panel, and the next, stay in the second-level cache. */
#define STRIP_TILES (256 / PANEL) /* The sums of this many tiles are finished together. */
#define TASK_ROWS 16

/* x times the normal distribution function. The polynomials are log2 of its tail. */
INLINE floats gelu(floats x, bool exact) {
    floats a = (floats)((ints)x & INT32_MAX), tail;
    if (exact) {
        tail = (-0.000492267905f * a + 0.00722459413f) * a - 0.0521980305f;
        tail = ((tail * a - 0.459563958f) * a - 1.1509958f) * a - 1.00000605f;
    } else {
        tail = ((-0.0275011451f * a - 0.489313646f) * a - 1.13893768f) * a - 1.00094569f;
    }
    return larger(splat(0), x) - a * power_of_two(tail, exact);
}

/* Shape a row, and spread it over 0 to 255. `shaped` and `bytes` have room for whole vectors. */
static void quantise_row(const Linear *layer, isize row, float *shaped, word *bytes, float *scale) {
    const isize in = layer->in;
    const float *inputs = layer->inputs + row * layer->in_stride;
    const float *gain = layer->shaping, *shift = gain + in;
    const float first = inputs[0] * gain[0] + shift[0];
    floats low = splat(first), high = low, zero = splat(0);
    for (isize at = 0; at < in; at += LANES) {
        floats value = load_some(inputs + at, in - at, 0) * load_some(gain + at, in - at, 0) +
                       load_some(shift + at, in - at, first);
        store(shaped + at, value);
        __builtin_prefetch(inputs + layer->in_stride + at, 0, 3); /* The next row. */
        low = smaller(low, value), high = larger(high, value);
        zero += value * 0; /* NaN if the row is not finite, which bytes could not show. */
    }
    const float least = -max_of(-low), range = max_of(high) - least,
                inverse = 255 / (range + 1e-8f);
    scale[0] = range / 255 + sum_of(zero), scale[1] = least;
    for (isize at = 0; at < in; at += LANES)
        store_as(INT8, bytes, at, (load(shaped + at) - least) * inverse);
}

INLINE void convert_row(Precision precision, const float *inputs, isize in, word *row) {
    for (isize at = 0; at < in; at += LANES)
        store_as(precision, row, at, load_some(inputs + at, in - at, 0));
}

/* The sums of some rows in one panel. */
typedef struct {
    const float *sums, *scales;
    isize stride, row, rows, column;
} Strip;

INLINE void finish_as(Precision precision, Ending ending, isize width, const Linear *layer,
                      Strip strip) {
    const isize out = layer->out_stride, padded = round_up(layer->out, PANEL);
    const float *bias = layer->columns + strip.column, *step = bias + padded,
                *total = step + padded;
    float *outputs = layer->outputs + strip.row * out + strip.column;
    for (isize row = 0; row < strip.rows; row++, outputs += out) {
        const float *sums = strip.sums + row * strip.stride;
        const float scale = precision == INT8 ? strip.scales[2 * row] : 1;
        const float least = precision == INT8 ? strip.scales[2 * row + 1] : 0;
#pragma GCC unroll 4
        for (isize at = 0; at < width; at += LANES) {
            floats value = load_some(sums + at, width - at, 0), offset = load(bias + at);
            if (precision == INT8)
                value = value * (scale * load(step + at)) + (least * load(total + at) + offset);
            else value += offset;
            if (ending == GELU) value = gelu(value, precision == FP32);
            if (ending == ADD) value += load_some(outputs + at, width - at, 0);
            store_some(outputs + at, width - at, value);
        }
    }
}

INLINE void finish_in(Precision precision, const Linear *layer, Strip strip) {
    const isize width = layer->out - strip.column;
    if (width < PANEL) finish_as(precision, layer->ending, width, layer, strip);
    else if (layer->ending == GELU) finish_as(precision, GELU, PANEL, layer, strip);
    else if (layer->ending == ADD) finish_as(precision, ADD, PANEL, layer, strip);
    else finish_as(precision, STORE, PANEL, layer, strip);
}

static void finish_strip(const Linear *layer, Strip strip) {
    if (layer->precision == INT8) finish_in(INT8, layer, strip);
    else if (layer->precision == FP32) finish_in(FP32, layer, strip);
    else if (HAS_BF16) finish_in(BF16, layer, strip);
}

/* A task is one block of rows by one share of the panels. */
typedef struct {
    const Linear *layer;
    isize blocks, shares, most_rows, stride;
} Plan;

static void fetch_outputs(const Linear *layer, isize first, isize rows, isize panel) {
    for (isize row = first; row < first + rows; row++)
        for (isize at = 0; at < PANEL; at += 16)
            __builtin_prefetch(layer->outputs + row * layer->out_stride + panel * PANEL + at, 1, 2);
}

static void multiply_panel(const Plan *plan, isize panel, isize first, isize rows,
                           const word *block, float *sums, const float *scales) {
    const Linear *layer = plan->layer;
    const isize depth = words_for(layer->in, layer->precision), tile = tile_rows(layer->precision);
    const isize slice = round_up(divide_up(depth, divide_up(depth, SLICE_DEPTH)), INT8_WORDS);
    Product product = {layer->precision, .a_stride = plan->stride, .b_stride = PANEL,
                       .c_stride = PANEL, .vectors = TILE_VECTORS};
    /* Between them, the tiles fetch the next slice of the weights, so none waits for memory. */
    product.ahead_step = MIN(64, divide_up(PANEL * sizeof(word), divide_up(rows, tile)));
    for (isize start = 0; start < depth; start += slice) {
        product.depth = MIN(slice, depth - start), product.add = start > 0;
        product.b = layer->weights + (panel * depth + start) * PANEL;
        product.ahead = (const char *)(product.b + product.depth * PANEL);
        for (isize row = 0; row < rows; row += product.rows) {
            product.rows = rows - row < (STRIP_TILES + 1) * tile ? rows - row : STRIP_TILES * tile;
            product.a = block + row * plan->stride + start;
            product.c = sums + (slice < depth ? row * PANEL : 0);
            if (start + slice >= depth) fetch_outputs(layer, first + row, product.rows, panel);
            multiply(&product);
            product.ahead += product.ahead_step * product.depth * divide_up(product.rows, tile);
            if (start + slice < depth) continue;
            finish_strip(layer, (Strip){product.c, scales + 2 * row, PANEL, first + row,
                                        product.rows, panel * PANEL});
        }
    }
}

static void linear_task(const void *job, isize number, void *scratch) {
    const Plan *plan = job;
    const Linear *layer = plan->layer;
    const isize block = number / plan->shares, share = number % plan->shares;
    const isize first = layer->rows * block / plan->blocks;
    const isize rows = layer->rows * (block + 1) / plan->blocks - first;
    word *converted = scratch;
    float *sums = (float *)converted + plan->most_rows * plan->stride;
    float *shaped = sums + plan->most_rows * PANEL, *scales = shaped + round_up(layer->in, LANES);
    for (isize row = 0; row < rows; row++) {
        const float *inputs = layer->inputs + (first + row) * layer->in_stride;
        word *to = converted + row * plan->stride;
        if (layer->precision == INT8)
            quantise_row(layer, first + row, shaped, to, scales + 2 * row);
        else if (layer->precision == BF16) convert_row(BF16, inputs, layer->in, to);
        else convert_row(FP32, inputs, layer->in, to);
    }
    const isize panels = divide_up(layer->out, PANEL), end = panels * (share + 1) / plan->shares;
    for (isize panel = panels * share / plan->shares; panel < end; panel++)
        multiply_panel(plan, panel, first, rows, converted, sums, scales);
}

bool linear(const Linear *layer, int threads) {
    if (!layer->rows) return true;
    Plan plan = {layer, round_up(divide_up(layer->rows, BLOCK_ROWS), threads), 1, 0, 0};
    if (layer->rows < threads * FEWEST_ROWS) {
        plan.blocks = MAX(1, layer->rows / FEWEST_ROWS);
        while (threads % plan.blocks) plan.blocks--;
        plan.shares = MIN(threads / plan.blocks, divide_up(layer->out, PANEL));
    }
    plan.most_rows = divide_up(layer->rows, plan.blocks);
    plan.stride = stride_for(words_for(layer->in, layer->precision));
    const isize words = plan.most_rows * (plan.stride + PANEL + 2) + round_up(layer->in, LANES);
    return run_tasks(linear_task, &plan, plan.blocks * plan.shares, words, threads);
}

static void quantise_task(const void *job, isize number, void *scratch) {
    const Linear *layer = job;
    word *bytes = (word *)scratch + round_up(layer->in, LANES);
    for (isize row = number * TASK_ROWS; row < MIN(layer->rows, (number + 1) * TASK_ROWS); row++) {
        quantise_row(layer, row, scratch, bytes, layer->scales + 2 * row);
        memcpy(layer->bytes + row * layer->in, bytes, layer->in);
    }
}

bool quantise(const Linear *layer, int threads) {
    const isize words = 2 * round_up(layer->in, LANES);
    return run_tasks(quantise_task, layer, divide_up(layer->rows, TASK_ROWS), words, threads);
}

static void finish_task(const void *job, isize number, void *scratch) {
    const Linear *layer = job;
    for (isize row = number * TASK_ROWS; row < MIN(layer->rows, (number + 1) * TASK_ROWS); row++)
        for (isize column = 0; column < layer->out; column += PANEL) {
            const float *sums = layer->products + row * layer->out + column;
            finish_strip(layer, (Strip){sums, layer->scales + 2 * row, layer->out, row, 1, column});
        }
}

bool finish(const Linear *layer, int threads) {
    return run_tasks(finish_task, layer, divide_up(layer->rows, TASK_ROWS), 0, threads);
}
