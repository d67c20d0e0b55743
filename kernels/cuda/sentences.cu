/* Pools tokens into sentence embeddings, normalises those, and computes the loss of scored pairs.
 */
#include "kernels/cuda/numbers.cuh"
#include "kernels/sentence_arithmetic.h"

static __device__ __forceinline__ size_t row_of_maximum(Numbers column, size_t width,
                                                        PooledRows rows)
{
    size_t best = rows.first;
    for (size_t row = rows.first + 1; row < rows.end; row++)
        if (column[row * width] > column[best * width])
            best = row;
    return best;
}

/* A thread takes one column of one sequence. */
static __global__ void pooling_forward(TokenPooling pooling, NumberType type)
{
    size_t width = pooling.width;
    FOR_EACH_THREAD (i, pooling.sequences * width) {
        PooledRows rows = pooling_rows(&pooling, i / width);
        const Numbers x = Numbers{pooling.x, type} + i % width;
        float result = 0;
        if (pooling.mode == POOLING_MAX && rows.first < rows.end) {
            result = x[row_of_maximum(x, width, rows) * width];
        } else {
            for (size_t row = rows.first; row < rows.end; row++)
                result += pooling_weight(pooling.mode, rows, row) * x[row * width];
        }
        pooling.y[i] = result;
    }
}

void launch_pooling_forward(Launcher *launcher, const TokenPooling *pooling)
{
    if (size_t count = pooling->sequences * pooling->width)
        LAUNCH(pooling_forward, blocks_for(count), BLOCK, launcher, *pooling,
               number_type(launcher, pooling->is_x_16_bit));
}

static __global__ void pooling_backward(TokenPooling pooling, NumberType type,
                                        const float *y_gradients, float *x_gradients)
{
    size_t width = pooling.width;
    FOR_EACH_THREAD (i, pooling.sequences * width) {
        PooledRows rows = pooling_rows(&pooling, i / width);
        const Numbers out = Numbers{x_gradients, type} + i % width;
        if (pooling.mode == POOLING_MAX && rows.first < rows.end) {
            size_t at = row_of_maximum(Numbers{pooling.x, type} + i % width, width, rows) * width;
            out.set(at, out[at] + y_gradients[i]);
            continue;
        }
        for (size_t row = rows.first; row < rows.end; row++)
            out.set(row * width,
                    out[row * width] + pooling_weight(pooling.mode, rows, row) * y_gradients[i]);
    }
}

void launch_pooling_backward(Launcher *launcher, const TokenPooling *pooling,
                             const float *y_gradients, float *x_gradients)
{
    if (size_t count = pooling->sequences * pooling->width)
        LAUNCH(pooling_backward, blocks_for(count), BLOCK, launcher, *pooling,
               number_type(launcher, pooling->is_x_16_bit), y_gradients, x_gradients);
}

static __device__ __forceinline__ float warp_dot(size_t width, const float *a, const float *b)
{
    float sum = 0;
    for (size_t column = threadIdx.x % WARP; column < width; column += WARP)
        sum += a[column] * b[column];
    return warp_sum(sum, 1);
}

static __global__ void unit_rows_forward(UnitRows unit)
{
    FOR_EACH_WARP (row, unit.rows) {
        const float *x = unit.x + row * unit.width;
        float factor = unit_row_factor(warp_dot(unit.width, x, x));
        for (size_t column = threadIdx.x % WARP; column < unit.width; column += WARP)
            unit.y[row * unit.width + column] = x[column] * factor;
    }
}

/* One block for each row. */
static __global__ void unit_long_rows_forward(UnitRows unit)
{
    __shared__ double shared[BLOCK / WARP];
    size_t first = blockIdx.x * unit.width, end = first + unit.width;
    float squares = 0;
    for (size_t i = first + threadIdx.x; i < end; i += BLOCK)
        squares += unit.x[i] * unit.x[i];
    float factor = unit_row_factor((float)block_sum(squares, shared));
    for (size_t i = first + threadIdx.x; i < end; i += BLOCK)
        unit.y[i] = unit.x[i] * factor;
}

void launch_unit_rows_forward(Launcher *launcher, const UnitRows *unit)
{
    enum { LONG_ROW = 4096 };
    if (unit->rows && unit->width > LONG_ROW)
        LAUNCH(unit_long_rows_forward, unit->rows, BLOCK, launcher, *unit);
    else if (unit->rows)
        LAUNCH(unit_rows_forward, blocks_for(unit->rows * WARP), BLOCK, launcher, *unit);
}

static __global__ void unit_rows_backward(UnitRows unit, const float *y_gradients,
                                          float *x_gradients)
{
    FOR_EACH_WARP (row, unit.rows) {
        const float *x = unit.x + row * unit.width, *y = y_gradients + row * unit.width;
        float squares = warp_dot(unit.width, x, x), factor = unit_row_factor(squares);
        float slope = unit_row_slope(squares, warp_dot(unit.width, x, y));
        for (size_t column = threadIdx.x % WARP; column < unit.width; column += WARP)
            x_gradients[row * unit.width + column] = factor * y[column] + slope * x[column];
    }
}

void launch_unit_rows_backward(Launcher *launcher, const UnitRows *unit, const float *y_gradients,
                               float *x_gradients)
{
    if (unit->rows)
        LAUNCH(unit_rows_backward, blocks_for(unit->rows * WARP), BLOCK, launcher, *unit,
               y_gradients, x_gradients);
}

static __global__ void pair_similarities(PairLoss loss, PairTerms *terms)
{
    FOR_EACH_WARP (pair, loss.pairs) {
        const float *x = loss.x + 2 * pair * loss.width;
        float product = warp_dot(loss.width, x, x + loss.width);
        if (threadIdx.x % WARP == 0)
            terms[pair].similarity = loss.scale * product;
    }
}

static __global__ void pair_maxima(PairLoss loss, PairTerms *terms)
{
    FOR_EACH_THREAD (pair, loss.pairs)
        pair_find_largest(&loss, terms, pair);
}

static __global__ void pair_sums(PairLoss loss, PairTerms *terms)
{
    FOR_EACH_THREAD (pair, loss.pairs)
        pair_sum_terms(&loss, terms, pair);
}

/* Each warp adds up the totals for itself, in the same order. */
static __global__ void pair_gradients(PairLoss loss, const PairTerms *terms)
{
    FOR_EACH_WARP (row, 2 * loss.pairs) {
        PairTotals totals = pairs_total(&loss, terms);
        size_t lane = threadIdx.x % WARP;
        if (loss.accumulator && !row && !lane)
            pairs_accumulate(totals, loss.accumulator);
        float slope = pair_slope(&loss, terms, totals, row / 2);
        for (size_t column = lane; loss.gradients && column < loss.width; column += WARP)
            loss.gradients[row * loss.width + column] =
                slope * loss.x[(row ^ 1) * loss.width + column];
    }
}

size_t pair_loss_partials(const PairLoss *loss)
{
    return loss->pairs * sizeof(PairTerms) / sizeof(float);
}

void launch_pair_loss(Launcher *launcher, const PairLoss *loss, float *partials)
{
    if (!loss->pairs)
        return;
    PairTerms *terms = (PairTerms *)partials;
    LAUNCH(pair_similarities, blocks_for(loss->pairs * WARP), BLOCK, launcher, *loss, terms);
    LAUNCH(pair_maxima, blocks_for(loss->pairs), BLOCK, launcher, *loss, terms);
    LAUNCH(pair_sums, blocks_for(loss->pairs), BLOCK, launcher, *loss, terms);
    LAUNCH(pair_gradients, blocks_for(2 * loss->pairs * WARP), BLOCK, launcher, *loss, terms);
}
