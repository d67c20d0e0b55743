/* The body of the int8 kernels for x86. The file that includes it first defines:
 *
 *   INT8_LANES, INT8_VECTORS   a vector's 32-bit lanes, and the vectors across a panel
 *   Ints, Floats               the vector types
 *   ADD_PRODUCTS(sums, x, w)   adds the products of x's unsigned and w's signed bytes to the sums
 *   WIDEN(sums)                gives those sums as 32-bit integers
 *   MULTIPLY_ADD(a, b, c)      a fused a * b + c */
#pragma once

#include "kernels/cpu/int8_kernels.h"
#include "pipeline/base/memory.h"

#include <string.h>

#define INT8_INLINE static inline __attribute__((always_inline))

/* Stops GCC from reordering a tile's additions, which makes it spill their terms. A test that
 * emulates the vectors defines this as nothing. */
#ifndef KEEP_IN_REGISTER
#define KEEP_IN_REGISTER(sums) __asm__ volatile("" : "+v"(sums))
#endif

enum { PANEL_COLUMNS = INT8_LANES * INT8_VECTORS };
enum { LINE_BYTES = 4 * PANEL_COLUMNS, BLOCK_BYTES = (INT8_STEPS + 1) * LINE_BYTES };

/* Adds one block's products to the totals. The sums fill the registers, and the totals are in
 * memory. */
INT8_INLINE void add_block(Floats totals[INT8_TILE_ROWS][INT8_VECTORS], const Int8Block *x,
                           const Ints *lines, const size_t rows)
{
    Ints sums[INT8_TILE_ROWS][INT8_VECTORS];
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (size_t v = 0; v < INT8_VECTORS; v++)
            sums[i][v] = lines[v];
#pragma GCC unroll 16
    for (size_t step = 0; step < INT8_STEPS; step++) {
        Ints weights[INT8_VECTORS];
#pragma GCC unroll 4
        for (size_t v = 0; v < INT8_VECTORS; v++)
            weights[v] = lines[(step + 1) * INT8_VECTORS + v];
#pragma GCC unroll 6
        for (size_t i = 0; i < rows; i++) {
            int32_t four;
            memcpy(&four, &x->values[i][4 * step], sizeof four);
            Ints fours = (Ints){0} + four;
#pragma GCC unroll 4
            for (size_t v = 0; v < INT8_VECTORS; v++)
                ADD_PRODUCTS(sums[i][v], fours, weights[v]);
        }
    }
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++) {
        Floats scale = x->scales[i] - (Floats){0};
#pragma GCC unroll 4
        for (size_t v = 0; v < INT8_VECTORS; v++)
            totals[i][v] = MULTIPLY_ADD(__builtin_convertvector(WIDEN(sums[i][v]), Floats), scale,
                                        totals[i][v]);
    }
}

/* The tiles take turns to prefetch the cache lines of the next panel, which follows this one. The
 * address may lie past the last panel. */
INT8_INLINE void prefetch_next_panel(const Int8Gemm *gemm, size_t block, size_t tile)
{
    uintptr_t start = (uintptr_t)gemm->panel + (gemm->blocks + block) * BLOCK_BYTES;
    start += tile % INT8_STEPS * LINE_BYTES;
#pragma GCC unroll 4
    for (size_t at = 0; at < LINE_BYTES; at += CACHE_LINE)
        __builtin_prefetch((const void *)(start + at), 0, 2); // NOLINT(performance-no-int-to-ptr)
}

INT8_INLINE void multiply_tile(const Int8Gemm *gemm, const Floats *bias, size_t row,
                               const size_t rows)
{
    Floats totals[INT8_TILE_ROWS][INT8_VECTORS];
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (size_t v = 0; v < INT8_VECTORS; v++)
            totals[i][v] = (Floats){0};
    const Int8Block *x = gemm->x + row / INT8_TILE_ROWS * gemm->blocks;
    const Ints *lines = (const Ints *)gemm->panel;
    size_t stored = MINIMUM(rows, gemm->rows - row);
    for (size_t i = 0; i < stored; i++)
        for (size_t at = 0; at < gemm->columns; at += CACHE_LINE / sizeof(float))
            __builtin_prefetch(gemm->y + (row + i) * gemm->y_stride + at, 1);
    for (size_t block = 0; block < gemm->blocks; block++) {
        prefetch_next_panel(gemm, block, row / INT8_TILE_ROWS);
        add_block(totals, x + block, lines + block * (INT8_STEPS + 1) * INT8_VECTORS, rows);
    }

    const Floats *scales = (const Floats *)gemm->scales;
    for (size_t i = 0; i < stored; i++) {
        float *y = gemm->y + (row + i) * gemm->y_stride;
        bool is_whole = gemm->columns == PANEL_COLUMNS;
#pragma GCC unroll 4
        for (size_t v = 0; v < INT8_VECTORS; v++) {
            Floats result = MULTIPLY_ADD(totals[i][v], scales[v], bias[v]);
            if (is_whole)
                memcpy(y + v * INT8_LANES, &result, sizeof result);
            else
                totals[i][v] = result;
        }
        if (!is_whole)
            memcpy(y, totals[i], gemm->columns * sizeof *y);
    }
}

static void multiply_panel(const Int8Gemm *given)
{
    const Int8Gemm gemm = *given;
    Floats bias[INT8_VECTORS] = {0};
    if (gemm.bias && gemm.columns == PANEL_COLUMNS)
        memcpy(bias, gemm.bias, sizeof bias);
    else if (gemm.bias)
        memcpy(bias, gemm.bias, gemm.columns * sizeof(float));
    for (size_t row = 0; row < gemm.rows; row += INT8_TILE_ROWS) {
        if (gemm.rows - row > 4)
            multiply_tile(&gemm, bias, row, INT8_TILE_ROWS);
        else if (gemm.rows - row > 2)
            multiply_tile(&gemm, bias, row, 4);
        else
            multiply_tile(&gemm, bias, row, 2);
    }
}
