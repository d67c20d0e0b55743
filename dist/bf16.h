/* bf16 on the host, for gradients that travel in it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Rounds to the nearest, and ties to even. A NaN stays a NaN. */
static inline uint16_t bf16_from_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fff;
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float bf16_to_float(uint16_t number)
{
    uint32_t bits = (uint32_t)number << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline void bf16_narrow(uint16_t *restrict to, const float *restrict from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = bf16_from_float(from[i]);
}

static inline void bf16_widen(float *restrict to, const uint16_t *restrict from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = bf16_to_float(from[i]);
}

/* Adds numbers that have arrived in bf16 or in fp32. */
static inline void gradients_add(float *restrict sum, const void *terms, size_t count, bool is_bf16)
{
    if (is_bf16) {
        for (size_t i = 0; i < count; i++)
            sum[i] += bf16_to_float(((const uint16_t *)terms)[i]);
    } else {
        for (size_t i = 0; i < count; i++)
            sum[i] += ((const float *)terms)[i];
    }
}
