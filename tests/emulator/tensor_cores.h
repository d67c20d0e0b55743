/* ldmatrix and mma.m16n8k16, from the PTX manual's tables of which lane holds which element. All
 * lanes of a warp call them together. */
#pragma once

#include <cstdint>

void warp_load_matrices(const uint16_t *row, bool is_transposed, uint32_t *words);

struct MmaOperands {
    uint32_t a[4], b[2];
};

void warp_multiply_add(MmaOperands own, bool is_bfloat, float *sums);
