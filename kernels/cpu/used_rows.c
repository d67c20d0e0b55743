#include "kernels/used_rows.h"

#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

#include <string.h>

enum { TILE_ROWS = 256, SQUARES_RUN = 1 << 10, SQUARES_TILE = 1 << 16 };

typedef struct TableTiles {
    const Cpu *cpu;
    const UsedRows *used;
    const float *given;
    float *written, *state;
    UpdateValues update;
} TableTiles;

static void run_tiles(PoolTile *run, TableTiles job)
{
    queue_run(job.cpu->queue, divide_up(job.used->rows, TILE_ROWS), run, &job);
}

static size_t end_of_tile(const TableTiles *job, size_t tile)
{
    return MINIMUM((tile + 1) * TILE_ROWS, job->used->rows);
}

void used_rows_mark_gathered(const UsedRows *used, const Gather *gather)
{
    for (size_t i = 0; i < gather->count; i++)
        if (gather->numbers[i] != NO_ROW)
            used->is_used[gather->numbers[i]] = true;
}

/* A row is all zeros if its first byte is, and each byte equals the next. */
static void mark_tile(void *argument, size_t tile, int thread)
{
    (void)thread;
    const TableTiles *job = argument;
    size_t width = job->used->width;
    for (size_t row = tile * TILE_ROWS; row < end_of_tile(job, tile); row++) {
        const char *bytes = (const char *)(job->given + row * width);
        if (!job->used->is_used[row])
            job->used->is_used[row] =
                *bytes || memcmp(bytes, bytes + 1, width * sizeof(float) - 1) != 0;
    }
}

void used_rows_mark_nonzero(Device *cpu, const UsedRows *used, const float *matrix)
{
    run_tiles(mark_tile, (TableTiles){(Cpu *)cpu, used, .given = matrix});
}

static void clear_tile(void *argument, size_t tile, int thread)
{
    (void)thread;
    const TableTiles *job = argument;
    for (size_t row = tile * TILE_ROWS; row < end_of_tile(job, tile); row++)
        if (job->used->is_used[row])
            memset(job->written + row * job->used->width, 0, job->used->width * sizeof(float));
}

void used_rows_clear(Device *cpu, const UsedRows *used, float *gradients)
{
    run_tiles(clear_tile, (TableTiles){(Cpu *)cpu, used, .written = gradients});
}

/* Neighbouring rows of the same kind are taken together. Adding -0 changes no weight. */
static void update_tile(void *argument, size_t tile, int thread)
{
    (void)thread;
    const TableTiles *job = argument;
    const bool *is_used = job->used->is_used;
    size_t width = job->used->width, last = end_of_tile(job, tile);
    float decayed = 1 - job->update.rate * job->update.decay;
    for (size_t first = tile * TILE_ROWS, end = first; first < last; first = end) {
        while (end < last && is_used[end] == is_used[first])
            end++;
        if (is_used[first])
            job->cpu->kernels->update(&job->update, job->used->rows * width, job->written,
                                      job->state, job->given, first * width, end * width);
        else if (decayed != 1)
            job->cpu->rows->scale_and_shift((end - first) * width, decayed, -0.0F,
                                            job->written + first * width);
    }
}

void used_rows_update(Device *cpu, const UsedRows *used, const Update *update, float *weights,
                      float *state, const float *gradients)
{
    TableTiles job = {(Cpu *)cpu, used, gradients, weights, state, arithmetic_read_update(update)};
    if (!job.update.is_skipped)
        run_tiles(update_tile, job);
}

typedef struct SquareTiles {
    const Cpu *cpu;
    const UsedRows *used;
    size_t start, count;
    const float *x;
    double *sums;
} SquareTiles;

static bool is_unused(const SquareTiles *job, size_t first, size_t count)
{
    const UsedRows *used = job->used;
    if (!used || first < job->start || first + count > job->start + used->rows * used->width)
        return false;
    size_t row = (first - job->start) / used->width;
    return !memchr(used->is_used + row, true,
                   divide_up(first + count - job->start, used->width) - row);
}

static void run_squares(void *argument, size_t tile, int thread)
{
    (void)thread;
    const SquareTiles *job = argument;
    double sum = 0;
    for (size_t at = tile * SQUARES_TILE; at < MINIMUM((tile + 1) * SQUARES_TILE, job->count);
         at += SQUARES_RUN) {
        size_t count = MINIMUM(SQUARES_RUN, job->count - at);
        if (!is_unused(job, at, count))
            sum += job->cpu->rows->dot(count, job->x + at, job->x + at);
    }
    job->sums[tile] = sum;
}

void used_rows_sum_squares(Device *cpu, const UsedRows *used, size_t start, size_t count,
                           const float *x, double *sum)
{
    size_t tiles = divide_up(count, SQUARES_TILE);
    SquareTiles job = {(Cpu *)cpu, used, start, count, x, cpu_scratch((Cpu *)cpu, 2 * tiles)};
    queue_run(job.cpu->queue, tiles, run_squares, &job);
    *sum = 0;
    for (size_t tile = 0; tile < tiles; tile++)
        *sum += job.sums[tile];
}

void cpu_sum_squares(Device *device, size_t count, const float *x, double *sum)
{
    used_rows_sum_squares(device, NULL, 0, count, x, sum);
}
