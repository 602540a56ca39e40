/* A whole layer of BERT's kind in one call, since for one short text the calls cost more than the
 * arithmetic. After attention, each block of rows goes through the rest while it is in the cache.
 */

#include <stdatomic.h>
#include <stdlib.h>

#include "kernels.h"

static bool apply(Linear part, Ending ending, isize rows, const float *inputs, isize in_stride,
                  float *outputs, isize out_stride, int threads) {
    part.ending = ending, part.rows = rows;
    part.inputs = inputs, part.in_stride = in_stride;
    part.outputs = outputs, part.out_stride = out_stride;
    return linear(&part, threads);
}

static bool normalise(Norm part, isize rows, float *hidden, int threads) {
    part.rows = rows, part.inputs = part.outputs = hidden;
    return norm(&part, threads);
}

/* `wide` has room for the rows between the two products of the feed-forward block. */
static bool after_attention(const Layer *layer, isize first, isize rows, const float *mixed,
                            float *wide, int threads) {
    const isize width = layer->width, stride = stride_for(layer->up.out);
    float *hidden = layer->hidden + first * width;
    mixed += first * width;
    return apply(layer->attention_out, ADD, rows, mixed, width, hidden, width, threads) &&
           normalise(layer->attention_norm, rows, hidden, threads) &&
           apply(layer->up, GELU, rows, hidden, width, wide, stride, threads) &&
           apply(layer->down, ADD, rows, wide, stride, hidden, width, threads) &&
           normalise(layer->feed_forward_norm, rows, hidden, threads);
}

typedef struct {
    const Layer *layer;
    const float *mixed;
    isize count;
    atomic_bool *failed;
} Blocks;

static void block_task(const void *shared, isize number, void *scratch) {
    const Blocks *blocks = shared;
    const isize first = blocks->layer->rows * number / blocks->count;
    const isize rows = blocks->layer->rows * (number + 1) / blocks->count - first;
    if (!after_attention(blocks->layer, first, rows, blocks->mixed, scratch, 1))
        *blocks->failed = true;
}

/* `spare` has room for the queries, keys and values, and then serves as `wide` for a few rows. */
static bool run_in(const Layer *layer, bool in_blocks, float *mixed, float *spare, int threads) {
    const isize rows = layer->rows, width = layer->width, stride = stride_for(3 * width);
    Attention attention = layer->attention;
    attention.q = (Heads){spare, stride, attention.width};
    attention.k = (Heads){spare + width, stride, attention.width};
    attention.v = (Heads){spare + 2 * width, stride, attention.width};
    attention.outputs = mixed;
    if (!apply(layer->qkv, STORE, rows, layer->hidden, width, spare, stride, threads) ||
        !attend(&attention, threads))
        return false;
    if (!in_blocks) return after_attention(layer, 0, rows, mixed, spare, threads);
    atomic_bool failed = false;
    Blocks blocks = {layer, mixed, round_up(divide_up(rows, BLOCK_ROWS), threads), &failed};
    const isize words = divide_up(rows, blocks.count) * stride_for(layer->up.out);
    return run_tasks(block_task, &blocks, blocks.count, words, threads) && !failed;
}

bool run_layer(const Layer *layer, int threads) {
    const bool in_blocks = layer->rows >= threads * FEWEST_ROWS;
    const isize mixed = round_up(layer->rows * layer->width, 16);
    const isize widest = MAX(3 * layer->width, in_blocks ? 0 : layer->up.out);
    void *memory = malloc((mixed + layer->rows * stride_for(widest)) * sizeof(float) + CACHE_LINE);
    if (!memory) return false;
    float *start = on_cache_line(memory);
    const bool had_memory = run_in(layer, in_blocks, start, start + mixed, threads);
    free(memory);
    return had_memory;
}
