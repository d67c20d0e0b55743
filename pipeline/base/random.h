/* Counter-based random numbers. A value depends only on a seed and an index, so it is the same on
 * any thread, in any order, and after any restart. Saved models depend on these bits. */
#pragma once

#include <stdint.h>

/* A bijection in which every input bit reaches every output bit (SplitMix64's finaliser). The macro
 * is for vectors. */
#define RANDOM_MIX(x)                                                                              \
    ((x) = ((x) ^ (x) >> 30) * 0xbf58476d1ce4e5b9U, (x) = ((x) ^ (x) >> 27) * 0x94d049bb133111ebU, \
     (x) ^ (x) >> 31)

static inline uint64_t random_mix(uint64_t x)
{
    return RANDOM_MIX(x);
}

/* The random value at `index` in the sequence of a seed. Nest calls to derive a sequence from
 * several numbers, such as an epoch and a step. */
static inline uint64_t random_at(uint64_t seed, uint64_t index)
{
    return random_mix(seed + (index + 1) * 0x9e3779b97f4a7c15U);
}

/* In [0, 1). */
static inline float random_unit(uint64_t bits)
{
    return (float)(bits >> 40) * 0x1p-24F;
}

/* In [0, bound). */
static inline uint32_t random_below(uint64_t bits, uint32_t bound)
{
    return (uint32_t)((bits >> 32) * bound >> 32);
}
