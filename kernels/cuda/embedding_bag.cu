/* Embedding bags and their gradients, and gathering and scattering a table's rows. */
#include "kernels/cuda/common.cuh"

static __device__ __forceinline__ BagSlot slot_of(const Bags &bags, size_t id)
{
    return bags.slots ? bags.slots[bags.fields[id]] : BagSlot{0, (uint32_t)bags.stride};
}

/* For vectors of width 1. Each warp sums one row. */
static __global__ void sum_bags(Bags bags)
{
    FOR_EACH_WARP (row, bags.rows) {
        float sum = 0;
        for (size_t id = bags.offsets[row] + threadIdx.x % WARP; id < bags.offsets[row + 1];
             id += WARP)
            sum += bags.values[id] * bags.vectors[bags.indices[id]];
        sum = warp_sum(sum, 1);
        if (threadIdx.x % WARP == 0)
            bags.y[row] = sum;
    }
}

/* Each thread computes one output. The block loads its row's ids once, and each thread sums those
 * whose slot covers its column. So reads are coalesced, and each output is written once. */
static __global__ void pool_bags(Bags bags)
{
    __shared__ BagSlot slots[BLOCK];
    __shared__ uint32_t indices[BLOCK];
    __shared__ float values[BLOCK];
    size_t row = blockIdx.x;
    uint32_t column = blockIdx.y * blockDim.x + threadIdx.x, end = bags.offsets[row + 1];
    float sum = 0;
    for (uint32_t first = bags.offsets[row]; first < end; first += blockDim.x) {
        uint32_t count = end - first < blockDim.x ? end - first : blockDim.x;
        if (threadIdx.x < count) {
            slots[threadIdx.x] = slot_of(bags, first + threadIdx.x);
            indices[threadIdx.x] = bags.indices[first + threadIdx.x];
            values[threadIdx.x] = bags.values[first + threadIdx.x];
        }
        __syncthreads(); // the ids are loaded
        for (uint32_t i = 0; i < count; i++)
            if (column - slots[i].column < slots[i].width)
                sum +=
                    values[i] * bags.vectors[indices[i] * bags.stride + (column - slots[i].column)];
        __syncthreads(); // the ids have been read
    }
    if (column < bags.columns)
        bags.y[row * bags.columns + column] = sum;
}

void launch_bags_forward(cudaStream_t stream, const Bags *bags)
{
    if (!bags->rows || !bags->columns)
        return;
    unsigned across = (unsigned)((bags->columns + BLOCK - 1) / BLOCK);
    unsigned threads = (unsigned)((bags->columns + across * WARP - 1) / (across * WARP) * WARP);
    if (!bags->slots && bags->stride == 1)
        LAUNCH(sum_bags, blocks_for(bags->rows * WARP), BLOCK, stream, *bags);
    else
        LAUNCH(pool_bags, dim3((unsigned)bags->rows, across), threads, stream, *bags);
}

enum { WARPS = BLOCK / WARP, USES_IN_FLIGHT = 4, FREQUENT_FROM_USES = 64 };

/* Within a warp, `column_lanes` lanes cover a vector's columns. The groups of such lanes divide the
 * vector's uses among them. */
typedef struct BagGradients {
    Bags bags;
    const float *y_gradients;
    float *vector_gradients;
    unsigned column_lanes;
} BagGradients;

/* This warp's partial sum for one column, when `warps` warps divide the uses. */
static __device__ __forceinline__ float sum_uses(const BagGradients &job, size_t index,
                                                 size_t column, unsigned warp, unsigned warps)
{
    const Bags &bags = job.bags;
    uint32_t first = bags.use_offsets[index], end = bags.use_offsets[index + 1];
    uint32_t apart = warps * WARP / job.column_lanes;
    BagSlot slot = first < end ? slot_of(bags, bags.uses[first]) : BagSlot{0, 0};
    float sum = 0;
    for (uint32_t use = first + (warp * WARP + threadIdx.x % WARP) / job.column_lanes;
         column < slot.width && use < end; use += USES_IN_FLIGHT * apart) {
        float terms[USES_IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < USES_IN_FLIGHT; i++) {
            uint32_t at = use + i * apart < end ? use + i * apart : use;
            terms[i] = bags.values[bags.uses[at]] *
                       job.y_gradients[bags.use_rows[at] * bags.columns + slot.column + column];
        }
#pragma unroll
        for (uint32_t i = 0; i < USES_IN_FLIGHT; i++)
            sum += use + i * apart < end ? terms[i] : 0;
    }
    return end - first > 1 ? warp_sum(sum, job.column_lanes) : sum;
}

static __device__ __forceinline__ bool is_frequent(const Bags &bags, size_t index)
{
    return bags.use_offsets[index + 1] - bags.use_offsets[index] >= FREQUENT_FROM_USES;
}

/* A warp sums one vector's gradient. A frequent vector, which may be used in every row, is summed
 * by the whole block. Frequent vectors tend to come first in a batch, so a block's vectors are far
 * apart. */
static __global__ void pool_bags_backward(BagGradients job)
{
    __shared__ float partials[WARPS][WARP];
    __shared__ bool frequent[WARPS];
    unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    size_t stride = job.bags.stride, own = blockIdx.x + (size_t)warp * gridDim.x;
    bool exists = own < job.bags.distinct, is_shared = exists && is_frequent(job.bags, own);
    if (lane == 0)
        frequent[warp] = is_shared;
    for (size_t start = 0; exists && !is_shared && start < stride; start += job.column_lanes) {
        float sum = sum_uses(job, own, start + lane % job.column_lanes, 0, 1);
        if (lane < job.column_lanes && start + lane < stride)
            job.vector_gradients[own * stride + start + lane] = sum;
    }
    __syncthreads(); // every warp has flagged a frequent vector
    for (unsigned owner = 0; owner < WARPS; owner++)
        for (size_t start = 0; frequent[owner] && start < stride; start += job.column_lanes) {
            size_t index = blockIdx.x + (size_t)owner * gridDim.x;
            partials[warp][lane] =
                sum_uses(job, index, start + lane % job.column_lanes, warp, WARPS);
            __syncthreads(); // the partial sums are written
            float sum = 0;
            for (unsigned i = 0; i < WARPS; i++)
                sum += partials[i][lane];
            if (threadIdx.x < job.column_lanes && start + lane < stride)
                job.vector_gradients[index * stride + start + lane] = sum;
            __syncthreads(); // the partial sums have been read
        }
}

void launch_bags_backward(cudaStream_t stream, const Bags *bags, const float *y_gradients,
                          float *vector_gradients)
{
    BagGradients job = {*bags, y_gradients, vector_gradients, 1};
    while (job.column_lanes < WARP && job.column_lanes < bags->stride)
        job.column_lanes *= 2;
    if (bags->distinct)
        LAUNCH(pool_bags_backward, (unsigned)((bags->distinct + WARPS - 1) / WARPS), BLOCK, stream,
               job);
}

static __global__ void gather_rows(Rows rows, float *compact)
{
    FOR_EACH_THREAD (i, rows.count * rows.width) {
        size_t index = i / rows.width, column = i % rows.width, row = rows.numbers[index];
        compact[index * rows.stride + column] =
            row == NO_ROW ? 0 : rows.table[row * rows.row_floats + rows.offset + column];
    }
}

static __global__ void scatter_rows(Rows rows, const float *compact)
{
    FOR_EACH_THREAD (i, rows.count * rows.width) {
        size_t index = i / rows.width, column = i % rows.width, row = rows.numbers[index];
        if (row != NO_ROW)
            rows.table[row * rows.row_floats + rows.offset + column] =
                compact[index * rows.stride + column];
    }
}

void launch_rows_gather(cudaStream_t stream, const Rows *rows, float *compact)
{
    if (rows->count && rows->width)
        LAUNCH(gather_rows, blocks_for(rows->count * rows->width), BLOCK, stream, *rows, compact);
}

void launch_rows_scatter(cudaStream_t stream, const Rows *rows, const float *compact)
{
    if (rows->count && rows->width)
        LAUNCH(scatter_rows, blocks_for(rows->count * rows->width), BLOCK, stream, *rows, compact);
}
