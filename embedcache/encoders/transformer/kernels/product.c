/* The matrix product under the linear layers and attention, a tile of registers at a time. */

#include "kernels.h"

int tile_rows(Precision precision) {
    return precision == INT8 && INT8_WORDS == 2 ? 4 : TILE_ROWS; /* What 16 registers allow. */
}

/* One row of a tile. Each vector has a name, since compilers keep an array of them in memory. */
typedef struct {
    floats first, second, third, fourth;
} Row;

#define EACH_VECTOR(DO)                                                                            \
    DO(first, 0);                                                                                  \
    if (vectors > 1) DO(second, 1);                                                                \
    if (vectors > 2) DO(third, 2);                                                                 \
    if (vectors > 3) DO(fourth, 3)

#define EACH_ROW(DO)                                                                               \
    DO(row0, 0);                                                                                   \
    if (rows > 1) DO(row1, 1);                                                                     \
    if (rows > 2) DO(row2, 2);                                                                     \
    if (rows > 3) DO(row3, 3);                                                                     \
    if (rows > 4) DO(row4, 4);                                                                     \
    if (rows > 5) DO(row5, 5)

INLINE Row step(Precision precision, int vectors, Row sums, word a, Row b) {
    const floats repeated = (floats)(a + (ints){0});
#define DOT(name, at) sums.name = dot(precision, sums.name, repeated, b.name)
    EACH_VECTOR(DOT);
    return sums;
}

#if INT8_WORDS == 2
/* Two steps in int8, whose products are widened together. That saves a quarter of the multiplies.
 */
INLINE Row two_steps(Row sums, const word *a, Row b) {
    static const int16_t ones[16] __attribute__((aligned(32))) = {[0 ... 15] = 1};
    floats a0, a1, t0, t1;
    __asm__("vpbroadcastd %[word0], %[a0]; vpbroadcastd %[word1], %[a1];"
            "vpmaddubsw %[b0], %[a0], %[t0]; vpmaddubsw %[b2], %[a1], %[t1];"
            "vpmaddubsw %[b1], %[a0], %[a0]; vpmaddubsw %[b3], %[a1], %[a1];"
            "vpaddw %[t1], %[t0], %[t0]; vpaddw %[a1], %[a0], %[a0];"
            "vpmaddwd %[ones], %[t0], %[t0]; vpmaddwd %[ones], %[a0], %[a0];"
            "vpaddd %[t0], %[s0], %[s0]; vpaddd %[a0], %[s1], %[s1]"
            : [s0] "+x"(sums.first), [s1] "+x"(sums.second), [a0] "=&x"(a0), [a1] "=&x"(a1),
              [t0] "=&x"(t0), [t1] "=&x"(t1)
            : [word0] "m"(a[0]), [word1] "m"(a[1]), [ones] "m"(ones), [b0] "x"(b.first),
              [b1] "x"(b.second), [b2] "x"(b.third), [b3] "x"(b.fourth));
    return sums;
}
#endif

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
#define TWO_STEPS(row, at) row = two_steps(row, a + at * a_stride, across)
    if (precision == INT8 && INT8_WORDS == 2) {
#if INT8_WORDS == 2
        do {
            __builtin_prefetch(ahead, 0, 2);
            __builtin_prefetch(ahead + ahead_step, 0, 2);
            across =
                (Row){load(b), load(b + LANES), load(b + b_stride), load(b + b_stride + LANES)};
            EACH_ROW(TWO_STEPS);
            b += 2 * b_stride, ahead += 2 * ahead_step;
        } while ((a += 2) < end);
#endif
    } else {
#pragma GCC unroll 2
        do {
            __builtin_prefetch(ahead, 0, 2);
            EACH_VECTOR(LOAD);
            EACH_ROW(STEP);
            b += b_stride, ahead += ahead_step;
        } while (++a < end);
    }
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
        if (rows == 6 && most >= 6) tile(precision, 6, vectors, product, a, c, ahead);
        else if (rows == 5 && most >= 5) tile(precision, 5, vectors, product, a, c, ahead);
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
