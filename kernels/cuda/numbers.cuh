/* Arrays whose numbers are fp32, bf16 or fp16. Arithmetic is always fp32. All threads of a kernel
 * have the same type, so the branches on it cost little beside the memory accesses. */
#pragma once

#include "kernels/cuda/common.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum NumberType { NUMBER_FP32, NUMBER_BF16, NUMBER_FP16 };

static inline NumberType number_type(const Launcher *launcher, bool is_16_bit)
{
    if (!is_16_bit)
        return NUMBER_FP32;
    return launcher->device->precision == PRECISION_BF16 ? NUMBER_BF16 : NUMBER_FP16;
}

static __device__ __forceinline__ uint32_t bits_from_float(float value, NumberType type)
{
    return type == NUMBER_BF16 ? __bfloat16_as_ushort(__float2bfloat16(value))
                               : __half_as_ushort(__float2half(value));
}

/* Two numbers in one word, the first in its low half. */
static __device__ __forceinline__ uint32_t bits_from_pair(float low, float high, NumberType type)
{
    return bits_from_float(low, type) | bits_from_float(high, type) << 16;
}

/* Takes the low half of `bits`. */
static __device__ __forceinline__ float float_from_bits(uint32_t bits, NumberType type)
{
    return type == NUMBER_BF16 ? __uint_as_float(bits << 16)
                               : __half2float(__ushort_as_half((uint16_t)bits));
}

/* N neighbouring numbers, which one thread loads or stores at once. N is 1 or PACK. */
enum { PACK = 4 };
template <int N> struct Pack {
    float at[N];
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name that it declares
#define FOR_EACH_OF_PACK(j) _Pragma("unroll") for (int j = 0; (j) < N; (j)++)

struct Numbers {
    const void *memory;
    NumberType type;

    __device__ __forceinline__ Numbers operator+(size_t count) const
    {
        return {(const char *)memory + count * (type == NUMBER_FP32 ? 4 : 2), type};
    }

    __device__ __forceinline__ float operator[](size_t index) const
    {
        if (type == NUMBER_FP32)
            return ((const float *)memory)[index];
        return float_from_bits(((const uint16_t *)memory)[index], type);
    }

    __device__ __forceinline__ void set(size_t index, float value) const
    {
        if (type == NUMBER_FP32)
            ((float *)memory)[index] = value;
        else
            ((uint16_t *)memory)[index] = (uint16_t)bits_from_float(value, type);
    }

    /* `index` is a multiple of N. */
    template <int N> __device__ __forceinline__ Pack<N> load(size_t index) const
    {
        if constexpr (N == 1) {
            return {{(*this)[index]}};
        } else if (type == NUMBER_FP32) {
            float4 four = ((const float4 *)memory)[index / PACK];
            return {{four.x, four.y, four.z, four.w}};
        } else {
            uint2 words = ((const uint2 *)memory)[index / PACK];
            return {{float_from_bits(words.x, type), float_from_bits(words.x >> 16, type),
                     float_from_bits(words.y, type), float_from_bits(words.y >> 16, type)}};
        }
    }

    template <int N> __device__ __forceinline__ void store(size_t index, Pack<N> pack) const
    {
        if constexpr (N == 1)
            set(index, pack.at[0]);
        else if (type == NUMBER_FP32)
            ((float4 *)memory)[index / PACK] =
                make_float4(pack.at[0], pack.at[1], pack.at[2], pack.at[3]);
        else
            ((uint2 *)memory)[index / PACK] =
                make_uint2(bits_from_pair(pack.at[0], pack.at[1], type),
                           bits_from_pair(pack.at[2], pack.at[3], type));
    }

    /* Stores, or adds to what is there. It does nothing if there is no memory. */
    template <int N>
    __device__ __forceinline__ void put(size_t index, Pack<N> pack, bool adds) const
    {
        if (!memory)
            return;
        if (adds) {
            Pack<N> before = load<N>(index);
            FOR_EACH_OF_PACK (j)
                pack.at[j] += before.at[j];
        }
        store(index, pack);
    }
};

static __device__ __forceinline__ Numbers floats_at(const float *memory)
{
    return {memory, NUMBER_FP32};
}

/* Whether rows of this width, in these arrays, can be read in packs. Arrays may be NULL. */
template <typename... Pointers> static inline bool can_pack(size_t width, Pointers... arrays)
{
    return width % PACK == 0 && (is_float4_aligned(arrays) && ...);
}

/* Launches kernel<PACK> or kernel<1>, as `pack` says. */
#define LAUNCH_PACKED(pack, kernel, grid, block, launcher, ...) \
    submit_kernel(launcher, #kernel, dim3(grid), dim3(block),   \
                  (pack) == PACK ? &kernel<PACK> : &kernel<1>, __VA_ARGS__)
