/* The embedding bags, the losses and the optimiser's updates, each as an Operation. */
#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"

#include <string.h>

static void run_bags_forward(const Cpu *cpu, const void *bags, size_t first, size_t end, int thread)
{
    (void)thread;
    cpu->kernels->bags_forward(bags, first, end);
}

void cpu_bags_forward(Device *device, const Bags *bags)
{
    queue_submit(((Cpu *)device)->queue,
                 &(Operation){CALLS(run_bags_forward, *bags), .items = bags->rows,
                              .work = bags->ids * bags->stride,
                              .accesses = {READS(bags->vectors, bags->distinct * bags->stride),
                                           WRITES_ROWS(bags->y, bags->columns)}});
}

typedef struct BagsBackward {
    Bags bags;
    const float *y_gradients;
    float *vector_gradients;
} BagsBackward;

static void run_bags_backward(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                              int thread)
{
    (void)thread;
    const BagsBackward *call = arguments;
    cpu->kernels->bags_backward(&call->bags, call->y_gradients, call->vector_gradients, first, end);
}

/* Each tile computes some of the vectors but reads all the ids, so several tiles help only if the
 * vectors are wide. */
void cpu_bags_backward(Device *device, const Bags *bags, const float *y_gradients,
                       float *vector_gradients)
{
    Cpu *cpu = (Cpu *)device;
    size_t tiles = MINIMUM((size_t)thread_pool_size(cpu->pool), bags->stride / 16);
    BagsBackward call = {*bags, y_gradients, vector_gradients};
    queue_submit(
        cpu->queue,
        &(Operation){CALLS(run_bags_backward, call), .items = bags->distinct,
                     .work = bags->ids * bags->stride, .most_tiles = MAXIMUM(tiles, 1),
                     .accesses = {READS(y_gradients, bags->rows * bags->columns),
                                  WRITES(vector_gradients, bags->distinct * bags->stride)}});
}

static void run_copy(const Cpu *cpu, const void *columns, size_t first, size_t end, int thread)
{
    (void)thread;
    cpu->kernels->copy_columns(columns, first, end);
}

void cpu_copy_columns(Device *device, const Columns *columns)
{
    size_t width = columns->columns;
    queue_submit(((Cpu *)device)->queue,
                 &(Operation){CALLS(run_copy, *columns), .items = width ? columns->rows : 0,
                              .work = columns->rows * width,
                              .accesses = {{columns->from, width, columns->from_stride, false},
                                           {columns->to, width, columns->to_stride, true}}});
}

static void run_clear(const Cpu *cpu, const void *arguments, size_t first, size_t end, int thread)
{
    (void)cpu, (void)thread;
    memset(*(float *const *)arguments + first, 0, (end - first) * sizeof(float));
}

/* Clearing a float is several times less work than other operations do for one. */
void cpu_clear(Device *device, size_t count, float *x)
{
    queue_submit(((Cpu *)device)->queue,
                 &(Operation){CALLS(run_clear, x), .items = count, .work = count / 4,
                              .accesses = {WRITES(x, count)}});
}

static void run_standardize(const Cpu *cpu, const void *standardize, size_t first, size_t end,
                            int thread)
{
    (void)first, (void)end, (void)thread;
    cpu->kernels->standardize(standardize);
}

void cpu_standardize(Device *device, const Standardize *standardize)
{
    size_t floats = standardize->rows * standardize->columns;
    size_t moments = 3 * standardize->columns * sizeof(double) / sizeof(float);
    queue_submit(((Cpu *)device)->queue,
                 &(Operation){CALLS(run_standardize, *standardize), .items = 1,
                              .accesses = {READS(standardize->x, floats),
                                           {standardize->moments, moments, 0, standardize->learn},
                                           WRITES(standardize->y, floats)}});
}

static void run_logistic(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                         int thread)
{
    (void)cpu, (void)thread;
    const Logistic *job = arguments;
    MetricAccumulator *accumulator = job->accumulator;
    float scale = arithmetic_logistic_scale(job);
    for (size_t i = first; i < end; i++) {
        LogisticResult result = arithmetic_logistic(job->logits[i], job->labels[i], job->weights[i],
                                                    scale, job->negative_rate);
        if (job->gradients)
            job->gradients[i] = result.gradient;
        if (!accumulator)
            continue;
        accumulator->weight += result.weight;
        accumulator->loss += result.loss;
        accumulator->correct += result.correct;
        accumulator->predicted += result.predicted;
        accumulator->actual += result.actual;
        accumulator->bins[0][result.bin] += result.units[0];
        accumulator->bins[1][result.bin] += result.units[1];
    }
}

/* The metrics are summed in order, on one thread. In a queue the gradients are an operation of
 * their own, so that the backward pass does not wait for that sum. */
void cpu_logistic_loss(Device *device, const Logistic *logistic)
{
    Cpu *cpu = (Cpu *)device;
    Logistic part = *logistic;
    size_t rows = part.rows;
    if (queue_is_open(cpu->queue) && part.gradients) {
        part.accumulator = NULL;
        queue_submit(cpu->queue, &(Operation){CALLS(run_logistic, part), .items = rows,
                                              .accesses = {READS_ROWS(part.logits, 1),
                                                           WRITES_ROWS(part.gradients, 1)}});
        part.accumulator = logistic->accumulator;
        part.gradients = NULL;
    }
    if (part.gradients || part.accumulator)
        queue_submit(
            cpu->queue,
            &(Operation){CALLS(run_logistic, part), .items = rows, .most_tiles = 1,
                         .accesses = {READS(part.logits, rows), WRITES(part.gradients, rows),
                                      WRITES(part.accumulator, 1)}});
}

static void run_regression(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                           int thread)
{
    (void)cpu, (void)thread;
    const Regression *job = arguments;
    MetricAccumulator *accumulator = job->accumulator;
    for (size_t i = first; i < end; i++) {
        RegressionResult result = arithmetic_regression(job, i);
        if (job->gradients)
            job->gradients[i] = result.gradient;
        if (!accumulator)
            continue;
        accumulator->weight += result.weight;
        accumulator->loss += result.loss;
        accumulator->absolute_error += result.absolute_error;
        accumulator->predicted += result.predicted;
        accumulator->actual += result.actual;
    }
}

/* Two operations, for the reason given at cpu_logistic_loss. */
void cpu_regression_loss(Device *device, const Regression *regression)
{
    Queue *queue = ((Cpu *)device)->queue;
    Regression gradients = *regression, metrics = *regression;
    size_t rows = regression->rows;
    gradients.accumulator = NULL;
    metrics.gradients = NULL;
    if (gradients.gradients)
        queue_submit(queue, &(Operation){CALLS(run_regression, gradients), .items = rows,
                                         .accesses = {READS_ROWS(gradients.outputs, 1),
                                                      WRITES_ROWS(gradients.gradients, 1)}});
    if (metrics.accumulator)
        queue_submit(queue,
                     &(Operation){CALLS(run_regression, metrics), .items = rows, .most_tiles = 1,
                                  .accesses = {READS(metrics.outputs, rows),
                                               WRITES(metrics.accumulator, 1)}});
}

typedef struct DenseUpdate {
    UpdateValues values;
    size_t count;
    float *weights, *state;
    const float *gradients;
} DenseUpdate;

static void run_update(const Cpu *cpu, const void *arguments, size_t first, size_t end, int thread)
{
    (void)thread;
    const DenseUpdate *call = arguments;
    cpu->kernels->update(&call->values, call->count, call->weights, call->state, call->gradients,
                         first, end);
}

void cpu_update(Device *device, const Update *update, size_t count, float *weights, float *state,
                const float *gradients)
{
    DenseUpdate call = {arithmetic_read_update(update), count, weights, state, gradients};
    if (!call.values.is_skipped)
        queue_submit(((Cpu *)device)->queue,
                     &(Operation){CALLS(run_update, call), .items = count, .work = count,
                                  .accesses = {READS(gradients, count), WRITES(weights, count)}});
}

typedef struct RowsCall {
    Rows rows;
    float *compact;
    const float *given; /* gradients, or the weights to scatter */
    UpdateValues values;
} RowsCall;

/* For the queue, the weights in the table's first row stand for those in all its rows. */
static Access table_access(const Rows *rows, bool writes)
{
    return (Access){rows->table + rows->offset, rows->width, 0, writes};
}

static void run_rows_gather(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                            int thread)
{
    (void)thread;
    const RowsCall *call = arguments;
    cpu->kernels->rows_gather(&call->rows, call->compact, first, end);
}

void cpu_rows_gather(Device *device, const Rows *rows, float *compact)
{
    RowsCall call = {*rows, .compact = compact};
    queue_submit(((Cpu *)device)->queue,
                 &(Operation){CALLS(run_rows_gather, call), .items = rows->count,
                              .work = rows->count * rows->width,
                              .accesses = {table_access(rows, false),
                                           WRITES(compact, rows->count * rows->stride)}});
}

static void run_rows_scatter(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                             int thread)
{
    enum { AHEAD = 16 };
    (void)cpu, (void)thread;
    const RowsCall *call = arguments;
    const Rows *rows = &call->rows;
    float *start = rows->table + rows->offset;
    for (size_t i = first; i < end; i++) {
        if (i + AHEAD < end && rows->numbers[i + AHEAD] != NO_ROW)
            __builtin_prefetch(start + rows->numbers[i + AHEAD] * rows->row_floats, 1);
        if (rows->numbers[i] != NO_ROW)
            memcpy(start + rows->numbers[i] * rows->row_floats, call->given + i * rows->stride,
                   rows->width * sizeof(float));
    }
}

void cpu_rows_scatter(Device *device, const Rows *rows, const float *compact)
{
    RowsCall call = {*rows, .given = compact};
    queue_submit(((Cpu *)device)->queue,
                 &(Operation){CALLS(run_rows_scatter, call), .items = rows->count,
                              .work = rows->count * rows->width,
                              .accesses = {READS(compact, rows->count * rows->stride),
                                           table_access(rows, true)}});
}

static void run_rows_update(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                            int thread)
{
    (void)thread;
    const RowsCall *call = arguments;
    cpu->kernels->rows_update(&call->values, &call->rows, call->given, first, end);
}

void cpu_rows_update(Device *device, const Update *update, const Rows *rows, const float *gradients)
{
    RowsCall call = {*rows, .given = gradients, .values = arithmetic_read_update(update)};
    if (!call.values.is_skipped)
        queue_submit(((Cpu *)device)->queue,
                     &(Operation){CALLS(run_rows_update, call), .items = rows->count,
                                  .work = rows->count * rows->width,
                                  .accesses = {READS(gradients, rows->count * rows->stride),
                                               table_access(rows, true)}});
}
