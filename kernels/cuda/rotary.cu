/* Rotary positions. A thread takes N pairs of one head, in the query, the key and the value. */
#include "kernels/cuda/numbers.cuh"

template <int N> static __global__ void split_and_rotate(Rotary job, NumberType type)
{
    const size_t half = job.head_size / 2, width = job.heads * job.head_size;
    FOR_EACH_THREAD (i, job.rows * job.heads * half / N) {
        size_t row = i * N / half / job.heads, pair = i * N % half;
        size_t column = i * N / half % job.heads * job.head_size + pair;
        size_t position = job.positions[row];
        Pack<N> cosines = {}, sines = {};
        if (position != NO_ROW) {
            cosines = floats_at(job.angles).load<N>(position * job.head_size + pair);
            sines = floats_at(job.angles).load<N>(position * job.head_size + half + pair);
        }
#pragma unroll
        for (int part = 0; part < 3; part++) {
            const float *const parts[] = {job.q, job.k, job.v};
            Numbers split = Numbers{parts[part], type} + (row * width + column);
            Numbers fused = Numbers{job.fused, type} + ((3 * row + part) * width + column);
            Numbers from = job.is_backward ? split : fused, to = job.is_backward ? fused : split;
            Pack<N> a = {}, b = {};
            if (position != NO_ROW) {
                a = from.load<N>(0);
                b = from.load<N>(half);
            }
            FOR_EACH_OF_PACK (j) {
                float sine = job.is_backward ? -sines.at[j] : sines.at[j], before = a.at[j];
                if (part < 2) {
                    a.at[j] = before * cosines.at[j] - b.at[j] * sine;
                    b.at[j] = b.at[j] * cosines.at[j] + before * sine;
                }
            }
            to.store(0, a);
            to.store(half, b);
        }
    }
}

void launch_rotary(Launcher *launcher, const Rotary *job)
{
    size_t half = job->head_size / 2, pairs = job->rows * job->heads * half;
    size_t pack = can_pack(half, job->angles, job->fused, job->q, job->k, job->v) ? PACK : 1;
    if (pairs)
        LAUNCH_PACKED(pack, split_and_rotate, blocks_for(pairs / pack), BLOCK, launcher, *job,
                      number_type(launcher, job->is_16_bit));
}
