/* The optimisers, and fp16's loss scale. */
#include "kernels/cuda/common.cuh"

/* State that the rule does not have is never accessed, so its address may be invalid. */
static __global__ void update_by_ones(Update job, size_t count, float *weights, float *state,
                                      const float *gradients)
{
    const UpdateValues update = arithmetic_read_update(&job);
    if (update.is_skipped)
        return;
    FOR_EACH_THREAD (i, count)
        arithmetic_update(update.rule, &update, update.clipping * gradients[i], weights + i,
                          state + i, state + count + i);
}

static __global__ void update_by_fours(Update job, size_t states, size_t fours, float4 *weights,
                                       float4 *state, const float4 *gradients)
{
    const UpdateValues update = arithmetic_read_update(&job);
    if (update.is_skipped)
        return;
    FOR_EACH_THREAD (i, fours) {
        float4 g = gradients[i], w = weights[i], none = make_float4(0, 0, 0, 0);
        float4 s = states > 0 ? state[i] : none, t = states > 1 ? state[fours + i] : none;
        arithmetic_update(update.rule, &update, update.clipping * g.x, &w.x, &s.x, &t.x);
        arithmetic_update(update.rule, &update, update.clipping * g.y, &w.y, &s.y, &t.y);
        arithmetic_update(update.rule, &update, update.clipping * g.z, &w.z, &s.z, &t.z);
        arithmetic_update(update.rule, &update, update.clipping * g.w, &w.w, &s.w, &t.w);
        weights[i] = w;
        if (states > 0)
            state[i] = s;
        if (states > 1)
            state[fours + i] = t;
    }
}

void launch_update(cudaStream_t stream, const Update *update, size_t count, float *weights,
                   float *state, const float *gradients)
{
    if (count && count % 4 == 0 && is_float4_aligned(weights) && is_float4_aligned(state) &&
        is_float4_aligned(gradients))
        LAUNCH(update_by_fours, blocks_for(count / 4), BLOCK, stream, *update,
               rule_states(update->rule), count / 4, (float4 *)weights, (float4 *)state,
               (const float4 *)gradients);
    else if (count)
        LAUNCH(update_by_ones, blocks_for(count), BLOCK, stream, *update, count, weights, state,
               gradients);
}

static __global__ void update_rows(Update job, Rows rows, const float *gradients)
{
    const UpdateValues update = arithmetic_read_update(&job);
    if (update.is_skipped)
        return;
    FOR_EACH_THREAD (i, rows.count * rows.width) {
        size_t index = i / rows.width, column = i % rows.width, row = rows.numbers[index];
        if (row == NO_ROW)
            continue;
        float *weight = rows.table + row * rows.row_floats + rows.offset + column;
        arithmetic_update(update.rule, &update, gradients[index * rows.stride + column], weight,
                          weight + rows.width, weight + 2 * rows.width);
    }
}

void launch_rows_update(cudaStream_t stream, const Update *update, const Rows *rows,
                        const float *gradients)
{
    if (rows->count && rows->width)
        LAUNCH(update_rows, blocks_for(rows->count * rows->width), BLOCK, stream, *update, *rows,
               gradients);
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

void launch_unscale(cudaStream_t stream, LossScale *scale, size_t count, float *gradients)
{
    if (count)
        LAUNCH(unscale, blocks_for(count), BLOCK, stream, scale, count, gradients);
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

void launch_rescale(cudaStream_t stream, LossScale *scale)
{
    LAUNCH(rescale, 1, 1, stream, scale);
}
