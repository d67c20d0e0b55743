/* A matrix product with its bias and activation fused. A narrow panel of b is packed once, and
 * then the rows of a stream past it, a register tile at a time, read where they lie. */
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"
#include "pipeline/base/memory.h"

#define INLINE static inline __attribute__((always_inline))

enum { FEWEST_ROWS_TO_FETCH = 96, UNROLLED = 4 };

static void pack_rows(const Gemm *product, size_t vectors, Vector *panel)
{
    const float *from = product->b.data;
    size_t stride = product->b.down, last = product->columns - (vectors - 1) * LANES;
    for (const Vector *end = panel + product->depth * vectors; panel < end;
         panel += vectors, from += stride) {
        if (vectors > 1)
            panel[0] = vector_load(from, LANES);
        if (vectors > 2)
            panel[1] = vector_load(from + LANES, LANES);
        panel[vectors - 1] = vector_load(from + (vectors - 1) * LANES, last);
    }
}

/* Turns up to LANES rows into one vector for each of their columns, and stores those `apart`. Spare
 * lanes repeat the last row. */
INLINE void transpose(const float *from, size_t stride, size_t count, size_t columns, Vector *to,
                      size_t apart)
{
    const float *rows[LANES];
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES; i++)
        rows[i] = from + MINIMUM(i, count - 1) * stride;
    size_t column = 0;
    for (; column + 4 <= columns; column += 4) {
        Vector turned[4];
        vector_load_columns(rows, column, turned);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            to[(column + i) * apart] = turned[i];
    }
    for (; column < columns; column++)
#pragma GCC unroll 16
        for (size_t i = 0; i < LANES; i++)
            to[column * apart][i] = rows[i][column];
}

static void pack_columns(const Gemm *product, size_t vectors, Vector *panel)
{
    size_t stride = product->b.across;
    for (size_t v = 0; v < vectors; v++)
        transpose(product->b.data + v * LANES * stride, stride,
                  MINIMUM(LANES, product->columns - v * LANES), product->depth, panel + v, vectors);
}

/* Each tile asks for the next one's floats, which need not exist. */
INLINE void fetch(const float *base, size_t offset)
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

/* Past the last row, the tile repeats that row and stores nothing. A whole tile has all its rows
 * and lanes, and its a is stored by rows. */
INLINE void multiply_tile(const Gemm *product, const Vector *panel, size_t row,
                          const size_t vectors, const bool is_whole)
{
    size_t rows = is_whole ? TILE_ROWS : MINIMUM(TILE_ROWS, product->rows - row);
    size_t last = is_whole ? LANES : product->columns - (vectors - 1) * LANES;
    size_t stride = product->c_stride, step = is_whole ? 1 : product->a.across;
    float *c = product->c + row * stride;
    const float *a[TILE_ROWS];
    Vector sums[TILE_ROWS][PANEL_VECTORS];
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_ROWS; i++) {
        size_t at = MINIMUM(i, rows - 1);
        const float *start = product->accumulate ? c + at * stride : product->bias;
        a[i] = product->a.data + (row + at) * product->a.down;
        fetch(c, (at + TILE_ROWS) * stride);
        fetch(c, (at + TILE_ROWS) * stride + vectors * LANES - 1);
#pragma GCC unroll 3
        for (size_t v = 0; v < vectors; v++)
            sums[i][v] = start ? vector_load(start + v * LANES, v + 1 < vectors ? LANES : last)
                               : vector_splat(0);
    }

    size_t k = 0, end = product->depth * step;
    for (; is_whole && k + UNROLLED <= end; k += UNROLLED)
#pragma GCC unroll 4
        for (size_t j = 0; j < UNROLLED; j++, panel += vectors) {
            for (size_t i = j; i < TILE_ROWS; i += UNROLLED)
                fetch(a[i], k + TILE_ROWS * product->a.down);
            add_terms(sums, a, k + j, panel, vectors);
        }
    for (; k < end; k += step, panel += vectors)
        add_terms(sums, a, k, panel, vectors);

    bool relu = product->activation == ACTIVATION_RELU;
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 3
        for (size_t v = 0; v < vectors; v++)
            if (i < rows)
                vector_store(c + i * stride + v * LANES,
                             relu ? vector_relu(sums[i][v]) : sums[i][v],
                             v + 1 < vectors ? LANES : last);
}

/* The panel beside this one is usually the next. Its runs are too short for the hardware to see
 * them coming, so each tile asks for some. Returns the run to go on from. */
INLINE size_t fetch_next_panel(const Gemm *product, size_t run, size_t count)
{
    Matrix b = product->b;
    bool by_rows = b.across == 1;
    size_t runs = by_rows ? product->depth : product->columns,
           size = by_rows ? product->columns : product->depth;
    for (size_t end = MINIMUM(run + count, runs); run < end; run++) {
        uintptr_t start =
            (uintptr_t)b.data +
            (product->columns * b.across + run * (by_rows ? b.down : b.across)) * sizeof(float);
        for (uintptr_t at = start & -(uintptr_t)CACHE_LINE; at < start + size * sizeof(float);
             at += CACHE_LINE)
            __builtin_prefetch((const void *)at, 0, 2); // NOLINT(performance-no-int-to-ptr)
    }
    return run;
}

INLINE void multiply_rows(Gemm product, const Vector *panel, const size_t vectors)
{
    size_t runs = product.b.across == 1 ? product.depth : product.columns;
    size_t each = product.rows < FEWEST_ROWS_TO_FETCH ? 0 : runs * TILE_ROWS / product.rows + 1;
    size_t row = 0, run = 0;
    if (product.columns == vectors * LANES && product.a.across == 1)
        for (; row + TILE_ROWS <= product.rows; row += TILE_ROWS) {
            run = fetch_next_panel(&product, run, each);
            multiply_tile(&product, panel, row, vectors, true);
        }
    for (; row < product.rows; row += TILE_ROWS) {
        run = fetch_next_panel(&product, run, each);
        multiply_tile(&product, panel, row, vectors, false);
    }
}

static void multiply(const Gemm *product, float *scratch)
{
    Vector *panel = (Vector *)scratch;
    size_t vectors = (product->columns + LANES - 1) / LANES;
    (product->b.across == 1 ? pack_rows : pack_columns)(product, vectors, panel);
    if (vectors == 3)
        multiply_rows(*product, panel, 3);
    else if (vectors == 2)
        multiply_rows(*product, panel, 2);
    else
        multiply_rows(*product, panel, 1);
}

static void gather(const Gemm *product, float *block, size_t stride)
{
    Matrix a = product->a;
    for (size_t k = 0; k < product->depth; k += LANES)
        transpose(a.data + k * a.across, a.across, MINIMUM(LANES, product->depth - k),
                  product->rows, (Vector *)(block + k), stride / LANES);
}
