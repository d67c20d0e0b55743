/* IEEE 754 half-precision floats (fp16), as their bits. gcc's _Float16 calls a function for each
 * value unless the build assumes F16C, and these conversions vectorise on any CPU. */
#pragma once

#include <stdint.h>
#include <string.h>

#define HALF_LARGEST 65504.0F

static inline float half_float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t half_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Exact. No operand is a subnormal float, which would be slow. */
static inline float half_to_float(uint16_t half)
{
    const uint32_t rebias = (127U - 15) << 23;
    uint32_t magnitude = half & 0x7fffU;
    uint32_t is_special = -(uint32_t)(magnitude >= 0x7c00);
    uint32_t is_subnormal = -(uint32_t)(magnitude < 0x400);
    uint32_t normal = (magnitude << 13) + rebias + (rebias & is_special);
    uint32_t subnormal = half_bits_of_float((float)(int32_t)magnitude * 0x1p-24F);
    return half_float_of_bits((subnormal & is_subnormal) | (normal & ~is_subnormal) |
                              (half & 0x8000U) << 16);
}

/* Rounds to the nearest, and ties to even. The magnitude must be at most HALF_LARGEST. */
static inline uint16_t half_from_float(float value)
{
    uint32_t bits = half_bits_of_float(value), magnitude = bits & 0x7fffffff;
    uint32_t is_subnormal = -(uint32_t)(magnitude < (127U - 14) << 23);
    uint32_t normal = (magnitude - ((127U - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;

    /* Floats from 0.5 to 1 are 2^-24 apart, as subnormal halves are, so this sum rounds to one. */
    uint32_t subnormal =
        half_bits_of_float(half_float_of_bits(magnitude) + 0.5F) - half_bits_of_float(0.5F);
    return (uint16_t)((subnormal & is_subnormal) | (normal & ~is_subnormal) |
                      (bits >> 16 & 0x8000));
}
