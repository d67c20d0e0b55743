/* A linear layer with int8 weights. A tile quantizes a band of rows into its thread's scratch
 * memory, and multiplies them by some panels of the weights. No result depends on the tiling. */
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

#include <string.h>

/* A band's quantized rows stay in the L2 cache, and so do the outputs that wait for their
 * activation. */
enum { MOST_BAND_ROWS = 16 * INT8_TILE_ROWS, BAND_BYTES = 192 << 10, ACTIVATED_COLUMNS = 256 };
enum { SHARED_FROM_TERMS = 1 << 20, BEST_BANDS_PER_THREAD = 4 };

typedef struct Int8Tiles {
    const Cpu *cpu;
    const Linear *linear;
    const Int8Weights *weights;
    size_t row_tiles, bands; /* a band is some tiles of INT8_TILE_ROWS rows */
    size_t panels, parts;    /* a part is some panels */
    Int8Block *scratch;
    size_t blocks_per_thread;
} Int8Tiles;

/* An odd number of rows is followed by a row of zeros. */
static void quantize_rows(const Int8Tiles *job, size_t first, size_t rows, Int8Block *band)
{
    const Linear *linear = job->linear;
    const Int8Weights *weights = job->weights;
    size_t rest = linear->inputs % INT8_BLOCK, whole = linear->inputs - rest;
    for (size_t i = 0; i < round_up(rows, 2); i++) {
        Int8Block *blocks = band + i / INT8_TILE_ROWS * weights->blocks;
        size_t row = i % INT8_TILE_ROWS;
        if (i == rows) {
            for (Int8Block *block = blocks; block < blocks + weights->blocks; block++) {
                memset(block->values[row], INT8_ZERO, INT8_BLOCK);
                block->scales[row] = 0;
            }
            return;
        }
        const float *x = linear->x + (first + i) * linear->inputs;
        weights->kernel->quantize(x, whole, blocks, row);
        if (rest) {
            float padded[INT8_BLOCK] = {0};
            memcpy(padded, x + whole, rest * sizeof *x);
            weights->kernel->quantize(padded, INT8_BLOCK, blocks + whole / INT8_BLOCK, row);
        }
    }
}

static void activate(const Int8Tiles *job, size_t first, size_t rows, size_t column, size_t end)
{
    const Linear *linear = job->linear;
    for (size_t row = first; linear->activation && row < first + rows; row++) {
        float *y = linear->y + row * linear->outputs + column;
        if (linear->activation == ACTIVATION_RELU) {
            for (size_t i = 0; i < end - column; i++)
                y[i] = y[i] < 0 ? 0 : y[i];
        } else if (linear->activation == ACTIVATION_GELU && job->weights->kernel->gelu) {
            job->weights->kernel->gelu(end - column, y);
        } else {
            cpu_activate(job->cpu, linear->activation, end - column, y, NULL);
        }
    }
}

static void run_tile(void *argument, size_t tile, int thread)
{
    const Int8Tiles *job = argument;
    const Linear *linear = job->linear;
    const Int8Weights *weights = job->weights;
    size_t band = tile / job->parts, part = tile % job->parts;
    size_t first = job->row_tiles * band / job->bands * INT8_TILE_ROWS;
    size_t rows =
        MINIMUM(job->row_tiles * (band + 1) / job->bands * INT8_TILE_ROWS, linear->rows) - first;
    Int8Block *x = job->scratch + (size_t)thread * job->blocks_per_thread;
    quantize_rows(job, first, rows, x);

    size_t width = weights->kernel->panel_columns, panel = job->panels * part / job->parts;
    size_t end_panel = job->panels * (part + 1) / job->parts;
    for (size_t activated = panel * width; panel < end_panel; panel++) {
        size_t column = panel * width, end = MINIMUM(column + width, linear->outputs);
        weights->kernel->multiply(
            &(Int8Gemm){.rows = rows,
                        .columns = end - column,
                        .blocks = weights->blocks,
                        .x = x,
                        .panel = weights->panels + panel * weights->panel_bytes,
                        .scales = weights->scales + column,
                        .bias = linear->bias ? linear->bias + column : NULL,
                        .y = linear->y + first * linear->outputs + column,
                        .y_stride = linear->outputs});
        if (end - activated >= ACTIVATED_COLUMNS || panel + 1 == end_panel) {
            activate(job, first, rows, activated, end);
            activated = end;
        }
    }
}

void cpu_int8_linear(Device *device, const Linear *linear, const Int8Weights *weights)
{
    if (!linear->rows || !linear->outputs)
        return;
    Cpu *cpu = (Cpu *)device;
    size_t terms = linear->rows * linear->inputs * linear->outputs;
    size_t all_threads = (size_t)thread_pool_size(cpu->pool);
    size_t threads = terms >= SHARED_FROM_TERMS ? all_threads : 1;
    size_t band_tiles = BAND_BYTES / (MAXIMUM(weights->blocks, 1) * sizeof(Int8Block));
    band_tiles = MINIMUM(MAXIMUM(band_tiles, 1), MOST_BAND_ROWS / INT8_TILE_ROWS);

    Int8Tiles job = {.cpu = cpu,
                     .linear = linear,
                     .weights = weights,
                     .row_tiles = divide_up(linear->rows, INT8_TILE_ROWS),
                     .panels = divide_up(linear->outputs, weights->kernel->panel_columns),
                     .parts = 1,
                     .blocks_per_thread = round_up(band_tiles * weights->blocks, 2)};
    job.bands = MAXIMUM(divide_up(job.row_tiles, band_tiles), 1);
    if (job.bands >= threads)
        job.bands = MINIMUM(round_up(job.bands, threads), job.row_tiles);
    else
        job.parts = MINIMUM(divide_up(2 * threads, job.bands), job.panels);
    job.scratch =
        cpu_scratch(cpu, all_threads * job.blocks_per_thread * sizeof(Int8Block) / sizeof(float));
    cpu->operations += 2 * (double)terms;
    queue_run(cpu->queue, job.bands * job.parts, run_tile, &job);
}

size_t cpu_int8_best_rows(const Device *cpu)
{
    size_t rows = (size_t)thread_pool_size(((const Cpu *)cpu)->pool) * MOST_BAND_ROWS;
    return rows * BEST_BANDS_PER_THREAD;
}
