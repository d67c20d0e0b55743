/* Gathers, scatters and loads the rows of an embedding table. */
#include "kernels/cuda/common.cuh"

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

void launch_rows_gather(Launcher *launcher, const Rows *rows, float *compact)
{
    if (rows->count && rows->width)
        LAUNCH(gather_rows, blocks_for(rows->count * rows->width), BLOCK, launcher, *rows, compact);
}

void launch_rows_scatter(Launcher *launcher, const Rows *rows, const float *compact)
{
    if (rows->count && rows->width)
        LAUNCH(scatter_rows, blocks_for(rows->count * rows->width), BLOCK, launcher, *rows,
               compact);
}

static __device__ __forceinline__ float first_value(const RowSources &from, uint64_t key,
                                                    size_t column)
{
    float value = 0;
#pragma unroll
    for (unsigned kind = 0; kind < ROW_SEGMENTS; kind++) {
        Segment segment = from.segments[kind];
        size_t j = column - segment.offset;
        if (j < segment.width)
            value = arithmetic_first_weight(
                segment, arithmetic_random_at(key + from.seed + kind, j / 4 * 4) >> j % 4 * 16);
    }
    return value;
}

static __global__ void load_rows(Rows rows, RowSources from)
{
    FOR_EACH_THREAD (i, rows.count * rows.row_floats) {
        size_t index = i / rows.row_floats, column = i % rows.row_floats;
        size_t row = rows.numbers[index], source = from.sources[index];
        if (row == NO_ROW)
            continue;
        float *to = rows.table + row * rows.row_floats + column;
        if (source == ROW_IS_NEW)
            *to = first_value(from, from.keys[index], column);
        else if (source != ROW_IS_CURRENT)
            *to = from.previous[source * rows.row_floats + column];
        else if (from.sent)
            *to = from.sent[i];
    }
}

void launch_rows_load(Launcher *launcher, const Rows *rows, const RowSources *sources)
{
    if (rows->count && rows->row_floats)
        LAUNCH(load_rows, blocks_for(rows->count * rows->row_floats), BLOCK, launcher, *rows,
               *sources);
}
