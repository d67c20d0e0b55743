/* Gathers rows of a dense table, and sums their gradients. */
#include "kernels/cuda/numbers.cuh"

/* The sorted uses are summed in runs of this many, so that no thread sums all the uses of a
 * frequent row, such as a segment's. */
enum { RUN = 64 };

struct TypedGather : Gather {
    NumberType table_type, y_type;
};

static TypedGather typed(const Launcher *launcher, const Gather *gather)
{
    return {*gather, number_type(launcher, gather->is_table_16_bit),
            number_type(launcher, gather->is_y_16_bit)};
}

template <int N> static __global__ void gather_forward(TypedGather gather)
{
    const Numbers table = {gather.table, gather.table_type}, y = {gather.y, gather.y_type};
    FOR_EACH_THREAD (i, gather.count * gather.width / N) {
        size_t number = gather.numbers[i * N / gather.width];
        Pack<N> values = {};
        if (number != NO_ROW)
            values = table.load<N>(number * gather.width + i * N % gather.width);
        FOR_EACH_OF_PACK (j)
            values.at[j] *= gather.scale;
        y.put(i * N, values, gather.accumulate);
    }
}

void launch_gather_forward(Launcher *launcher, const Gather *gather)
{
    size_t pack = can_pack(gather->width, gather->table, gather->y) ? PACK : 1;
    if (gather->count && gather->width)
        LAUNCH_PACKED(pack, gather_forward, blocks_for(gather->count * gather->width / pack), BLOCK,
                      launcher, typed(launcher, gather));
}

static __device__ __forceinline__ size_t position_of(const Gather &gather, size_t use)
{
    return gather.order ? gather.order[use] : use;
}

static __device__ __forceinline__ size_t number_of(const Gather &gather, size_t use)
{
    return gather.numbers[position_of(gather, use)];
}

static __device__ __forceinline__ float sum_uses(const Gather &gather, Numbers y_gradients,
                                                 size_t first, size_t end, size_t column)
{
    float sum = 0;
#pragma unroll 8
    for (size_t use = first; use < end; use++)
        sum += y_gradients[position_of(gather, use) * gather.width + column];
    return sum;
}

/* Sums each run whose uses all have the same row number. */
static __global__ void sum_gather_runs(Gather gather, Numbers y_gradients, float *partials)
{
    FOR_EACH_THREAD (i, gather.count / RUN * gather.width) {
        size_t first = i / gather.width * RUN, number = number_of(gather, first);
        if (number != NO_ROW && number == number_of(gather, first + RUN - 1))
            partials[i] = sum_uses(gather, y_gradients, first, first + RUN, i % gather.width);
    }
}

/* The end of the uses that have the same row number as `first`. The search's steps double and then
 * halve, because most rows have few uses. */
static __device__ __forceinline__ size_t end_of_uses(const Gather &gather, size_t first)
{
    size_t number = number_of(gather, first), end = first + 1, step = 1;
    for (; end + step <= gather.count && number_of(gather, end + step - 1) == number; step *= 2)
        end += step;
    for (step /= 2; step; step /= 2)
        if (end + step <= gather.count && number_of(gather, end + step - 1) == number)
            end += step;
    return end;
}

/* The thread at the first use of each row number sums that row's whole runs and its other uses. */
static __global__ void gather_backward(Gather gather, Numbers y_gradients, Numbers table_gradients,
                                       const float *partials)
{
    FOR_EACH_THREAD (i, gather.count * gather.width) {
        size_t first = i / gather.width, column = i % gather.width;
        size_t number = number_of(gather, first);
        if (number == NO_ROW || (gather.order && first && number_of(gather, first - 1) == number))
            continue;
        size_t end = gather.order ? end_of_uses(gather, first) : first + 1;
        size_t first_run = (first + RUN - 1) / RUN, end_run = end / RUN;
        float sum = 0;
        if (first_run < end_run) {
            sum = sum_uses(gather, y_gradients, first, first_run * RUN, column);
#pragma unroll 8
            for (size_t run = first_run; run < end_run; run++)
                sum += partials[run * gather.width + column];
            first = end_run * RUN;
        }
        sum += sum_uses(gather, y_gradients, first, end, column);
        table_gradients.put(number * gather.width + column, Pack<1>{{gather.scale * sum}}, true);
    }
}

size_t gather_partials(const Gather *gather)
{
    return gather->order ? gather->count / RUN * gather->width : 0;
}

void launch_gather_backward(Launcher *launcher, const Gather *gather, const float *y_gradients,
                            float *table_gradients, float *partials)
{
    Numbers y = {y_gradients, number_type(launcher, gather->is_y_16_bit)};
    Numbers table = {table_gradients, number_type(launcher, gather->is_table_16_bit)};
    if (gather_partials(gather))
        LAUNCH(sum_gather_runs, blocks_for(gather_partials(gather)), BLOCK, launcher, *gather, y,
               partials);
    if (gather->count && gather->width)
        LAUNCH(gather_backward, blocks_for(gather->count * gather->width), BLOCK, launcher, *gather,
               y, table, partials);
}
