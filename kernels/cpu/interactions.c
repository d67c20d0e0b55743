/* Feature interactions of the click models. Each tile is a band of rows. */
#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

typedef struct InteractionTiles InteractionTiles;
typedef void RunRow(const InteractionTiles *job, size_t row, float *square, int thread);

struct InteractionTiles {
    const Cpu *cpu;
    const Interaction *of;
    RunRow *run_row;
    const float *y_gradients;
    float *x_gradients;
    bool adds;
    size_t band;
    float *squares; /* a matrix of fields by fields for each thread */
};

static void multiply(size_t count, const float *restrict a, const float *restrict b,
                     float *restrict y, bool adds)
{
    for (size_t i = 0; i < count; i++)
        y[i] = a[i] * b[i] + (adds ? y[i] : 0);
}

static void forward(const InteractionTiles *job, size_t row, float *square, int thread)
{
    const Interaction *of = job->of;
    size_t fields = of->fields, width = of->width, at = row * width;
    if (of->kind == INTERACTION_PRODUCT) {
        multiply(width, of->x + at, of->other + at, of->y + at, false);
    } else if (of->kind == INTERACTION_SQUARE) {
        of->y[row] = job->cpu->rows->dot(width, of->x + at, of->x + at) / 2;
    } else {
        const float *x = of->x + fields * at;
        float *y = of->y + row * interaction_pairs(fields);
        Gemm pairs = {
            fields, fields, width, {x, width, 1}, {x, 1, width}, square, .c_stride = fields};
        cpu_multiply(job->cpu, pairs, thread);
        for (size_t i = 0; i < fields; i++)
            for (size_t j = 0; j < i; j++)
                *y++ = square[i * fields + j];
    }
}

static void backward(const InteractionTiles *job, size_t row, float *square, int thread)
{
    const Interaction *of = job->of;
    size_t fields = of->fields, width = of->width, at = row * width;
    if (of->kind == INTERACTION_PRODUCT) {
        multiply(width, job->y_gradients + at, of->other + at, job->x_gradients + at, job->adds);
    } else if (of->kind == INTERACTION_SQUARE) {
        const float *restrict x = of->x + at;
        float *restrict to = job->x_gradients + at, factor = job->y_gradients[row];
        for (size_t j = 0; j < width; j++)
            to[j] = factor * x[j] + (job->adds ? to[j] : 0);
    } else {
        const float *y = job->y_gradients + row * interaction_pairs(fields);
        for (size_t i = 0; i < fields; square[i * fields + i] = 0, i++)
            for (size_t j = 0; j < i; j++)
                square[i * fields + j] = square[j * fields + i] = *y++;
        Gemm sums = {fields,
                     width,
                     fields,
                     {square, fields, 1},
                     {of->x + fields * at, width, 1},
                     job->x_gradients + fields * at,
                     width,
                     .accumulate = job->adds};
        cpu_multiply(job->cpu, sums, thread);
    }
}

static void run_band(void *argument, size_t tile, int thread)
{
    const InteractionTiles *job = argument;
    float *square = job->squares + (size_t)thread * job->of->fields * job->of->fields;
    for (size_t row = tile * job->band; row < MINIMUM((tile + 1) * job->band, job->of->rows); row++)
        job->run_row(job, row, square, thread);
}

static void run(Cpu *cpu, InteractionTiles job)
{
    size_t square = job.of->fields * job.of->fields;
    job.cpu = cpu;
    job.band = MAXIMUM(TILE_FLOATS / MAXIMUM(square * job.of->width, 1), 1);
    job.squares = cpu_scratch(cpu, square * (size_t)thread_pool_size(cpu->pool));
    cpu_run(cpu, (job.of->rows + job.band - 1) / job.band, run_band, &job);
}

void cpu_interaction_forward(Device *device, const Interaction *of)
{
    run((Cpu *)device, (InteractionTiles){.of = of, .run_row = forward});
}

void cpu_interaction_backward(Device *device, const Interaction *of, const float *y_gradients,
                              float *x_gradients, bool adds)
{
    run((Cpu *)device,
        (InteractionTiles){.of = of, .run_row = backward, y_gradients, x_gradients, adds});
}
