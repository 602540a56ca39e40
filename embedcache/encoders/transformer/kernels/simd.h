/* Vectors as wide as the instruction set's. All that differs from one set to another is here. */

#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

/* A tile of a product is up to TILE_ROWS by TILE_VECTORS, and its sums stay in registers. */
#define TILE_ROWS 6
#if defined(__AVX512F__)
#define LANES 16
#define TILE_VECTORS 4
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 8
#define TILE_VECTORS 2
#define X86(name) _mm256_##name
#else
#define LANES 4
#define TILE_VECTORS 4
#endif
#define PANEL (LANES * TILE_VECTORS)

/* Without VNNI, products are first added in 16 bits, so the weights must be small enough for that.
 * AVX2 adds those of two words so, and WEIGHT_LEVELS then bounds the sum of each four weights. */
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || !defined(X86)
#define WEIGHT_LEVELS 127
#define INT8_WORDS 1
#elif defined(__AVX512F__)
#define WEIGHT_LEVELS 63
#define INT8_WORDS 1
#else
#define WEIGHT_LEVELS 126
#define INT8_WORDS 2
#endif

#if defined(__AVX512BF16__)
#define HAS_BF16 1
#else
#define HAS_BF16 0
#endif

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef ptrdiff_t isize;
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
/* What one lane multiplies in one step: a float, two bf16 or four bytes. */
typedef int32_t word __attribute__((may_alias));
typedef enum { FP32, BF16, INT8 } Precision;

INLINE isize divide_up(isize count, isize unit) { return (count + unit - 1) / unit; }
INLINE isize round_up(isize count, isize unit) { return divide_up(count, unit) * unit; }
INLINE isize words_for(isize count, Precision precision) {
    const isize words = (count + (1 << precision) - 1) >> precision;
    return precision == INT8 ? round_up(words, INT8_WORDS) : words;
}

INLINE floats splat(float value) { return value - (floats){0}; }

INLINE floats load(const void *from) {
    floats vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE void store(void *to, floats vector) { memcpy(to, &vector, sizeof vector); }

/* For a row of which `left` values remain. The lanes past its end are `filler`. */
INLINE floats load_some(const float *from, isize left, float filler) {
    if (__builtin_expect(left >= LANES, 1)) return load(from);
    float some[LANES];
    for (int lane = 0; lane < LANES; lane++) some[lane] = lane < left ? from[lane] : filler;
    return load(some);
}

INLINE void store_some(float *to, isize left, floats vector) {
    if (__builtin_expect(left >= LANES, 1)) return store(to, vector);
    float some[LANES];
    store(some, vector);
    for (int lane = 0; lane < left; lane++) to[lane] = some[lane];
}

INLINE floats pick(ints mask, floats a, floats b) {
    return (floats)((mask & (ints)a) | (~mask & (ints)b));
}

/* The lanes from `first` to `end`, with `filler` in the others. */
INLINE floats only_lanes(floats vector, int first, int end, float filler) {
    static const int32_t counting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ints lanes = (ints)load(counting);
    return pick((lanes >= first) & (lanes < end), vector, splat(filler));
}

/* Both give `b` where either is NaN. */
#if defined(X86)
INLINE floats larger(floats a, floats b) { return X86(max_ps)(a, b); }
INLINE floats smaller(floats a, floats b) { return X86(min_ps)(a, b); }
#else
INLINE floats larger(floats a, floats b) { return pick(a > b, a, b); }
INLINE floats smaller(floats a, floats b) { return pick(a < b, a, b); }
#endif

#if defined(__AVX512F__)
INLINE float sum_of(floats vector) { return _mm512_reduce_add_ps(vector); }
INLINE float max_of(floats vector) { return _mm512_reduce_max_ps(vector); }
#elif defined(__AVX2__)
INLINE float sum_of(floats vector) {
    __m128 half = _mm256_castps256_ps128(vector) + _mm256_extractf128_ps(vector, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}
INLINE float max_of(floats vector) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(vector), _mm256_extractf128_ps(vector, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return MAX(half[0], half[1]);
}
#else
INLINE float sum_of(floats v) { return (v[0] + v[1]) + (v[2] + v[3]); }
INLINE float max_of(floats v) { return fmaxf(fmaxf(v[0], v[1]), fmaxf(v[2], v[3])); }
#endif

/* Adding this leaves a small number's nearest integer in the low bits of the sum. */
#define ROUNDER 12582912.0f

/* 2^x for x <= 0, to 1e-7 if `exact` and else 1e-4. It stops at 2^-80, since denormals are slow. */
INLINE floats power_of_two(floats x, bool exact) {
    x = larger(splat(-80), x);
    floats rounded = x + ROUNDER, f = x - (rounded - ROUNDER), p;
    if (exact) {
        p = (0.00132764862f * f + 0.00967556188f) * f + 0.0555071341f;
        p = ((p * f + 0.240221194f) * f + 0.693146967f) * f + 1.00000007f;
    } else {
        p = ((0.0551707551f * f + 0.242611676f) * f + 0.693261154f) * f + 0.999928052f;
    }
#if defined(__AVX512F__)
    return _mm512_scalef_ps(p, rounded - ROUNDER);
#else
    typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
    return p * (floats)(((bits)rounded + 127) << 23);
#endif
}

/* Write a vector as values number `at` and up of a row of words. Bytes must lie in 0 to 255. */
INLINE void store_as(Precision precision, word *row, isize at, floats vector) {
    if (precision == FP32) return store(row + at, vector);
    if (precision == BF16) {
#if HAS_BF16
        __m256bh halves = _mm512_cvtneps_pbh(vector);
        memcpy((uint16_t *)row + at, &halves, sizeof halves);
#endif
        return;
    }
#if defined(__AVX512F__)
    __m128i bytes = _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(vector));
#elif defined(__AVX2__)
    __m256i whole = _mm256_cvtps_epi32(vector);
    __m128i bytes =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    bytes = _mm_packus_epi16(bytes, bytes);
#else
    typedef uint8_t narrow __attribute__((vector_size(LANES)));
    narrow bytes = __builtin_convertvector((ints)(vector + ROUNDER), narrow);
#endif
    memcpy((uint8_t *)row + at, &bytes, LANES);
}

/* Words of two bf16 each: one from `first`, and one from `second`. */
INLINE floats pair_up(floats first, floats second) {
#if HAS_BF16
    __m512i low = _mm512_cvtepu16_epi32((__m256i)_mm512_cvtneps_pbh(first));
    __m512i high = _mm512_cvtepu16_epi32((__m256i)_mm512_cvtneps_pbh(second));
    return (floats)(low | _mm512_slli_epi32(high, 16));
#else
    __builtin_unreachable();
#endif
}

/* `sums` plus the dot product of each lane's two words. In int8, `a` is unsigned and sums are ints.
 *
 * The instructions are spelt out, since GCC copies each sum twice around their intrinsics.
 */
INLINE floats dot(Precision precision, floats sums, floats a, floats b) {
    if (precision == FP32) return sums + a * b;
    if (precision == BF16) {
#if HAS_BF16
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#endif
        return sums;
    }
#if defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(__AVXVNNI__)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#elif defined(__AVX512F__)
    floats pairs;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(pairs)
            : "v"(a), "v"(b), "v"(_mm512_set1_epi16(1)));
#else
    ints total = (ints)sums;
    for (int byte = 0; byte < 4; byte++) {
        ints value = (((ints)b >> 8 * byte & 255) ^ 128) - 128;
        total += ((ints)a >> 8 * byte & 255) * value;
    }
    sums = (floats)total;
#endif
    return sums;
}
