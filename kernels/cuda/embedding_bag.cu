/* Embedding bags and their gradients. Each can work straight on a table's rows. */
#include "kernels/cuda/common.cuh"

static __device__ __forceinline__ BagSlot slot_of(const Bags &bags, size_t id)
{
    return bags.slots ? bags.slots[bags.fields[id]] : BagSlot{0, (uint32_t)bags.stride};
}

/* NULL for a vector of zeros. */
static __device__ __forceinline__ const float *vector_of(const Bags &bags, size_t id)
{
    size_t index = bags.indices[id];
    if (!bags.numbers)
        return bags.vectors + index * bags.stride;
    size_t row = bags.numbers[index];
    return row == NO_ROW ? nullptr : bags.vectors + row * bags.row_floats;
}

/* For vectors of width 1. Each warp sums one row. */
static __global__ void sum_bags(Bags bags)
{
    FOR_EACH_WARP (row, bags.rows) {
        float sum = 0;
        for (size_t id = bags.offsets[row] + threadIdx.x % WARP; id < bags.offsets[row + 1];
             id += WARP)
            if (const float *vector = vector_of(bags, id))
                sum += bags.values[id] * *vector;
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
    __shared__ const float *vectors[BLOCK];
    __shared__ float values[BLOCK];
    size_t row = blockIdx.x;
    uint32_t column = blockIdx.y * blockDim.x + threadIdx.x, end = bags.offsets[row + 1];
    float sum = 0;
    for (uint32_t first = bags.offsets[row]; first < end; first += blockDim.x) {
        uint32_t count = end - first < blockDim.x ? end - first : blockDim.x;
        if (threadIdx.x < count) {
            const float *vector = vectors[threadIdx.x] = vector_of(bags, first + threadIdx.x);
            slots[threadIdx.x] = vector ? slot_of(bags, first + threadIdx.x) : BagSlot{0, 0};
            values[threadIdx.x] = bags.values[first + threadIdx.x];
        }
        __syncthreads(); // the ids are loaded
        for (uint32_t i = 0; i < count; i++)
            if (column - slots[i].column < slots[i].width)
                sum += values[i] * vectors[i][column - slots[i].column];
        __syncthreads(); // the ids have been read
    }
    if (column < bags.columns)
        bags.y[row * bags.columns + column] = sum;
}

void launch_bags_forward(Launcher *launcher, const Bags *bags)
{
    if (!bags->rows || !bags->columns)
        return;
    unsigned across = (unsigned)((bags->columns + BLOCK - 1) / BLOCK);
    unsigned threads = (unsigned)((bags->columns + across * WARP - 1) / (across * WARP) * WARP);
    if (!bags->slots && bags->stride == 1)
        LAUNCH(sum_bags, blocks_for(bags->rows * WARP), BLOCK, launcher, *bags);
    else
        LAUNCH(pool_bags, dim3((unsigned)bags->rows, across), threads, launcher, *bags);
}

enum { WARPS = BLOCK / WARP, USES_IN_FLIGHT = 4, FREQUENT_FROM_USES = 64 };

/* Within a warp, `column_lanes` lanes cover a vector's columns. The groups of such lanes divide the
 * vector's uses among them. */
typedef struct BagGradients {
    Bags bags;
    const float *y_gradients;
    float *vector_gradients; /* if NULL, the gradients update `rows` and are not stored */
    Update update;
    Rows rows;
    unsigned column_lanes;
} BagGradients;

static __device__ __forceinline__ void use_gradient(const BagGradients &job, size_t index,
                                                    size_t column, float gradient)
{
    if (job.vector_gradients) {
        job.vector_gradients[index * job.bags.stride + column] = gradient;
        return;
    }
    const UpdateValues update = arithmetic_read_update(&job.update);
    if (!update.is_skipped)
        update_row(update, job.rows, index, column, gradient);
}

/* This warp's partial sum for one column, when `warps` warps divide the uses. */
static __device__ __forceinline__ float sum_uses(const BagGradients &job, size_t index,
                                                 size_t column, unsigned warp, unsigned warps)
{
    const Bags &bags = job.bags;
    uint32_t first = bags.use_offsets[index], end = bags.use_offsets[index + 1];
    uint32_t apart = warps * WARP / job.column_lanes;
    float sum = 0;
    for (uint32_t use = first + (warp * WARP + threadIdx.x % WARP) / job.column_lanes; use < end;
         use += USES_IN_FLIGHT * apart) {
        float terms[USES_IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < USES_IN_FLIGHT; i++) {
            uint32_t at = use + i * apart < end ? use + i * apart : use;
            BagSlot slot = slot_of(bags, bags.uses[at]);
            size_t from = bags.use_rows[at] * bags.columns + slot.column + column;
            terms[i] = column < slot.width ? bags.values[bags.uses[at]] * job.y_gradients[from] : 0;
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
            use_gradient(job, own, start + lane, sum);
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
                use_gradient(job, index, start + lane, sum);
            __syncthreads(); // the partial sums have been read
        }
}

static void launch_gradients(Launcher *launcher, const char *name, BagGradients job)
{
    while (job.column_lanes < WARP && job.column_lanes < job.bags.stride)
        job.column_lanes *= 2;
    if (job.bags.distinct)
        submit_kernel(launcher, name, (unsigned)((job.bags.distinct + WARPS - 1) / WARPS), BLOCK,
                      pool_bags_backward, job);
}

void launch_bags_backward(Launcher *launcher, const Bags *bags, const float *y_gradients,
                          float *vector_gradients)
{
    launch_gradients(launcher, "pool_bags_backward",
                     {*bags, y_gradients, vector_gradients, {}, {}, 1});
}

void launch_bags_update(Launcher *launcher, const Bags *bags, const float *y_gradients,
                        const Update *update, const Rows *rows)
{
    launch_gradients(launcher, "pool_bags_update",
                     {*bags, y_gradients, nullptr, *update, *rows, 1});
}
