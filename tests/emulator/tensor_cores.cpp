#include "tests/emulator/tensor_cores.h"

#include "tests/emulator/narrow.h"
#include "tests/emulator/threads.h"

static_assert(sizeof(MmaOperands) <= MOST_SHARED_BYTES);

/* A lane's group, and its place in the group. */
static size_t group()
{
    return whereabouts.thread.x % 32 / 4;
}

static size_t member()
{
    return whereabouts.thread.x % 4;
}

void warp_load_matrices(const uint16_t *row, bool is_transposed, uint32_t *words)
{
    if ((uintptr_t)row % 16)
        emulator_fault("%s: a row of an ldmatrix is not aligned to 16 bytes", running_kernel);
    const auto *rows = (const uint16_t *const *)threads_share((const void *)&row, sizeof row);
    for (size_t matrix = 0; matrix < 4; matrix++, rows += 8) {
        words[matrix] = 0;
        for (size_t half = 0; half < 2; half++) {
            size_t across = 2 * member() + half;
            uint32_t bits = is_transposed ? rows[across][group()] : rows[group()][across];
            words[matrix] |= bits << 16 * half;
        }
    }
}

static float element(uint32_t word, size_t k, bool is_bfloat)
{
    uint16_t bits = (uint16_t)(word >> 16 * (k % 2));
    return is_bfloat ? float_from_bfloat(bits) : float_from_half(bits);
}

void warp_multiply_add(MmaOperands own, bool is_bfloat, float *sums)
{
    const auto *lanes = (const MmaOperands *)threads_share(&own, sizeof own);
    for (size_t k = 0; k < 16; k++) {
        float a[2], b[2];
        for (size_t i = 0; i < 2; i++) {
            a[i] = element(lanes[4 * group() + k % 8 / 2].a[i + 2 * (k / 8)], k, is_bfloat);
            b[i] = element(lanes[4 * (2 * member() + i) + k % 8 / 2].b[k / 8], k, is_bfloat);
        }
        for (size_t i = 0; i < 4; i++)
            sums[i] += a[i / 2] * b[i % 2];
    }
}
