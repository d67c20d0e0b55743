/* What differs between instruction sets: the vector type, the depth of a GEMM panel that stays in
 * cache, and how many rows of a GEMM tile fit in the registers. Vectors are added and multiplied
 * with C's operators. */
#pragma once

#include <stddef.h>
#include <string.h>

#if defined(SIMD_AVX512)
#include <immintrin.h>
enum { LANES = 16, TILE_ROWS = 8, BEST_DEPTH = 512 };
typedef __m512 Vector;
#define vector_fma _mm512_fmadd_ps
#define vector_splat _mm512_set1_ps
#define vector_relu(x) _mm512_max_ps(_mm512_setzero_ps(), x)
#define vector_nonzeros(x) _mm512_cmp_ps_mask(x, _mm512_setzero_ps(), _CMP_NEQ_UQ)

/* The first `count` lanes; the rest are zeros, and their memory is not touched. */
static inline Vector vector_load(const float *from, size_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

static inline void vector_store(float *to, Vector value, size_t count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
}

#elif defined(SIMD_AVX2)
#include <immintrin.h>
enum { LANES = 8, TILE_ROWS = 4, BEST_DEPTH = 256 };
typedef __m256 Vector;
#define vector_fma _mm256_fmadd_ps
#define vector_splat _mm256_set1_ps
#define vector_relu(x) _mm256_max_ps(_mm256_setzero_ps(), x)
#define vector_nonzeros(x) _mm256_movemask_ps(_mm256_cmp_ps(x, _mm256_setzero_ps(), _CMP_NEQ_UQ))

static inline __m256i first_lanes(size_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline Vector vector_load(const float *from, size_t count)
{
    return count == LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}

static inline void vector_store(float *to, Vector value, size_t count)
{
    if (count == LANES)
        _mm256_storeu_ps(to, value);
    else
        _mm256_maskstore_ps(to, first_lanes(count), value);
}

#else
enum { LANES = 4, TILE_ROWS = 4, BEST_DEPTH = 512 };
typedef float Vector __attribute__((vector_size(16), may_alias));
#define vector_fma(a, b, c) ((a) * (b) + (c))

static inline Vector vector_splat(float x)
{
    return (Vector){x, x, x, x};
}

static inline Vector vector_relu(Vector x)
{
    for (int i = 0; i < LANES; i++)
        x[i] = x[i] < 0 ? 0 : x[i];
    return x;
}

/* Bit i is set if lane i is not zero. */
static inline unsigned vector_nonzeros(Vector x)
{
    unsigned nonzeros = 0;
    for (int i = 0; i < LANES; i++)
        nonzeros |= (unsigned)(x[i] != 0) << i;
    return nonzeros;
}

static inline Vector vector_load(const float *from, size_t count)
{
    Vector value = {0};
    if (count == LANES)
        memcpy(&value, from, sizeof value);
    else
        memcpy(&value, from, count * sizeof(float));
    return value;
}

static inline void vector_store(float *to, Vector value, size_t count)
{
    if (count == LANES)
        memcpy(to, &value, sizeof value);
    else
        memcpy(to, &value, count * sizeof(float));
}
#endif

/* In assembly, so that a tile's sums stay in their registers. GCC moves and spills them in an
 * unrolled loop. */
#if defined(SIMD_AVX512) || defined(SIMD_AVX2)
#define VECTOR_ADD_PRODUCT(sum, a, b) \
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define VECTOR_ADD_PRODUCT(sum, a, b) ((sum) = vector_fma(a, b, sum))
#endif

/* Interleaves `a` and `b`, from the low or the high half of each group of four. */
#if defined(SIMD_AVX512)
#define vector_zip_low _mm512_unpacklo_ps
#define vector_zip_high _mm512_unpackhi_ps
#elif defined(SIMD_AVX2)
#define vector_zip_low _mm256_unpacklo_ps
#define vector_zip_high _mm256_unpackhi_ps
#else
#define vector_zip_low(a, b) ((Vector){(a)[0], (b)[0], (a)[1], (b)[1]})
#define vector_zip_high(a, b) ((Vector){(a)[2], (b)[2], (a)[3], (b)[3]})
#endif

/* Four floats from column `at` of every fourth row. */
static inline Vector vector_load_fours(const float *const *rows, size_t at)
{
#if defined(SIMD_AVX512)
    Vector fours = _mm512_castps128_ps512(_mm_loadu_ps(rows[0] + at));
    fours = _mm512_insertf32x4(fours, _mm_loadu_ps(rows[4] + at), 1);
    fours = _mm512_insertf32x4(fours, _mm_loadu_ps(rows[8] + at), 2);
    return _mm512_insertf32x4(fours, _mm_loadu_ps(rows[12] + at), 3);
#elif defined(SIMD_AVX2)
    return _mm256_loadu2_m128(rows[4] + at, rows[0] + at);
#else
    return vector_load(rows[0] + at, LANES);
#endif
}

/* Transposes four columns of LANES rows into four vectors. The loads put each group of four floats
 * in the right 128-bit lane, so no shuffle crosses lanes. */
static inline void vector_load_columns(const float *const rows[LANES], size_t at, Vector columns[4])
{
    Vector a = vector_load_fours(rows, at), b = vector_load_fours(rows + 1, at);
    Vector c = vector_load_fours(rows + 2, at), d = vector_load_fours(rows + 3, at);
    Vector even_low = vector_zip_low(a, c), odd_low = vector_zip_low(b, d);
    Vector even_high = vector_zip_high(a, c), odd_high = vector_zip_high(b, d);
    columns[0] = vector_zip_low(even_low, odd_low);
    columns[1] = vector_zip_high(even_low, odd_low);
    columns[2] = vector_zip_low(even_high, odd_high);
    columns[3] = vector_zip_high(even_high, odd_high);
}
