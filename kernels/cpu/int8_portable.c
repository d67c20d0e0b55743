/* The int8 kernel in plain C. A panel is one output, so its weights are in their own order, and the
 * compiler vectorizes the dot products. */
#include "kernels/cpu/int8_kernels.h"

#include <math.h>
#include <string.h>

enum { START_BYTES = sizeof(int32_t) };

void int8_quantize_portable(const float *x, size_t count, Int8Block *blocks, size_t row)
{
    for (Int8Block *block = blocks; block < blocks + count / INT8_BLOCK; block++, x += INT8_BLOCK) {
        float largest = 0, squares[2] = {0};
        for (size_t i = 0; i < INT8_BLOCK; i++) {
            largest = fabsf(x[i]) > largest ? fabsf(x[i]) : largest;
            squares[i / 2 % 2] += x[i] * x[i];
        }
        block->scales[row] = int8_scale(largest, int8_larger(squares[0], squares[1]));
        float inverse = 1 / block->scales[row];
        for (size_t i = 0; i < INT8_BLOCK; i++) {
            float shifted = x[i] * inverse + INT8_ROUNDER;
            uint32_t bits;
            memcpy(&bits, &shifted, sizeof bits);
            block->values[row][i] = (uint8_t)(bits + INT8_ZERO);
        }
    }
}

static void multiply_panel(const Int8Gemm *gemm)
{
    for (size_t row = 0; row < gemm->rows; row++) {
        const Int8Block *x = gemm->x + row / INT8_TILE_ROWS * gemm->blocks;
        const int8_t *line = gemm->panel;
        size_t at = row % INT8_TILE_ROWS;
        float total = 0;
        for (size_t block = 0; block < gemm->blocks; block++, line += START_BYTES + INT8_BLOCK) {
            int32_t sum;
            memcpy(&sum, line, sizeof sum);
            for (size_t i = 0; i < INT8_BLOCK; i++)
                sum += (int16_t)x[block].values[at][i] * (int16_t)line[START_BYTES + i];
            total += (float)sum * x[block].scales[at];
        }
        gemm->y[row * gemm->y_stride] = total * gemm->scales[0] + (gemm->bias ? *gemm->bias : 0);
    }
}

const Int8Kernel int8_portable = {1, false, int8_quantize_portable, multiply_panel, NULL};
