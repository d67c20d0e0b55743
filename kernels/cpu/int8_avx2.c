/* The int8 kernel for AVX2, and the quantizer and GELU of all the x86 kernels. */
#include <immintrin.h>
#include <stdint.h>

enum { INT8_LANES = 8, INT8_VECTORS = 2 };
typedef int32_t Ints __attribute__((vector_size(32), may_alias));
typedef __m256 Floats;

/* In assembly, because a tile needs all 16 registers and GCC would spill some. */
#define ADD_PRODUCTS(sums, x, w)                                    \
    do {                                                            \
        Ints pairs;                                                 \
        __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" \
                         : "+x"(sums), "=&x"(pairs)                 \
                         : "x"(x), "x"(w));                         \
    } while (0)
#define WIDEN(sums) (Ints) _mm256_madd_epi16((__m256i)(sums), _mm256_set1_epi16(1))
#define MULTIPLY_ADD _mm256_fmadd_ps

#include "kernels/cpu/int8_gemm.h"

enum { BLOCK_VECTORS = INT8_BLOCK / INT8_LANES };

static inline float scale_of_block(const float *x)
{
    __m256 largest = _mm256_setzero_ps(), squares = _mm256_setzero_ps();
#pragma GCC unroll 8
    for (size_t v = 0; v < BLOCK_VECTORS; v++) {
        __m256 values = _mm256_loadu_ps(x + v * INT8_LANES);
        largest = _mm256_max_ps(largest, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), values));
        squares = _mm256_fmadd_ps(values, values, squares);
    }
    __m128 sizes = _mm_max_ps(_mm256_castps256_ps128(largest), _mm256_extractf128_ps(largest, 1));
    sizes = _mm_max_ps(sizes, _mm_movehl_ps(sizes, sizes));
    sizes = _mm_max_ss(sizes, _mm_movehdup_ps(sizes));
    __m128 halves = _mm256_castps256_ps128(squares) + _mm256_extractf128_ps(squares, 1);
    halves += _mm_movehdup_ps(halves);
    return int8_scale(sizes[0], int8_larger(halves[0], halves[2]));
}

/* The scales come first, in a loop of their own, so that their square roots overlap. */
void int8_quantize_avx2(const float *x, size_t count, Int8Block *blocks, size_t row)
{
    for (size_t block = 0; block < count / INT8_BLOCK; block++)
        blocks[block].scales[row] = scale_of_block(x + block * INT8_BLOCK);
    for (Int8Block *block = blocks; block < blocks + count / INT8_BLOCK; block++) {
        __m256 inverse = _mm256_set1_ps(1 / block->scales[row]);
#pragma GCC unroll 2
        for (size_t at = 0; at < INT8_BLOCK; at += sizeof(__m256i), x += sizeof(__m256i)) {
            __m256i words[4];
#pragma GCC unroll 4
            for (size_t v = 0; v < 4; v++)
                words[v] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + v * INT8_LANES) * inverse);
            __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]),
                                               _mm256_packs_epi32(words[2], words[3]));
            bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            _mm256_storeu_si256((__m256i *)&block->values[row][at],
                                _mm256_xor_si256(bytes, _mm256_set1_epi8(-INT8_ZERO)));
        }
    }
}

/* The normal distribution function is 1/2 plus an odd polynomial, fitted from -4 to 4. */
static inline __m256 gelu_of(__m256 x)
{
    static const float TERMS[] = {-4.84185525e-10F, 5.3470977e-08F,   -2.38589587e-06F,
                                  5.84116387e-05F,  -0.000890213298F, 0.00906865858F,
                                  -0.0651172325F,   0.398219317F};
    x = _mm256_max_ps(_mm256_set1_ps(-4), x);
    __m256 held = _mm256_min_ps(_mm256_set1_ps(4), x), square = held * held;
    __m256 series = _mm256_set1_ps(TERMS[0]);
#pragma GCC unroll 8
    for (size_t i = 1; i < COUNT_OF(TERMS); i++)
        series = _mm256_fmadd_ps(series, square, _mm256_set1_ps(TERMS[i]));
    return x * _mm256_fmadd_ps(series, held, _mm256_set1_ps(0.5F));
}

void int8_gelu_avx2(size_t count, float *y)
{
    for (; count >= INT8_LANES; count -= INT8_LANES, y += INT8_LANES)
        _mm256_storeu_ps(y, gelu_of(_mm256_loadu_ps(y)));
    for (size_t i = 0; i < count; i++)
        y[i] = gelu_of(_mm256_set1_ps(y[i]))[0];
}

const Int8Kernel int8_avx2 = {PANEL_COLUMNS, true, int8_quantize_avx2, multiply_panel,
                              int8_gelu_avx2};
