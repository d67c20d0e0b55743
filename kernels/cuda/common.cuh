/* What the kernels share. They keep to plain CUDA C, with no PTX, CUB or cooperative groups, so
 * that the emulator can run the same files. Floats are summed in fixed trees and never by atomics,
 * so a run repeats bit for bit. */
#pragma once

#include <cuda_runtime.h>
#include <math.h>

#include "kernels/cuda/launch.h"

#define ARITHMETIC static __device__ __forceinline__
#include "kernels/arithmetic.h"

/* The emulator defines its own LAUNCH. */
#ifndef LAUNCH
#define LAUNCH(kernel, grid, block, stream, ...) kernel<<<grid, block, 0, stream>>>(__VA_ARGS__)
#endif

enum { WARP = 32, BLOCK = 256, MOST_BLOCKS = 1 << 14 };
static const unsigned ALL_LANES = 0xffffffffU;

/* Enough blocks for this many threads, up to MOST_BLOCKS. Kernels use grid-stride loops for the
 * rest. */
static inline unsigned blocks_for(size_t threads)
{
    size_t blocks = (threads + BLOCK - 1) / BLOCK;
    return blocks < MOST_BLOCKS ? (unsigned)blocks : (unsigned)MOST_BLOCKS;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_THREAD(i, count)                                               \
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
         i += (size_t)gridDim.x * blockDim.x)

/* A warp's lanes get the same item. */
#define FOR_EACH_WARP(i, count)                                                          \
    for (size_t i = ((size_t)blockIdx.x * blockDim.x + threadIdx.x) / WARP; i < (count); \
         i += (size_t)gridDim.x * blockDim.x / WARP)
// NOLINTEND(bugprone-macro-parentheses)

static inline bool is_float4_aligned(const void *memory)
{
    return (uintptr_t)memory % sizeof(float4) == 0;
}

/* Sums over the lanes that are a multiple of `apart` from each other. They all get the result. */
template <typename Number>
static __device__ __forceinline__ Number warp_sum(Number value, unsigned apart)
{
    for (unsigned distance = WARP / 2; distance >= apart; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, (int)distance);
    return value;
}

/* Every thread of a block of BLOCK threads gets the sum. `shared` has one element for each warp. */
static __device__ __forceinline__ double block_sum(double value, double *shared)
{
    value = warp_sum(value, 1);
    if (threadIdx.x % WARP == 0)
        shared[threadIdx.x / WARP] = value;
    __syncthreads(); // every warp has written
    double sum = 0;
    for (unsigned warp = 0; warp < BLOCK / WARP; warp++)
        sum += shared[warp];
    __syncthreads(); // every warp has read
    return sum;
}
