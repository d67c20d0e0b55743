/* Elementwise functions and reductions of the vectors in simd.h. */
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/cpu/simd.h"

#define VECTOR_FUNCTION static inline __attribute__((always_inline))

typedef int32_t Mask __attribute__((vector_size(sizeof(Vector))));
typedef uint32_t Words __attribute__((vector_size(sizeof(Vector))));

/* Runs the statements for each vector of a run, with `at` its start and `lanes` its length. They
 * are compiled twice, so that for whole vectors the length is a constant. */
#define FOR_VECTORS(count, ...)                                                \
    do {                                                                       \
        size_t at = 0;                                                         \
        for (const size_t lanes = LANES; at + LANES <= (count); at += LANES) { \
            __VA_ARGS__;                                                       \
        }                                                                      \
        if (at < (count)) {                                                    \
            const size_t lanes = (count)-at;                                   \
            __VA_ARGS__;                                                       \
        }                                                                      \
    } while (0)

VECTOR_FUNCTION Mask vector_lane_numbers(void)
{
    Mask numbers = {0};
    for (int i = 0; i < LANES; i++)
        numbers[i] = i;
    return numbers;
}

VECTOR_FUNCTION Vector vector_select(Mask mask, Vector chosen, Vector otherwise)
{
    return (Vector)(((Mask)chosen & mask) | ((Mask)otherwise & ~mask));
}

/* The first lanes of `x`, and `rest` in the others. */
VECTOR_FUNCTION Vector vector_first(size_t lanes, Vector x, float rest)
{
    return lanes == LANES
               ? x
               : vector_select(vector_lane_numbers() < (int32_t)lanes, x, vector_splat(rest));
}

/* Lane i gets lane i XOR `distance`. */
VECTOR_FUNCTION Vector vector_swap(Vector x, const int distance)
{
    Vector swapped;
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        swapped[i] = x[i ^ distance];
    return swapped;
}

VECTOR_FUNCTION float vector_sum(Vector x)
{
#pragma GCC unroll 4
    for (int half = LANES / 2; half; half /= 2)
        x += vector_swap(x, half);
    return x[0];
}

VECTOR_FUNCTION float vector_largest(Vector x)
{
#pragma GCC unroll 4
    for (int half = LANES / 2; half; half /= 2) {
        Vector other = vector_swap(x, half);
        x = vector_select((Mask)(other > x), other, x);
    }
    return x[0];
}

/* exp(x), to two units in the last place for x up to 88. The result is 0 below -87, and NaN for
 * NaN. */
VECTOR_FUNCTION Vector vector_exp(Vector x)
{
    const float rounder = 0x1.8p23F;
    Vector shifted = vector_fma(x, vector_splat(1.44269504F), vector_splat(rounder));
    Vector twos = shifted - rounder;
    Vector rest = vector_fma(twos, vector_splat(-0.693359375F), x);
    rest = vector_fma(twos, vector_splat(2.12194440e-4F), rest);
    Vector series = vector_splat(1 / 720.0F);
    static const float TERMS[] = {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1, 1};
#pragma GCC unroll 6
    for (size_t i = 0; i < sizeof TERMS / sizeof *TERMS; i++)
        series = vector_fma(series, rest, vector_splat(TERMS[i]));
    Vector power = (Vector)(((Words)shifted + 127) << 23);
    return (Vector)((Mask)(series * power) & ~(Mask)(x < -87.0F));
}

/* GELU and its derivative. The normal distribution function is from Abramowitz and Stegun, 26.2.17.
 */
VECTOR_FUNCTION Vector vector_gelu(Vector x, Vector *derivative)
{
    Vector size = (Vector)((Mask)x & INT32_MAX);
    Vector t = 1.0F / vector_fma(size, vector_splat(0.2316419F), vector_splat(1));
    Vector density = vector_exp(x * x * -0.5F) * 0.39894228F, series = vector_splat(1.330274429F);
    static const float TERMS[] = {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F};
#pragma GCC unroll 4
    for (size_t i = 0; i < sizeof TERMS / sizeof *TERMS; i++)
        series = vector_fma(series, t, vector_splat(TERMS[i]));
    Vector tail = density * series * t,
           integral = vector_select((Mask)(x < 0.0F), tail, 1.0F - tail);
    *derivative = vector_fma(x, density, integral);
    return x * integral;
}

/* arithmetic_dropout_factor for LANES columns, starting at `column`. */
VECTOR_FUNCTION Vector vector_dropout_factor(const Dropout *dropout, uint32_t stream, size_t column)
{
    Vector scale = vector_splat(arithmetic_dropout_scale(dropout));
    if (!dropout->threshold)
        return scale;
    Words bits = (Words)vector_lane_numbers() * DROPOUT_STRIDE +
                 (stream + (uint32_t)column * DROPOUT_STRIDE);
    DROPOUT_MIX(bits);
    return (Vector)((Mask)scale & (Mask)(bits >= dropout->threshold));
}
