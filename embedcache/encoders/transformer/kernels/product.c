/* The matrix product under the linear layers and attention, a tile of registers at a time. */

#include "kernels.h"

int tile_rows(Precision precision) {
    /* AVX2 has 16 registers, and its int8 product takes two more than the others. */
    return precision == INT8 && LANES == 8 && WEIGHT_LEVELS == 63 ? TILE_ROWS - 1 : TILE_ROWS;
}

/* One row of a tile. Each vector has a name, since compilers keep an array of them in memory. */
typedef struct {
    floats first, second, third, fourth;
} Row;

#define EACH_VECTOR(DO)               \
    DO(first, 0);                     \
    if (vectors > 1) DO(second, 1);   \
    if (vectors > 2) DO(third, 2);    \
    if (vectors > 3) DO(fourth, 3)

#define EACH_ROW(DO)                  \
    DO(row0, 0);                      \
    if (rows > 1) DO(row1, 1);        \
    if (rows > 2) DO(row2, 2);        \
    if (rows > 3) DO(row3, 3);        \
    if (rows > 4) DO(row4, 4);        \
    if (rows > 5) DO(row5, 5)

INLINE Row step(Precision precision, int vectors, Row sums, word a, Row b) {
    const floats repeated = (floats)(a + (ints){0});
#define DOT(name, at) sums.name = dot(precision, sums.name, repeated, b.name)
    EACH_VECTOR(DOT);
    return sums;
}

INLINE void put_vector(Precision precision, bool add, float *c, floats sums) {
    if (precision == INT8) sums = __builtin_convertvector((ints)sums, floats);
    store(c, add ? sums + load(c) : sums);
}

INLINE void put_row(Precision precision, int vectors, bool add, float *c, Row sums) {
#define PUT(name, at) put_vector(precision, add, c + at * LANES, sums.name)
    EACH_VECTOR(PUT);
}

/* The first three are constants wherever this is used, so the tests of them vanish. */
INLINE void tile(Precision precision, int rows, int vectors, const Product *product, const word *a,
                 float *c, const char *ahead) {
    const isize a_stride = product->a_stride, b_stride = product->b_stride;
    const isize c_stride = product->c_stride, ahead_step = product->ahead_step;
    const word *b = product->b, *end = a + product->depth;
    Row row0 = {0}, row1 = {0}, row2 = {0}, row3 = {0}, row4 = {0}, row5 = {0}, across = {0};
#define LOAD(name, at) across.name = load(b + at * LANES)
#define STEP(row, at) row = step(precision, vectors, row, a[at * a_stride], across)
#define ADD_ROW(row, at) put_row(precision, vectors, true, c + at * c_stride, row)
#define PUT_ROW(row, at) put_row(precision, vectors, false, c + at * c_stride, row)
    _Pragma("GCC unroll 2") do {
        __builtin_prefetch(ahead, 0, 2);
        EACH_VECTOR(LOAD);
        EACH_ROW(STEP);
        b += b_stride, ahead += ahead_step;
    } while (++a < end);
    if (product->add) {
        EACH_ROW(ADD_ROW);
    } else {
        EACH_ROW(PUT_ROW);
    }
}

INLINE void tiles(Precision precision, int vectors, const Product *product) {
    const int most = tile_rows(precision);
    const char *ahead = product->ahead ? product->ahead : (const char *)product->b;
    for (isize row = 0, rows; row < product->rows; row += rows) {
        /* A tile of few rows waits for its loads, so the last two share what is left. */
        isize left = product->rows - row;
        rows = left <= most ? left : left < 2 * most ? left / 2 : most;
        const word *a = product->a + row * product->a_stride;
        float *c = product->c + row * product->c_stride;
        if (rows == 6 && most == 6) tile(precision, 6, vectors, product, a, c, ahead);
        else if (rows == 5) tile(precision, 5, vectors, product, a, c, ahead);
        else if (rows == 4) tile(precision, 4, vectors, product, a, c, ahead);
        else if (rows == 3) tile(precision, 3, vectors, product, a, c, ahead);
        else if (rows == 2) tile(precision, 2, vectors, product, a, c, ahead);
        else tile(precision, 1, vectors, product, a, c, ahead);
        ahead += product->ahead_step * product->depth;
    }
}

INLINE void tiles_of_any_width(Precision precision, const Product *product) {
    if (product->vectors == TILE_VECTORS) tiles(precision, TILE_VECTORS, product);
    else if (product->vectors == 1) tiles(precision, 1, product);
#if TILE_VECTORS == 4
    else if (product->vectors == 2) tiles(precision, 2, product);
    else tiles(precision, 3, product);
#endif
}

void multiply(const Product *product) {
    if (product->precision == FP32) tiles_of_any_width(FP32, product);
    else if (product->precision == INT8) tiles(INT8, TILE_VECTORS, product);
    else if (HAS_BF16) tiles_of_any_width(BF16, product);
}
