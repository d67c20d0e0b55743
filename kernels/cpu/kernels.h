/* The CPU's inner loops. Each runs one tile on one thread. Their source (gemm.h, elements.h and
 * rows.h) is compiled once for each instruction set, with the vector type of simd.h. */
#pragma once

#include "kernels/arithmetic.h"

/* The most columns and depth that one call of `multiply` takes. */
enum { PANEL_VECTORS = 3, WIDEST_VECTOR = 16, PANEL_DEPTH = 512 };

/* The most rows that `transpose_a` and `multiply_sparse` take. */
enum { BLOCK_ROWS = 256 };

/* Element (i, j) is data[i * down + j * across]. One of the two strides is 1. */
typedef struct Matrix {
    const float *data;
    size_t down, across;
} Matrix;

/* c = activation(a b + start), where start is c itself, the bias or zero. Each element is one sum
 * in order of depth. With `sums_in_blocks`, the terms of each block of depth are summed from zero,
 * and that sum is added to the element. */
typedef struct Gemm {
    size_t rows, columns, depth;
    Matrix a, b;
    float *c;
    size_t c_stride;
    bool accumulate;
    const float *bias;
    Activation activation;
    bool is_sparse; /* many elements of a are expected to be zero */
    bool sums_in_blocks;
} Gemm;

typedef struct Kernels {
    size_t lanes, panel_depth;

    /* `panel` is scratch for PANEL_DEPTH * PANEL_VECTORS vectors. */
    void (*multiply)(const Gemm *gemm, float *panel);

    /* The same for a sparse, row-major a. It takes any number of columns, and a depth above 0. */
    void (*multiply_sparse)(const Gemm *gemm, float *panel);

    /* Copies a, which is column-major, to a row-major block. `stride` is a multiple of the vector
     * length, and at least the depth. */
    void (*transpose_a)(const Gemm *gemm, float *block, size_t stride);

    void (*relu_backward)(size_t count, const float *y, float *gradients);
    void (*sum_rows)(size_t rows, size_t columns, size_t stride, const float *x, float *sums);

    /* These take the rows, weights or distinct ids from `first` to before `end`. */
    void (*bags_forward)(const Bags *bags, size_t first, size_t end);
    void (*bags_backward)(const Bags *bags, const float *y_gradients, float *vector_gradients,
                          size_t first, size_t end);
    void (*copy_columns)(const Columns *columns, size_t first, size_t end);
    void (*update)(const UpdateValues *update, size_t count, float *weights, float *state,
                   const float *gradients, size_t first, size_t end);
    void (*rows_gather)(const Rows *rows, float *compact, size_t first, size_t end);
    void (*rows_update)(const UpdateValues *update, const Rows *rows, const float *gradients,
                        size_t first, size_t end);

    void (*signed_log1p)(size_t count, const float *x, float *y);
    void (*standardize)(const Standardize *standardize);
} Kernels;

extern const Kernels kernels_portable, kernels_avx2, kernels_avx512;

/* Describes one query's row of attention scores. The row's memory is padded to whole vectors. */
typedef struct ScoreRow {
    size_t keys;
    Positions visible;
    float scale;
    const Dropout *dropout;
    uint32_t stream;
} ScoreRow;

typedef struct RowKernels {
    void (*gelu)(size_t count, float *y, float *derivatives); /* `derivatives` may be NULL */
    void (*multiply_by)(size_t count, const float *factors, float *x);
    void (*add_multiple)(size_t count, float scale, const float *x, float *sums);
    float (*dot)(size_t count, const float *a, const float *b);

    /* These work on one row, so they do not compute the gradients of the gain and the bias. */
    void (*norm_forward)(const Norm *norm, size_t row);
    void (*norm_backward)(const Norm *norm, const NormGradients *gradients, size_t row);

    /* sums[j] += the sum over the rows of a[row][j] * b[row][j] */
    void (*sum_products)(size_t rows, size_t columns, size_t stride, const float *a, const float *b,
                         float *sums);

    /* `y` gets exp(x - largest). It may be x, or NULL. */
    LogitStats (*exponentiate)(size_t count, const float *x, float *y);
    void (*scale_and_shift)(size_t count, float scale, float shift, float *x);

    /* Both replace the scores by their softmax, with dropout applied. The first returns the scores'
     * log-sum-exp. The second also replaces the softmax's gradients by those of the scores. */
    float (*softmax_scores)(const ScoreRow *row, float *scores);
    void (*softmax_scores_backward)(const ScoreRow *row, float log_sum, float shift, float scale,
                                    float *scores, float *gradients);

    void (*rotate)(const Rotary *rotary, size_t row);

    /* With no `y_gradients` this is the forward pass. */
    void (*gate)(const Gate *gate, const float *y_gradients, float *x_gradients, size_t row);
} RowKernels;

extern const RowKernels row_kernels_portable, row_kernels_avx2, row_kernels_avx512;
