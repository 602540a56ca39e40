/* What the kernels offer each other and module.c. Sizes and strides count elements. */

#pragma once

#include "simd.h"

#define CACHE_LINE 64

/* Within memory that has CACHE_LINE bytes to spare. */
INLINE void *on_cache_line(void *memory) {
    return (char *)memory + CACHE_LINE - (uintptr_t)memory % CACHE_LINE;
}

/* An odd number of cache lines, or a matrix's rows would compete for a few sets of the cache. */
INLINE isize stride_for(isize words) { return round_up(words, 16) | 16; }

/* threads.c */

typedef void (*Task)(const void *job, isize number, void *scratch);
typedef void (*Parallel)(void (*)(void *), void *, unsigned threads, unsigned flags);
extern Parallel openmp_parallel;

/* Run tasks 0 to `count` - 1, with scratch memory for each thread. False if memory ran out. */
bool run_tasks(Task task, const void *job, isize count, isize scratch_words, int threads);

/* product.c */

/* c = a b, or c += a b. Each step along the depth takes a word of `a` and a row of `b`. */
typedef struct {
    Precision precision;
    const word *a, *b;
    float *c;
    isize a_stride, b_stride, c_stride;
    isize rows, depth;
    int vectors; /* The width of b and c: 1 to TILE_VECTORS. */
    bool add;
    const char *ahead; /* Fetched into the cache meanwhile, */
    isize ahead_step;  /* by this many bytes for each step of each tile. */
} Product;

int tile_rows(Precision precision);
void multiply(const Product *product);

/* linear.c */

typedef enum { STORE, GELU, ADD } Ending;

typedef struct {
    Precision precision;
    Ending ending;
    isize rows, in, out;
    isize in_stride, out_stride;
    const float *inputs;  /* (rows, in) */
    const word *weights;  /* (panels, words for `in`, PANEL) */
    const float *shaping; /* (2, in), for int8: each input's gain and shift. */
    const float
        *columns;   /* (3, panels * PANEL): the bias; for int8, the step and the weights' sum. */
    float *outputs; /* (rows, out) */
    /* Only around another library's int8 product: */
    uint8_t *bytes;        /* (rows, in) */
    float *scales;         /* (rows, 2): a row is its bytes times the first, plus the second. */
    const float *products; /* (rows, out) */
} Linear;

#define BLOCK_ROWS 144 /* The weights are read from memory once for this many rows. */
#define FEWEST_ROWS 72 /* Below this many for each thread, the threads divide the columns. */

bool linear(const Linear *layer, int threads);
bool quantise(const Linear *layer, int threads);
bool finish(const Linear *layer, int threads);

/* norm.c */

typedef struct {
    isize rows, width;
    const float *inputs, *weight, *bias; /* The bias may be NULL. */
    float eps;
    bool centred; /* A layer norm; else an RMS norm. */
    float *outputs;
} Norm;

bool norm(const Norm *job, int threads);

/* attention.c */

typedef struct {
    const float *values;
    isize token_stride, head_stride;
} Heads;

typedef struct {
    Precision precision; /* Of the two products. The softmax is always in fp32. */
    Heads q, k, v;
    isize windows, heads, width;
    const int64_t *bounds; /* (windows + 1) */
    isize longest;
    isize left, right; /* How far a token attends. */
    const float *bias; /* (heads, bias_size, bias_size), or NULL. */
    isize bias_size;
    float *outputs; /* (tokens, heads, width) */
} Attention;

bool attend(const Attention *job, int threads);

/* layer.c */

typedef struct {
    isize rows, width;
    float *hidden; /* (rows, width), changed in place. The parts' own rows and arrays are unset. */
    Linear qkv, attention_out, up, down;
    Norm attention_norm, feed_forward_norm;
    Attention attention;
} Layer;

bool run_layer(const Layer *layer, int threads);

/* average.c */

typedef struct {
    isize count, width;
    const float *hidden;
    const int64_t *bounds, *picks; /* A pick is a window, and its tokens [start, end). */
    float *outputs;                /* (count, width) */
} Average;

bool average(const Average *job, int threads);
