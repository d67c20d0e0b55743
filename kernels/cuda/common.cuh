/* What the kernels share. They use no CUB or cooperative groups, and PTX only in mma.cuh, so
 * that the emulator can run the same files. Floats are summed in fixed trees and never by atomics,
 * so a run repeats bit for bit. */
#pragma once

#include <cuda_runtime.h>
#include <math.h>

#include "kernels/cuda/launch.h"

#define ARITHMETIC static __device__ __forceinline__
#include "kernels/arithmetic.h"

/* The emulator defines its own START_KERNEL. */
#ifndef START_KERNEL
#define START_KERNEL(name, kernel, grid, block, stream, ...) \
    kernel<<<grid, block, 0, stream>>>(__VA_ARGS__)
#endif

/* Keeps an argument out of template deduction, so that it is converted to the kernel's type. */
template <typename Given> struct Converted {
    using Type = Given;
};

template <typename... Parameters>
static void submit_kernel(Launcher *launcher, const char *name, dim3 grid, dim3 block,
                          void (*kernel)(Parameters...),
                          typename Converted<Parameters>::Type... arguments)
{
    auto start = [=](cudaStream_t stream) {
        START_KERNEL(name, kernel, grid, block, stream, arguments...);
    };
    Launch *launch = [](const void *recorded, cudaStream_t stream) {
        (*(const decltype(start) *)recorded)(stream);
    };
    LAUNCHER_SUBMIT(launcher, name, launch, start);
}

#define LAUNCH(kernel, grid, block, launcher, ...) \
    submit_kernel(launcher, #kernel, dim3(grid), dim3(block), kernel, __VA_ARGS__)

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

/* Each lane of a warp takes every 32nd pack of N numbers. */
#define FOR_EACH_LANE(i, count) for (size_t i = threadIdx.x % WARP * N; i < (count); i += WARP * N)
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

/* The largest value in each group of so many neighbouring lanes. They all get the result. */
static __device__ __forceinline__ float warp_largest(float value, int lanes)
{
    for (int distance = lanes / 2; distance; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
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

/* Updates one weight of one of the rows. */
static __device__ __forceinline__ void update_row(const UpdateValues &update, const Rows &rows,
                                                  size_t index, size_t column, float gradient)
{
    size_t row = rows.numbers[index];
    if (row == NO_ROW)
        return;
    float *weight = rows.table + row * rows.row_floats + rows.offset + column;
    arithmetic_update(update.rule, &update, gradient, weight, weight + rows.width,
                      weight + 2 * rows.width);
}
