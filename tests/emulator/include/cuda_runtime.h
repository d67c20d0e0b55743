/* CUDA's language, as far as the kernels use it, in plain C++. */
#pragma once

#include <cuda_runtime_api.h>

#include "tests/emulator/tensor_cores.h"
#include "tests/emulator/threads.h"

#include <cstring>

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))

/* Blocks run one after another, so shared memory is static. It has a section of its own, which is
 * poisoned before each block. */
#define __shared__ static __attribute__((section("emulated_shared")))

struct dim3 : Extent {
    dim3(unsigned across = 1, unsigned down = 1, unsigned deep = 1) : Extent{across, down, deep}
    {
    }
};

#define threadIdx (whereabouts.thread)
#define blockIdx (whereabouts.block)
#define blockDim (whereabouts.block_size)
#define gridDim (whereabouts.grid_size)

struct alignas(16) float4 {
    float x, y, z, w;
};

static inline float4 make_float4(float x, float y, float z, float w)
{
    return {x, y, z, w};
}

struct alignas(8) uint2 {
    unsigned x, y;
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

static inline uint2 make_uint2(unsigned x, unsigned y)
{
    return {x, y};
}

static inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w)
{
    return {x, y, z, w};
}

static inline float __uint_as_float(unsigned bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#define __syncthreads() threads_barrier(__LINE__)

template <typename Number> Number __shfl_xor_sync(unsigned mask, Number value, int distance)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = threads_shuffle(mask, bits, (unsigned)distance);
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* For integers alone: an atomic sum of floats would not repeat, and does not compile here. */
static inline unsigned long long atomicAdd(unsigned long long *at, unsigned long long more)
{
    return (*at += more) - more;
}

static inline unsigned atomicOr(unsigned *at, unsigned bits)
{
    unsigned before = *at;
    *at |= bits;
    return before;
}

#define START_KERNEL(name, kernel, grid, block, stream, ...) \
    threads_launch(name, grid, block, stream, [=] { kernel(__VA_ARGS__); })

/* The instructions of kernels/cuda/mma.cuh. */
#define EMULATES_TENSOR_CORES

template <bool IS_TRANSPOSED> void load_matrices(const uint16_t *row, uint32_t (&words)[4])
{
    warp_load_matrices(row, IS_TRANSPOSED, words);
}

template <bool IS_BFLOAT>
void multiply_add(const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high, float (&sums)[4])
{
    warp_multiply_add({{a[0], a[1], a[2], a[3]}, {b_low, b_high}}, IS_BFLOAT, sums);
}
