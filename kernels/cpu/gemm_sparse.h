/* GEMM for an a that is mostly zeros, as the output of a ReLU and its gradient are. It leaves out
 * the terms with a zero and adds the others in the same order as gemm.h, so the sums are the same.
 *
 * Rows have their zeros in different places, so the registers hold a wide part of one row of c.
 * Each term then loads a row of the panel of b, which is shallow enough for the first-level cache.
 */
#pragma once

#include "kernels/cpu/gemm.h"

enum { SPARSE_VECTORS = LANES == 16 ? 6 : 12, SPARSE_DEPTH = 64, SPARSE_ROWS_AHEAD = 2 };

/* Bit k is set if a[k] is not zero. */
INLINE uint64_t find_nonzeros(const float *a, size_t depth)
{
    uint64_t nonzeros = 0;
#pragma GCC unroll 8
    for (size_t k = 0; k < depth; k += LANES)
        nonzeros |= (uint64_t)vector_nonzeros(vector_load(a + k, MINIMUM(LANES, depth - k))) << k;
    return nonzeros;
}

INLINE void multiply_sparse_row(const Gemm *gemm, const Vector *panel, size_t row,
                                uint64_t nonzeros, const size_t vectors)
{
    size_t last = gemm->columns - (vectors - 1) * LANES;
    const float *a = gemm->a.data + row * gemm->a.down;
    float *c = gemm->c + row * gemm->c_stride;
    const float *start = gemm->accumulate ? c : gemm->bias;
    Vector sums[SPARSE_VECTORS];
#pragma GCC unroll 12
    for (size_t v = 0; v < vectors; v++)
        sums[v] = start ? vector_load(start + v * LANES, v + 1 < vectors ? LANES : last)
                        : vector_splat(0);

    for (; nonzeros; nonzeros &= nonzeros - 1) {
        size_t k = (size_t)__builtin_ctzll(nonzeros);
        Vector factor = vector_splat(a[k]);
        const Vector *b = panel + k * vectors;
        __asm__("" : "+r"(b)); /* or GCC gives each load an index register, which is slower */
#pragma GCC unroll 12
        for (size_t v = 0; v < vectors; v++)
            sums[v] = vector_fma(factor, b[v], sums[v]);
    }

    bool relu = gemm->activation == ACTIVATION_RELU;
#pragma GCC unroll 12
    for (size_t v = 0; v < vectors; v++)
        vector_store(c + v * LANES, relu ? vector_relu(sums[v]) : sums[v],
                     v + 1 < vectors ? LANES : last);
}

INLINE void prefetch_row(const Gemm *gemm, size_t row, const size_t vectors)
{
    enum { LINE_FLOATS = CACHE_LINE / sizeof(float) };
#pragma GCC unroll 4
    for (size_t k = 0; k < SPARSE_DEPTH; k += LINE_FLOATS)
        prefetch(gemm->a.data, row * gemm->a.down + k);
#pragma GCC unroll 6
    for (size_t j = 0; j < vectors * LANES; j += LINE_FLOATS)
        prefetch(gemm->c, row * gemm->c_stride + j);
}

/* The GEMM is at most SPARSE_DEPTH deep, and has a mask of nonzeros for each row. */
INLINE void multiply_sparse_panel(Gemm gemm, const uint64_t *nonzeros, Vector *panel,
                                  const size_t vectors)
{
    pack_panel(&gemm, vectors, panel);
    bool keeps_c = gemm.accumulate && gemm.activation != ACTIVATION_RELU;
    for (size_t row = 0; row < gemm.rows; row++) {
        if (keeps_c && !nonzeros[row])
            continue;
        prefetch_row(&gemm, row + SPARSE_ROWS_AHEAD, vectors);
        multiply_sparse_row(&gemm, panel, row, nonzeros[row], vectors);
    }
}

/* Compiles the loops once for each width, so that the sums stay in registers. */
static void dispatch_sparse_panel(const Gemm *gemm, const uint64_t *nonzeros, Vector *panel)
{
    size_t vectors = divide_up(gemm->columns, LANES);
#define IF_WIDTH(width)                                  \
    if ((width) <= SPARSE_VECTORS && vectors == (width)) \
    multiply_sparse_panel(*gemm, nonzeros, panel, MINIMUM(width, SPARSE_VECTORS))
    IF_WIDTH(1);
    IF_WIDTH(2);
    IF_WIDTH(3);
    IF_WIDTH(4);
    IF_WIDTH(5);
    IF_WIDTH(6);
    IF_WIDTH(7);
    IF_WIDTH(8);
    IF_WIDTH(9);
    IF_WIDTH(10);
    IF_WIDTH(11);
    IF_WIDTH(12);
#undef IF_WIDTH
}

static void multiply_sparse(const Gemm *given, float *scratch)
{
    uint64_t nonzeros[PANEL_DEPTH / SPARSE_DEPTH][BLOCK_ROWS];
    Gemm gemm = *given;
    for (size_t row = 0; row < gemm.rows; row++)
        for (size_t k = 0; k < gemm.depth; k += SPARSE_DEPTH) {
            const float *a = gemm.a.data + row * gemm.a.down + k;
            nonzeros[k / SPARSE_DEPTH][row] = k + SPARSE_DEPTH <= gemm.depth
                                                  ? find_nonzeros(a, SPARSE_DEPTH)
                                                  : find_nonzeros(a, gemm.depth - k);
        }

    size_t left = gemm.columns;
    for (size_t panels = divide_up(left, (size_t)SPARSE_VECTORS * LANES); panels; panels--) {
        left -= gemm.columns = MINIMUM(left, round_up(divide_up(left, panels), LANES));
        for (size_t k = 0; k < gemm.depth; k += SPARSE_DEPTH) {
            Gemm part = gemm;
            part.depth = MINIMUM(SPARSE_DEPTH, gemm.depth - k);
            part.a.data += k;
            part.b.data += k * gemm.b.down;
            part.accumulate |= k > 0;
            part.activation = k + part.depth < gemm.depth ? ACTIVATION_NONE : gemm.activation;
            dispatch_sparse_panel(&part, nonzeros[k / SPARSE_DEPTH], (Vector *)scratch);
        }
        gemm.b.data += gemm.columns * gemm.b.across;
        gemm.c += gemm.columns;
        gemm.bias = gemm.bias ? gemm.bias + gemm.columns : NULL;
    }
}
