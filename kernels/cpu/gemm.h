/* GEMM with the bias and ReLU fused. A narrow panel of b is packed once. The rows of a are then
 * read in place and multiplied by the panel, one register tile at a time. */
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"
#include "pipeline/base/memory.h"

#define INLINE static inline __attribute__((always_inline))

enum { FEWEST_ROWS_TO_PREFETCH = 96, UNROLLED = 4 };

INLINE void pack_rows(const Gemm *gemm, const size_t vectors, Vector *panel)
{
    const float *from = gemm->b.data;
    size_t stride = gemm->b.down, last = gemm->columns - (vectors - 1) * LANES;
    for (size_t k = gemm->depth; k; k--, from += stride, panel += vectors)
#pragma GCC unroll 12
        for (size_t v = 0; v < vectors; v++)
            panel[v] = vector_load(from + v * LANES, v + 1 < vectors ? LANES : last);
}

/* Transposes up to LANES rows into one vector for each column, stored `to_stride` vectors apart.
 * Unused lanes repeat the last row. */
INLINE void transpose(const float *from, size_t stride, size_t count, size_t columns, Vector *to,
                      size_t to_stride)
{
    const float *rows[LANES];
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES; i++)
        rows[i] = from + MINIMUM(i, count - 1) * stride;
    size_t column = 0;
    for (; column + 4 <= columns; column += 4) {
        Vector transposed[4];
        vector_load_columns(rows, column, transposed);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            to[(column + i) * to_stride] = transposed[i];
    }
    for (; column < columns; column++)
#pragma GCC unroll 16
        for (size_t i = 0; i < LANES; i++)
            to[column * to_stride][i] = rows[i][column];
}

static void pack_columns(const Gemm *gemm, size_t vectors, Vector *panel)
{
    size_t stride = gemm->b.across;
    for (size_t v = 0; v < vectors; v++)
        transpose(gemm->b.data + v * LANES * stride, stride,
                  MINIMUM(LANES, gemm->columns - v * LANES), gemm->depth, panel + v, vectors);
}

INLINE void pack_panel(const Gemm *gemm, const size_t vectors, Vector *panel)
{
    if (gemm->b.across == 1)
        pack_rows(gemm, vectors, panel);
    else
        pack_columns(gemm, vectors, panel);
}

/* Prefetches for the next tile. The address may lie past the end of the array. */
INLINE void prefetch(const float *base, size_t offset)
{
    uintptr_t address = (uintptr_t)base + offset * sizeof(float);
    __builtin_prefetch((const void *)address); // NOLINT(performance-no-int-to-ptr)
}

INLINE void add_terms(Vector sums[TILE_ROWS][PANEL_VECTORS], const float *const a[TILE_ROWS],
                      size_t k, const Vector *panel, const size_t vectors)
{
    Vector b[PANEL_VECTORS];
#pragma GCC unroll 3
    for (size_t v = 0; v < vectors; v++)
        b[v] = panel[v];
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_ROWS; i++) {
        Vector factor = vector_splat(a[i][k]);
#pragma GCC unroll 3
        for (size_t v = 0; v < vectors; v++)
            VECTOR_ADD_PRODUCT(sums[i][v], factor, b[v]);
    }
}

/* What the products are added to in this row of a tile; NULL stands for zeros. */
INLINE const float *start_of_row(const Gemm *gemm, const float *c, size_t row)
{
    return gemm->accumulate ? c + row * gemm->c_stride : gemm->bias;
}

INLINE void add_start(const Gemm *gemm, Vector sums[TILE_ROWS][PANEL_VECTORS], const float *c,
                      size_t rows, const size_t vectors, size_t last)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_ROWS; i++) {
        const float *start = start_of_row(gemm, c, MINIMUM(i, rows - 1));
#pragma GCC unroll 3
        for (size_t v = 0; v < vectors; v++)
            if (start)
                sums[i][v] += vector_load(start + v * LANES, v + 1 < vectors ? LANES : last);
    }
}

/* A partial tile repeats its last row in the unused registers, and does not store those. With
 * `is_whole` the tile has all its rows and lanes, and a is row-major. */
INLINE void multiply_tile(const Gemm *gemm, const Vector *panel, size_t row, const size_t vectors,
                          const bool is_whole)
{
    size_t rows = is_whole ? TILE_ROWS : MINIMUM(TILE_ROWS, gemm->rows - row);
    size_t last = is_whole ? LANES : gemm->columns - (vectors - 1) * LANES;
    size_t stride = gemm->c_stride, step = is_whole ? 1 : gemm->a.across;
    float *c = gemm->c + row * stride;
    const float *a[TILE_ROWS];
    Vector sums[TILE_ROWS][PANEL_VECTORS];
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_ROWS; i++) {
        size_t at = MINIMUM(i, rows - 1);
        const float *start = gemm->sums_in_blocks ? NULL : start_of_row(gemm, c, at);
        a[i] = gemm->a.data + (row + at) * gemm->a.down;
        prefetch(c, (at + TILE_ROWS) * stride);
        prefetch(c, (at + TILE_ROWS) * stride + vectors * LANES - 1);
#pragma GCC unroll 3
        for (size_t v = 0; v < vectors; v++)
            sums[i][v] = start ? vector_load(start + v * LANES, v + 1 < vectors ? LANES : last)
                               : vector_splat(0);
    }

    size_t k = 0, end = gemm->depth * step;
    for (; is_whole && k + UNROLLED <= end; k += UNROLLED)
#pragma GCC unroll 4
        for (size_t j = 0; j < UNROLLED; j++, panel += vectors) {
            for (size_t i = j; i < TILE_ROWS; i += UNROLLED)
                prefetch(a[i], k + TILE_ROWS * gemm->a.down);
            add_terms(sums, a, k + j, panel, vectors);
        }
    for (; k < end; k += step, panel += vectors)
        add_terms(sums, a, k, panel, vectors);
    if (gemm->sums_in_blocks)
        add_start(gemm, sums, c, rows, vectors, last);

    bool relu = gemm->activation == ACTIVATION_RELU;
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 3
        for (size_t v = 0; v < vectors; v++)
            if (i < rows)
                vector_store(c + i * stride + v * LANES,
                             relu ? vector_relu(sums[i][v]) : sums[i][v],
                             v + 1 < vectors ? LANES : last);
}

/* Prefetches part of the next panel of b, whose contiguous runs are too short for the hardware
 * prefetcher. Returns the first run that it has not prefetched. */
INLINE size_t prefetch_next_panel(const Gemm *gemm, size_t run, size_t count)
{
    Matrix b = gemm->b;
    bool by_rows = b.across == 1;
    size_t runs = by_rows ? gemm->depth : gemm->columns,
           size = by_rows ? gemm->columns : gemm->depth;
    for (size_t end = MINIMUM(run + count, runs); run < end; run++) {
        uintptr_t start =
            (uintptr_t)b.data +
            (gemm->columns * b.across + run * (by_rows ? b.down : b.across)) * sizeof(float);
        for (uintptr_t at = start & -(uintptr_t)CACHE_LINE; at < start + size * sizeof(float);
             at += CACHE_LINE)
            __builtin_prefetch((const void *)at, 0, 2); // NOLINT(performance-no-int-to-ptr)
    }
    return run;
}

INLINE void multiply_rows(Gemm gemm, Vector *panel, const size_t vectors)
{
    pack_panel(&gemm, vectors, panel);
    size_t runs = gemm.b.across == 1 ? gemm.depth : gemm.columns;
    size_t each = gemm.rows < FEWEST_ROWS_TO_PREFETCH ? 0 : runs * TILE_ROWS / gemm.rows + 1;
    size_t row = 0, run = 0;
    if (gemm.columns == vectors * LANES && gemm.a.across == 1)
        for (; row + TILE_ROWS <= gemm.rows; row += TILE_ROWS) {
            run = prefetch_next_panel(&gemm, run, each);
            multiply_tile(&gemm, panel, row, vectors, true);
        }
    for (; row < gemm.rows; row += TILE_ROWS) {
        run = prefetch_next_panel(&gemm, run, each);
        multiply_tile(&gemm, panel, row, vectors, false);
    }
}

static void multiply(const Gemm *gemm, float *scratch)
{
    Vector *panel = (Vector *)scratch;
    size_t vectors = divide_up(gemm->columns, LANES);
    if (vectors == 3)
        multiply_rows(*gemm, panel, 3);
    else if (vectors == 2)
        multiply_rows(*gemm, panel, 2);
    else
        multiply_rows(*gemm, panel, 1);
}

static void transpose_a(const Gemm *gemm, float *block, size_t stride)
{
    Matrix a = gemm->a;
    for (size_t k = 0; k < gemm->depth; k += LANES)
        transpose(a.data + k * a.across, a.across, MINIMUM(LANES, gemm->depth - k), gemm->rows,
                  (Vector *)(block + k), stride / LANES);
}
