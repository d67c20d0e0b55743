/* Pools tokens into sentence embeddings, normalises those, and computes the loss of scored pairs.
 */
#include "kernels/cpu/cpu.h"
#include "kernels/sentence_arithmetic.h"

/* Only a click model's step is queued, so these operations declare no accesses. */
static void run_now(Device *device, Operation operation)
{
    Queue *queue = ((Cpu *)device)->queue;
    queue_flush(queue);
    queue_submit(queue, &operation);
    queue_flush(queue);
}

typedef struct PoolingCall {
    TokenPooling pooling;
    const float *y_gradients;
    float *x_gradients;
} PoolingCall;

static size_t row_of_maximum(const TokenPooling *pooling, PooledRows rows, size_t column)
{
    const float *x = pooling->x + column;
    size_t best = rows.first;
    for (size_t row = rows.first + 1; row < rows.end; row++)
        if (x[row * pooling->width] > x[best * pooling->width])
            best = row;
    return best;
}

static void pool(const Cpu *cpu, const void *arguments, size_t first, size_t end, int thread)
{
    (void)thread;
    const TokenPooling *pooling = arguments;
    size_t width = pooling->width;
    for (size_t sequence = first; sequence < end; sequence++) {
        PooledRows rows = pooling_rows(pooling, sequence);
        float *y = memset(pooling->y + sequence * width, 0, width * sizeof *y);
        if (pooling->mode == POOLING_MAX && rows.first < rows.end) {
            for (size_t column = 0; column < width; column++)
                y[column] = pooling->x[row_of_maximum(pooling, rows, column) * width + column];
            continue;
        }
        for (size_t row = rows.first; row < rows.end; row++)
            cpu->rows->add_multiple(width, pooling_weight(pooling->mode, rows, row),
                                    pooling->x + row * width, y);
    }
}

static void pool_backward(const Cpu *cpu, const void *arguments, size_t first, size_t end,
                          int thread)
{
    (void)thread;
    const PoolingCall *call = arguments;
    const TokenPooling *pooling = &call->pooling;
    size_t width = pooling->width;
    for (size_t sequence = first; sequence < end; sequence++) {
        PooledRows rows = pooling_rows(pooling, sequence);
        const float *y = call->y_gradients + sequence * width;
        if (pooling->mode == POOLING_MAX && rows.first < rows.end) {
            for (size_t column = 0; column < width; column++)
                call->x_gradients[row_of_maximum(pooling, rows, column) * width + column] +=
                    y[column];
            continue;
        }
        for (size_t row = rows.first; row < rows.end; row++)
            cpu->rows->add_multiple(width, pooling_weight(pooling->mode, rows, row), y,
                                    call->x_gradients + row * width);
    }
}

static size_t pooled_floats(const TokenPooling *pooling)
{
    return pooling->offsets[pooling->sequences] * pooling->width;
}

void cpu_pooling_forward(Device *device, const TokenPooling *pooling)
{
    run_now(device, (Operation){CALLS(pool, *pooling), .items = pooling->sequences,
                                .work = pooled_floats(pooling)});
}

void cpu_pooling_backward(Device *device, const TokenPooling *pooling, const float *y_gradients,
                          float *x_gradients)
{
    PoolingCall call = {*pooling, y_gradients, x_gradients};
    run_now(device, (Operation){CALLS(pool_backward, call), .items = pooling->sequences,
                                .work = pooled_floats(pooling)});
}

void cpu_unit_rows_forward(Device *device, const UnitRows *unit)
{
    const Cpu *cpu = (Cpu *)device;
    queue_flush(cpu->queue);
    for (size_t row = 0, width = unit->width; row < unit->rows; row++) {
        const float *x = unit->x + row * width;
        float factor = unit_row_factor(cpu->rows->dot(width, x, x));
        for (size_t column = 0; column < width; column++)
            unit->y[row * width + column] = x[column] * factor;
    }
}

void cpu_unit_rows_backward(Device *device, const UnitRows *unit, const float *y_gradients,
                            float *x_gradients)
{
    const Cpu *cpu = (Cpu *)device;
    queue_flush(cpu->queue);
    for (size_t row = 0, width = unit->width; row < unit->rows; row++) {
        const float *x = unit->x + row * width, *y = y_gradients + row * width;
        float squares = cpu->rows->dot(width, x, x), factor = unit_row_factor(squares);
        float slope = unit_row_slope(squares, cpu->rows->dot(width, x, y));
        for (size_t column = 0; column < width; column++)
            x_gradients[row * width + column] = factor * y[column] + slope * x[column];
    }
}

void cpu_pair_loss(Device *device, const PairLoss *loss)
{
    Cpu *cpu = (Cpu *)device;
    queue_flush(cpu->queue);
    size_t pairs = loss->pairs, width = loss->width;
    PairTerms *terms = cpu_scratch(cpu, pairs * sizeof *terms / sizeof(float));
    for (size_t pair = 0; pair < pairs; pair++) {
        const float *x = loss->x + 2 * pair * width;
        terms[pair].similarity = loss->scale * cpu->rows->dot(width, x, x + width);
    }
    for (size_t pair = 0; pair < pairs; pair++)
        pair_find_largest(loss, terms, pair);
    for (size_t pair = 0; pair < pairs; pair++)
        pair_sum_terms(loss, terms, pair);
    PairTotals totals = pairs_total(loss, terms);
    if (loss->accumulator)
        pairs_accumulate(totals, loss->accumulator);
    for (size_t row = 0; loss->gradients && row < 2 * pairs; row++) {
        float slope = pair_slope(loss, terms, totals, row / 2);
        for (size_t column = 0; column < width; column++)
            loss->gradients[row * width + column] = slope * loss->x[(row ^ 1) * width + column];
    }
}
