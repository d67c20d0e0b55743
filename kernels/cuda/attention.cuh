/* What the plain and the tensor-core attention share. Their grids are sequences by tiles by heads.
 */
#pragma once

#include "kernels/cuda/numbers.cuh"

/* CUDA refuses a grid with a side of zero. A tile with no rows does nothing. */
static inline size_t attention_tiles(size_t rows, size_t tile)
{
    return rows ? (rows + tile - 1) / tile : 1;
}

static inline dim3 attention_grid(const Attention *job, size_t rows, size_t tile)
{
    return dim3((unsigned)job->sequences, (unsigned)attention_tiles(rows, tile),
                (unsigned)job->heads);
}

/* All the grid's threads together write zeros to the rows from `first` to before `end`. */
static __device__ __forceinline__ void clear_rows(const Attention &job, Numbers matrix,
                                                  size_t first, size_t end)
{
    size_t width = job.heads * job.head_size;
    size_t block = ((size_t)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    size_t threads = (size_t)gridDim.x * gridDim.y * gridDim.z * blockDim.x;
    for (size_t i = first * width + block * blockDim.x + threadIdx.x; i < end * width; i += threads)
        matrix.set(i, 0);
}

/* These two clear the rows that follow the last sequence. */
static __device__ __forceinline__ void clear_unused_queries(const Attention &job, Numbers matrix)
{
    SequenceSpan last = job.spans[job.sequences - 1];
    clear_rows(job, matrix, last.query + last.queries, job.queries);
}

static __device__ __forceinline__ void clear_unused_keys(const Attention &job, Numbers matrix)
{
    SequenceSpan last = job.spans[job.sequences - 1];
    clear_rows(job, matrix, last.key + last.keys, job.keys);
}

static __device__ __forceinline__ float bias_of(const Attention &job, uint32_t head, uint32_t query,
                                                uint32_t key)
{
    return job.bias[arithmetic_bias_bucket(query, key) * job.heads + head];
}

/* A backward pass's partial results are a shift for each query and head. Then, for each sequence
 * and tile of queries, come the sums of the unscaled scores' gradients: [BIAS_BUCKETS][heads]. */
static __device__ __forceinline__ float &bias_partial(const Attention &job, float *partials,
                                                      uint32_t bucket)
{
    size_t tile = (size_t)blockIdx.x * gridDim.y + blockIdx.y;
    return partials[(job.queries + tile * BIAS_BUCKETS + bucket) * job.heads + blockIdx.z];
}

/* Sums those of the tiles, which have this many queries each, if the bias needs a gradient. */
void launch_sum_bias_partials(Launcher *launcher, const Attention *job,
                              const AttentionGradients *gradients, size_t tile,
                              const float *partials);
