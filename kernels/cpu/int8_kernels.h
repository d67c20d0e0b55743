/* The int8 GEMM: its number format, its packed layouts, and its kernels.
 *
 * The depth is cut into blocks of 64. Each block of a row of x has a scale of its own, so an
 * outlier coarsens only its own block, and a row's result does not depend on other rows. Each
 * output's weights have one scale. A block's products are summed exactly, as integers, and the
 * blocks are then added in fp32, in order.
 *
 * x86 multiplies unsigned by signed bytes, so x is stored with 128 added, and each sum starts at
 * -128 times the sum of its weights. Without VNNI, vpmaddubsw adds two products into 16 bits, and
 * saturates. The scales rule that out, and let a whole block be summed in 16 bits:
 *
 *   - The sum of two adjacent weights is at most 128 in size, and 255 * 128 fits.
 *   - A 16-bit lane sums half of a block: places 0 and 1, or places 2 and 3, of each four. Before
 *     rounding, the Euclidean norm of such a half is at most INT8_NORM_LIMIT, in x and in the
 *     weights. Rounding adds at most sqrt(32) / 2. By the Cauchy-Schwarz inequality the true sum is
 *     then below 181 * 181, which fits. Partial sums may wrap around, which does no harm.
 *
 * All kernels use these scales, so all compute the same integers. */
#pragma once

#include "kernels/int8.h"

enum { INT8_BLOCK = 64, INT8_STEPS = INT8_BLOCK / 4, INT8_TILE_ROWS = 6, INT8_ZERO = 128 };
enum { INT8_LIMIT = 127, INT8_NORM_LIMIT = 178 };

/* With this least scale, the square of any value that matters is a normal float. */
#define INT8_LEAST_SCALE 1e-15F

/* Adding this to a small float rounds it to an integer, which is then in the low bits of the sum.
 */
#define INT8_ROUNDER 0x1.8p23F

/* One block of the rows of a tile. */
typedef struct Int8Block {
    uint8_t values[INT8_TILE_ROWS][INT8_BLOCK];
    float scales[8]; /* one for each row, and padding */
} Int8Block;

/* y = x weights' + bias, for the outputs of one panel.
 *
 * For each block, a panel has INT8_STEPS + 1 lines of four bytes for each of its outputs. The first
 * line has the start of each sum, and each further one the next four weights. Weights past the
 * last input or output are zero. */
typedef struct Int8Gemm {
    size_t rows, columns, blocks;
    const Int8Block *x; /* [tiles][blocks]; the last tile has an even number of rows */
    const int8_t *panel;
    const float *scales; /* for the whole panel */
    const float *bias;   /* or NULL */
    float *y;
    size_t y_stride;
} Int8Gemm;

/* Quantizes `count` floats, a multiple of INT8_BLOCK, into one row of successive blocks. */
typedef void Int8Quantize(const float *x, size_t count, Int8Block *blocks, size_t row);

typedef struct Int8Kernel {
    size_t panel_columns;
    bool has_16_bit_sums; /* a sum then starts as two 16-bit halves */
    Int8Quantize *quantize;
    void (*multiply)(const Int8Gemm *gemm);

    /* In place, to within 0.0002, which is less than a step of 8 bits. NULL for the exact GELU. */
    void (*gelu)(size_t count, float *y);
} Int8Kernel;

Int8Quantize int8_quantize_portable, int8_quantize_avx2;
void int8_gelu_avx2(size_t count, float *y);

extern const Int8Kernel int8_portable, int8_avx2, int8_avx512, int8_vnni_avx2, int8_vnni_avx512;

struct Int8Weights {
    const Int8Kernel *kernel;
    size_t blocks, panel_bytes;
    float *scales;
    int8_t *panels;
};

/* The fastest kernel that this CPU runs, within the instruction set. */
const Int8Kernel *int8_kernel_for(Isa isa);

/* The larger of two sums of squares, or NaN if either is. */
static inline float int8_larger(float a, float b)
{
    return (a > b ? a : b) + (a + b) * 0;
}

/* The least scale that keeps values within both limits. `squares` is the larger of two halves' sums
 * of squares. A NaN there gives NaN. */
static inline float int8_scale(float largest, float squares)
{
    float by_size = largest * (1.0F / INT8_LIMIT);
    float by_norm = __builtin_sqrtf(squares) * (1.0F / INT8_NORM_LIMIT);
    if (by_size < INT8_LEAST_SCALE)
        by_size = INT8_LEAST_SCALE;
    return by_size > by_norm ? by_size : by_norm;
}
