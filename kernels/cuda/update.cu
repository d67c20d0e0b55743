/* The optimisers, the gradients' norm, and fp16's loss scale. */
#include "kernels/cuda/numbers.cuh"

/* Updates N weights of a tensor. State that the rule does not have is never accessed. */
template <int N>
static __device__ __forceinline__ void update_pack(const UpdateValues &update,
                                                   const WeightTensor &tensor, size_t at)
{
    const Numbers state = floats_at(tensor.state);
    bool has_s = update.rule != RULE_SGD, has_t = has_s && update.rule != RULE_ADAGRAD;
    Pack<N> g = floats_at(tensor.gradients).load<N>(at), w = floats_at(tensor.weights).load<N>(at);
    Pack<N> s = has_s ? state.load<N>(at) : Pack<N>{},
            t = has_t ? state.load<N>(tensor.count + at) : Pack<N>{};
    FOR_EACH_OF_PACK (j)
        arithmetic_update(update.rule, &update, update.clipping * g.at[j], &w.at[j], &s.at[j],
                          &t.at[j]);
    floats_at(tensor.weights).store(at, w);
    if (has_s)
        state.store(at, s);
    if (has_t)
        state.store(tensor.count + at, t);
}

template <int N> static __global__ void update_tensor(Update job, WeightTensor tensor)
{
    const UpdateValues update = arithmetic_read_update(&job);
    FOR_EACH_THREAD (i, update.is_skipped ? 0 : tensor.count / N)
        update_pack<N>(update, tensor, i * N);
}

void launch_update(Launcher *launcher, const Update *update, size_t count, float *weights,
                   float *state, const float *gradients)
{
    size_t pack = can_pack(count, weights, state, gradients) ? PACK : 1;
    WeightTensor tensor = {weights, state, gradients, nullptr, count, 0, 0, 0, 0, 0};
    if (count)
        LAUNCH_PACKED(pack, update_tensor, blocks_for(count / pack), BLOCK, launcher, *update,
                      tensor);
}

/* The part of a list that one block takes. */
struct WeightChunk {
    WeightTensor tensor;
    size_t first, end;
};

static __device__ __forceinline__ WeightChunk find_chunk(const WeightList &list)
{
    size_t low = 0;
    for (size_t high = list.count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        if (list.tensors[middle].first_chunk <= blockIdx.x)
            low = middle;
        else
            high = middle;
    }
    WeightTensor tensor = list.tensors[low];
    size_t first = (blockIdx.x - tensor.first_chunk) * WEIGHT_CHUNK;
    return {tensor, first,
            first + WEIGHT_CHUNK < tensor.count ? first + WEIGHT_CHUNK : tensor.count};
}

static __global__ void update_all(Update job, WeightList list)
{
    const auto [tensor, first, end] = find_chunk(list);
    job.rate_factor = tensor.rate_factor;
    job.decay = tensor.decay;
    job.l1 = tensor.l1;
    job.l2 = tensor.l2;
    const UpdateValues update = arithmetic_read_update(&job);
    if (update.is_skipped)
        return;
    if (tensor.count % PACK == 0)
        for (size_t at = first + threadIdx.x * PACK; at < end; at += BLOCK * PACK)
            update_pack<PACK>(update, tensor, at);
    else
        for (size_t at = first + threadIdx.x; at < end; at += BLOCK)
            update_pack<1>(update, tensor, at);
}

void launch_update_all(Launcher *launcher, const Update *update, const WeightList *list)
{
    if (list->chunks)
        LAUNCH(update_all, (unsigned)list->chunks, BLOCK, launcher, *update, *list);
}

static __global__ void round_weights(WeightList list, NumberType type)
{
    const auto [tensor, first, end] = find_chunk(list);
    const Numbers weights = floats_at(tensor.weights), rounded = {tensor.rounded, type};
    if (tensor.count % PACK == 0)
        for (size_t at = first + threadIdx.x * PACK; at < end; at += BLOCK * PACK)
            rounded.store(at, weights.load<PACK>(at));
    else
        for (size_t at = first + threadIdx.x; at < end; at += BLOCK)
            rounded.set(at, weights[at]);
}

void launch_round_weights(Launcher *launcher, const WeightList *list)
{
    if (list->chunks)
        LAUNCH(round_weights, (unsigned)list->chunks, BLOCK, launcher, *list,
               number_type(launcher, true));
}

static __global__ void update_rows(Update job, Rows rows, const float *gradients)
{
    const UpdateValues update = arithmetic_read_update(&job);
    if (update.is_skipped)
        return;
    FOR_EACH_THREAD (i, rows.count * rows.width) {
        size_t index = i / rows.width, column = i % rows.width;
        update_row(update, rows, index, column, gradients[index * rows.stride + column]);
    }
}

void launch_rows_update(Launcher *launcher, const Update *update, const Rows *rows,
                        const float *gradients)
{
    if (rows->count && rows->width)
        LAUNCH(update_rows, blocks_for(rows->count * rows->width), BLOCK, launcher, *update, *rows,
               gradients);
}

static __global__ void sum_squares(size_t count, const float *x, double *partials)
{
    __shared__ double shared[BLOCK / WARP];
    double sum = 0;
    FOR_EACH_THREAD (i, count)
        sum += x[i] * x[i];
    sum = block_sum(sum, shared);
    if (!threadIdx.x)
        partials[blockIdx.x] = sum;
}

static __global__ void sum_partials(size_t count, const double *partials, double *total)
{
    __shared__ double shared[BLOCK / WARP];
    double sum = 0;
    FOR_EACH_THREAD (i, count)
        sum += partials[i];
    sum = block_sum(sum, shared);
    if (!threadIdx.x)
        *total = sum;
}

void launch_sum_squares(Launcher *launcher, size_t count, const float *x, double *sum,
                        double *partials)
{
    unsigned blocks = blocks_for(count / 16 + 1);
    blocks = blocks < SQUARES_PARTIALS ? blocks : (unsigned)SQUARES_PARTIALS;
    LAUNCH(sum_squares, blocks, BLOCK, launcher, count, x, partials);
    LAUNCH(sum_partials, 1, BLOCK, launcher, (size_t)blocks, partials, sum);
}

static __global__ void unscale(LossScale *scale, size_t count, float *gradients)
{
    FOR_EACH_THREAD (i, count) {
        float gradient = gradients[i] / scale->scale;
        gradients[i] = gradient;
        if (!(fabsf(gradient) < INFINITY))
            atomicOr(&scale->overflowed, 1U);
    }
}

void launch_unscale(Launcher *launcher, LossScale *scale, size_t count, float *gradients)
{
    if (count)
        LAUNCH(unscale, blocks_for(count), BLOCK, launcher, scale, count, gradients);
}

static __global__ void rescale(LossScale *scale)
{
    if (scale->overflowed) {
        scale->scale = fmaxf(scale->scale / 2, 1);
        scale->skipped_steps++;
        scale->overflowed = scale->good_steps = 0;
    } else if (++scale->good_steps == LOSS_SCALE_PATIENCE) {
        scale->scale = fminf(scale->scale * 2, (float)LOSS_SCALE_MAX);
        scale->good_steps = 0;
    }
}

void launch_rescale(Launcher *launcher, LossScale *scale)
{
    LAUNCH(rescale, 1, 1, launcher, scale);
}
