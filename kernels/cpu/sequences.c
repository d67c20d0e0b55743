/* The text models' operations other than attention, cut into tiles. */
#include "kernels/arithmetic.h"
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

#include <string.h>

enum { COLUMN_TILE = 64 };

typedef struct SequenceTiles {
    const Cpu *cpu;
    const void *arguments;
    const void *given;
    void *result;
    size_t rows, band, bands; /* a tile is a band of rows */
} SequenceTiles;

static SequenceTiles by_bands(Device *device, const void *arguments, size_t rows, size_t width)
{
    size_t band = MAXIMUM(TILE_FLOATS / MAXIMUM(width, 1), 1);
    return (SequenceTiles){(Cpu *)device, arguments, .rows = rows, .band = band,
                           .bands = divide_up(rows, band)};
}

#define FOR_BAND(row, job, tile)            \
    for (size_t row = (tile) * (job)->band; \
         (row) < MINIMUM(((tile) + 1) * (job)->band, (job)->rows); (row)++)

static void run_gather(void *argument, size_t tile, int thread)
{
    (void)thread;
    const SequenceTiles *job = argument;
    const Gather *gather = job->arguments;
    FOR_BAND (row, job, tile) {
        float *y = gather->y + row * gather->width;
        if (!gather->accumulate)
            memset(y, 0, gather->width * sizeof *y);
        if (gather->numbers[row] != NO_ROW)
            job->cpu->rows->add_multiple(gather->width, gather->scale,
                                         gather->table + gather->numbers[row] * gather->width, y);
    }
}

void cpu_gather_forward(Device *device, const Gather *gather)
{
    SequenceTiles job = by_bands(device, gather, gather->count, gather->width);
    queue_run(job.cpu->queue, job.bands, run_gather, &job);
}

static void run_gather_backward(void *argument, size_t tile, int thread)
{
    (void)thread;
    const SequenceTiles *job = argument;
    const Gather *gather = job->arguments;
    size_t column = tile * COLUMN_TILE;
    for (size_t row = 0; row < gather->count; row++)
        if (gather->numbers[row] != NO_ROW)
            job->cpu->rows->add_multiple(
                MINIMUM(COLUMN_TILE, gather->width - column), gather->scale,
                (const float *)job->given + row * gather->width + column,
                (float *)job->result + gather->numbers[row] * gather->width + column);
}

void cpu_gather_backward(Device *device, const Gather *gather, const float *y_gradients,
                         float *table_gradients)
{
    SequenceTiles job = {(Cpu *)device, gather, y_gradients, .result = table_gradients};
    queue_run(job.cpu->queue, divide_up(gather->width, COLUMN_TILE), run_gather_backward, &job);
}

static void run_norm(const Cpu *cpu, const void *norm, size_t first, size_t end, int thread)
{
    (void)thread;
    for (size_t row = first; row < end; row++)
        cpu->rows->norm_forward(norm, row);
}

void cpu_norm_forward(Device *device, const Norm *norm)
{
    size_t width = norm->width;
    queue_submit(
        ((Cpu *)device)->queue,
        &(Operation){CALLS(run_norm, *norm), .items = norm->rows, .work = norm->rows * width,
                     .accesses = {READS_ROWS(norm->x, width), READS_ROWS(norm->residual, width),
                                  READS(norm->gain, width), READS(norm->bias, width),
                                  WRITES_ROWS(norm->y, width), WRITES_ROWS(norm->normed, width)}});
}

typedef struct DropoutBackward {
    Norm norm;
    NormGradients gradients;
} DropoutBackward;

static void run_dropout_backward(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                                 int thread)
{
    (void)thread;
    const DropoutBackward *call = arguments;
    for (size_t row = first; row < end; row++)
        cpu->rows->norm_backward(&call->norm, &call->gradients, row);
}

static void dropout_backward(Cpu *cpu, const Norm *norm, const NormGradients *gradients)
{
    DropoutBackward call = {*norm, *gradients};
    size_t width = norm->width;
    queue_submit(cpu->queue, &(Operation){CALLS(run_dropout_backward, call), .items = norm->rows,
                                          .work = norm->rows * width,
                                          .accesses = {READS_ROWS(gradients->y, width),
                                                       WRITES_ROWS(gradients->x, width),
                                                       WRITES_ROWS(gradients->residual, width)}});
}

/* Each band also sums its own rows for the gain and the bias, while they are in the cache. */
static void run_norm_backward(void *argument, size_t tile, int thread)
{
    (void)thread;
    const SequenceTiles *job = argument;
    const Norm *norm = job->arguments;
    const NormGradients *gradients = job->given;
    FOR_BAND (row, job, tile)
        job->cpu->rows->norm_backward(norm, gradients, row);
    if (!job->result)
        return;
    size_t width = norm->width, start = tile * job->band * width;
    size_t rows = MINIMUM(job->band, job->rows - tile * job->band);
    float *sums = memset((float *)job->result + 2 * tile * width, 0, width * sizeof *sums);
    job->cpu->rows->sum_products(rows, width, width, gradients->y + start, norm->normed + start,
                                 sums);
    job->cpu->kernels->sum_rows(rows, width, width, gradients->y + start, sums + width);
}

void cpu_norm_backward(Device *device, const Norm *norm, const NormGradients *gradients)
{
    if (!norm->gain) {
        dropout_backward((Cpu *)device, norm, gradients);
        return;
    }
    SequenceTiles job = by_bands(device, norm, norm->rows, norm->width);
    float *weights[] = {gradients->gain, gradients->bias};
    job.given = gradients;
    job.result =
        weights[0] || weights[1] ? cpu_scratch((Cpu *)device, 2 * job.bands * norm->width) : NULL;
    queue_run(job.cpu->queue, job.bands, run_norm_backward, &job);
    for (size_t i = 0; i < 2; i++) {
        if (weights[i] && !gradients->adds_weights)
            memset(weights[i], 0, norm->width * sizeof(float));
        for (size_t band = 0; weights[i] && band < job.bands; band++)
            job.cpu->rows->add_multiple(
                norm->width, 1, (float *)job.result + (2 * band + i) * norm->width, weights[i]);
    }
}

static void run_rotary(void *argument, size_t tile, int thread)
{
    (void)thread;
    const SequenceTiles *job = argument;
    FOR_BAND (row, job, tile)
        job->cpu->rows->rotate(job->arguments, row);
}

void cpu_rotary(Device *device, const Rotary *rotary)
{
    SequenceTiles job = by_bands(device, rotary, rotary->rows, rotary->heads * rotary->head_size);
    queue_run(job.cpu->queue, job.bands, run_rotary, &job);
}

static void run_gate(void *argument, size_t tile, int thread)
{
    (void)thread;
    const SequenceTiles *job = argument;
    FOR_BAND (row, job, tile)
        job->cpu->rows->gate(job->arguments, job->given, job->result, row);
}

void cpu_gate_backward(Device *device, const Gate *gate, const float *y_gradients,
                       float *x_gradients)
{
    SequenceTiles job = by_bands(device, gate, gate->rows, gate->width);
    job.given = y_gradients;
    job.result = x_gradients;
    queue_run(job.cpu->queue, job.bands, run_gate, &job);
}

void cpu_gate_forward(Device *device, const Gate *gate)
{
    cpu_gate_backward(device, gate, NULL, NULL);
}

/* `logits` is one contiguous row. `gradients` may be the same memory, or NULL. */
static SoftmaxResult softmax_row(const Cpu *cpu, const Softmax *softmax, size_t row, size_t classes,
                                 const float *logits, float *gradients)
{
    uint32_t label = softmax->labels ? softmax->labels[row] : 0;
    float chosen = logits[label];
    LogitStats found = cpu->rows->exponentiate(classes, logits, gradients);
    SoftmaxResult result = arithmetic_softmax(softmax, row, classes, found, chosen);
    if (gradients) {
        cpu->rows->scale_and_shift(classes, result.scale, result.shift, gradients);
        gradients[label] += result.label_shift;
    }
    return result;
}

static void run_softmax(void *argument, size_t tile, int thread)
{
    (void)thread;
    const SequenceTiles *job = argument;
    const Softmax *softmax = job->arguments;
    FOR_BAND (row, job, tile)
        ((SoftmaxResult *)job->result)[row] = softmax_row(
            job->cpu, softmax, row, softmax->classes, softmax->logits + row * softmax->classes,
            softmax->gradients ? softmax->gradients + row * softmax->classes : NULL);
}

static SoftmaxResult softmax_ragged_row(const Cpu *cpu, const Softmax *softmax, size_t row,
                                        float *copy)
{
    const uint32_t *offsets = softmax->offsets + row / softmax->ways;
    size_t classes = offsets[1] - offsets[0],
           start = offsets[0] * softmax->ways + row % softmax->ways;
    for (size_t i = 0; i < classes; i++)
        copy[i] = softmax->logits[start + i * softmax->ways];
    SoftmaxResult result = softmax_row(cpu, softmax, row, classes, copy, copy);
    for (size_t i = 0; softmax->gradients && i < classes; i++)
        softmax->gradients[start + i * softmax->ways] = copy[i];
    return result;
}

void cpu_softmax_loss(Device *device, const Softmax *softmax)
{
    queue_flush(((Cpu *)device)->queue);
    SequenceTiles job = by_bands(device, softmax, softmax->rows, softmax->classes);
    size_t floats = softmax->rows * sizeof(SoftmaxResult) / sizeof(float);
    size_t tokens = softmax->offsets ? softmax->offsets[softmax->rows / softmax->ways] : 0;
    SoftmaxResult *results = job.result = cpu_scratch((Cpu *)device, floats + tokens);
    if (!softmax->offsets)
        queue_run(job.cpu->queue, job.bands, run_softmax, &job);
    for (size_t row = 0; row < softmax->rows; row++) {
        if (softmax->offsets)
            results[row] = softmax_ragged_row(job.cpu, softmax, row, (float *)results + floats);
        if (softmax->log_sums)
            softmax->log_sums[row] = results[row].log_sum;
        if (softmax->accumulator) {
            softmax->accumulator->weight += results[row].weight;
            softmax->accumulator->loss += results[row].loss;
            softmax->accumulator->correct += results[row].correct;
        }
    }
}

static void run_top_k(void *argument, size_t tile, int thread)
{
    (void)thread;
    const SequenceTiles *job = argument;
    const TopK top_k = *(const TopK *)job->arguments;
    FOR_BAND (row, job, tile) {
        const float *logits = top_k.logits + row * top_k.classes;
        float base = top_k.priors[row] - top_k.log_sums[row], threshold = -INFINITY;
        ScoredClass *best = top_k.candidates + row * top_k.k;
        for (size_t i = 0; i < top_k.k; i++)
            best[i] = (ScoredClass){-INFINITY, 0};
        for (size_t i = top_k.first, end = top_k.ends[row]; i < end; i++) {
            float score = base + logits[i];
            if (!(score > threshold))
                continue;
            size_t at = top_k.k - 1;
            for (; at && score > best[at - 1].score; at--)
                best[at] = best[at - 1];
            best[at] = (ScoredClass){score, (uint32_t)i};
            threshold = best[top_k.k - 1].score;
        }
    }
}

void cpu_top_k(Device *device, const TopK *top_k)
{
    SequenceTiles job = by_bands(device, top_k, top_k->k ? top_k->rows : 0, top_k->classes);
    queue_run(job.cpu->queue, job.bands, run_top_k, &job);
}
