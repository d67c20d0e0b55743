/* The kernels other than GEMM. They are plain C that the compiler vectorises without changing a
 * bit, so all instruction sets give the same results. Common widths are passed as constants. */
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"
#include "pipeline/base/memory.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* These two call an inlined function with a constant first argument, so that it is compiled once
 * for each common width, or for each rule. */
#define WITH_WIDTH(width, function, ...)         \
    ((width) == 1    ? function(1, __VA_ARGS__)  \
     : (width) == 8  ? function(8, __VA_ARGS__)  \
     : (width) == 16 ? function(16, __VA_ARGS__) \
                     : function(width, __VA_ARGS__))

#define WITH_RULE(rule, function, ...)                              \
    ((rule) == RULE_SGD       ? function(RULE_SGD, __VA_ARGS__)     \
     : (rule) == RULE_ADAGRAD ? function(RULE_ADAGRAD, __VA_ARGS__) \
     : (rule) == RULE_FTRL    ? function(RULE_FTRL, __VA_ARGS__)    \
                              : function(RULE_ADAM, __VA_ARGS__))

enum { ROWS_AHEAD = 16, SINGLES = 64 };

static void relu_backward(size_t count, const float *restrict y, float *restrict gradients)
{
    for (size_t i = 0; i < count; i++)
        gradients[i] = y[i] > 0 ? gradients[i] : 0;
}

/* Four rows are added for each load and store of a sum, in the same order as one by one. */
static void sum_rows(size_t rows, size_t columns, size_t stride, const float *restrict x,
                     float *restrict sums)
{
    memset(sums, 0, columns * sizeof *sums);
    size_t row = 0;
    for (; row + 4 <= rows; row += 4, x += 4 * stride)
        for (size_t j = 0; j < columns; j++)
            sums[j] = sums[j] + x[j] + x[stride + j] + x[2 * stride + j] + x[3 * stride + j];
    for (; row < rows; row++, x += stride)
        for (size_t j = 0; j < columns; j++)
            sums[j] += x[j];
}

INLINE void add_scaled(size_t width, float *restrict to, const float *restrict from, float scale)
{
#pragma GCC unroll 1
    for (size_t j = 0; j < width; j++)
        to[j] += scale * from[j];
}

static inline BagSlot slot_of(const Bags *bags, size_t id)
{
    return bags->slots ? bags->slots[bags->fields[id]] : (BagSlot){0, (uint32_t)bags->stride};
}

/* For vectors of width 1: each row has one sum, which stays in a register. */
static void sum_bags(Bags bags, size_t first, size_t end)
{
    for (size_t row = first; row < end; row++) {
        float sum = 0;
        for (size_t id = bags.offsets[row]; id < bags.offsets[row + 1]; id++)
            sum += bags.values[id] * bags.vectors[bags.indices[id]];
        bags.y[row] = sum;
    }
}

INLINE void pool_bags(size_t stride, Bags bags, size_t first, size_t end)
{
    memset(bags.y + first * bags.columns, 0, (end - first) * bags.columns * sizeof(float));
    for (size_t row = first; row < end; row++)
        for (size_t id = bags.offsets[row]; id < bags.offsets[row + 1]; id++) {
            BagSlot slot = slot_of(&bags, id);
            float *y = bags.y + row * bags.columns + slot.column;
            const float *vector = bags.vectors + bags.indices[id] * stride;
            if (slot.width == stride)
                add_scaled(stride, y, vector, bags.values[id]);
            else
                add_scaled(slot.width, y, vector, bags.values[id]);
        }
}

static void bags_forward(const Bags *bags, size_t first, size_t end)
{
    if (!bags->slots && bags->stride == 1)
        sum_bags(*bags, first, end);
    else
        WITH_WIDTH(bags->stride, pool_bags, *bags, first, end);
}

static void sum_bags_backward(Bags bags, const float *y_gradients, float *restrict vector_gradients)
{
    memset(vector_gradients, 0, bags.distinct * sizeof(float));
    for (size_t row = 0; row < bags.rows; row++)
        for (size_t id = bags.offsets[row]; id < bags.offsets[row + 1]; id++)
            vector_gradients[bags.indices[id]] += bags.values[id] * y_gradients[row];
}

INLINE void pool_bags_backward(size_t stride, Bags bags, const float *y_gradients,
                               float *vector_gradients, size_t first, size_t end)
{
    memset(vector_gradients + first * stride, 0, (end - first) * stride * sizeof(float));
    for (size_t row = 0; row < bags.rows; row++)
        for (size_t id = bags.offsets[row]; id < bags.offsets[row + 1]; id++) {
            size_t index = bags.indices[id];
            if (index - first >= end - first)
                continue;
            BagSlot slot = slot_of(&bags, id);
            const float *y = y_gradients + row * bags.columns + slot.column;
            if (slot.width == stride)
                add_scaled(stride, vector_gradients + index * stride, y, bags.values[id]);
            else
                add_scaled(slot.width, vector_gradients + index * stride, y, bags.values[id]);
        }
}

static void bags_backward(const Bags *bags, const float *y_gradients, float *vector_gradients,
                          size_t first, size_t end)
{
    if (!bags->slots && bags->stride == 1 && end - first == bags->distinct)
        sum_bags_backward(*bags, y_gradients, vector_gradients);
    else
        WITH_WIDTH(bags->stride, pool_bags_backward, *bags, y_gradients, vector_gradients, first,
                   end);
}

INLINE void copy_rows(size_t width, Columns columns, size_t first, size_t end)
{
    for (size_t row = first; row < end; row++) {
        float *to = columns.to + row * columns.to_stride;
        const float *from = columns.from + row * columns.from_stride;
        if (columns.accumulate)
            add_scaled(width, to, from, 1);
        else
            memcpy(to, from, width * sizeof(float));
    }
}

static void copy_columns(const Columns *columns, size_t first, size_t end)
{
    WITH_WIDTH(columns->columns, copy_rows, *columns, first, end);
}

/* The state's t starts `state_stride` floats after its s. */
INLINE void update_run(UpdateRule rule, const UpdateValues *update, size_t count, float *weights,
                       float *state, size_t state_stride, const float *gradients, float clipping)
{
    float *s = rule_states(rule) > 0 ? state : weights,
          *t = rule_states(rule) > 1 ? s + state_stride : s;
#ifndef __clang__
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
    for (size_t i = 0; i < count; i++)
        arithmetic_update(rule, update, clipping * gradients[i], weights + i, s + i, t + i);
}

static void update(const UpdateValues *given, size_t count, float *weights, float *state,
                   const float *gradients, size_t first, size_t end)
{
    UpdateValues update = *given;
    WITH_RULE(update.rule, update_run, &update, end - first, weights + first,
              state ? state + first : NULL, count, gradients + first, update.clipping);
}

static inline float *row_at(const Rows *rows, size_t index)
{
    return rows->table + rows->numbers[index] * rows->row_floats + rows->offset;
}

INLINE void gather_rows(size_t width, Rows rows, float *compact, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        if (i + ROWS_AHEAD < end && rows.numbers[i + ROWS_AHEAD] != NO_ROW) {
            __builtin_prefetch(row_at(&rows, i + ROWS_AHEAD));
            __builtin_prefetch(row_at(&rows, i + ROWS_AHEAD) + 2 * width - 1);
        }
        if (rows.numbers[i] == NO_ROW)
            memset(compact + i * rows.stride, 0, width * sizeof(float));
        else
            memcpy(compact + i * rows.stride, row_at(&rows, i), width * sizeof(float));
    }
}

static void rows_gather(const Rows *rows, float *compact, size_t first, size_t end)
{
    WITH_WIDTH(rows->width, gather_rows, *rows, compact, first, end);
}

INLINE void update_rows(size_t width, UpdateRule rule, UpdateValues update, Rows rows,
                        const float *gradients, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        if (i + ROWS_AHEAD < end && rows.numbers[i + ROWS_AHEAD] != NO_ROW)
            __builtin_prefetch(row_at(&rows, i + ROWS_AHEAD) + width, 1);
        if (rows.numbers[i] != NO_ROW)
            update_run(rule, &update, width, row_at(&rows, i), row_at(&rows, i) + width, width,
                       gradients + i * rows.stride, 1);
    }
}

/* Rows with a single weight are copied into contiguous arrays, so that the square roots and
 * divisions vectorise. */
INLINE void update_singles(UpdateRule rule, UpdateValues update, Rows rows, const float *gradients,
                           size_t first, size_t end)
{
    float copies[3 * SINGLES], unused[3] = {0}, *addresses[SINGLES];
    for (size_t count; (count = MINIMUM(SINGLES, end - first)); first += count) {
        for (size_t i = 0; i < count; i++) {
            addresses[i] = rows.numbers[first + i] == NO_ROW ? unused : row_at(&rows, first + i);
            for (size_t j = 0; j <= rule_states(rule); j++)
                copies[j * SINGLES + i] = addresses[i][j];
        }
        update_run(rule, &update, count, copies, copies + SINGLES, SINGLES, gradients + first, 1);
        for (size_t i = 0; i < count; i++)
            for (size_t j = 0; j <= rule_states(rule); j++)
                addresses[i][j] = copies[j * SINGLES + i];
    }
}

INLINE void update_rows_by_rule(UpdateRule rule, const UpdateValues *update, const Rows *rows,
                                const float *gradients, size_t first, size_t end)
{
    if (rows->width == 1 && rows->stride == 1)
        update_singles(rule, *update, *rows, gradients, first, end);
    else
        WITH_WIDTH(rows->width, update_rows, rule, *update, *rows, gradients, first, end);
}

static void rows_update(const UpdateValues *update, const Rows *rows, const float *gradients,
                        size_t first, size_t end)
{
    WITH_RULE(update->rule, update_rows_by_rule, update, rows, gradients, first, end);
}

static void signed_log1p(size_t count, const float *restrict x, float *restrict y)
{
    for (size_t i = 0; i < count; i++)
        y[i] = arithmetic_signed_log1p(x[i]);
}

/* Uncentred sums in double are precise enough here, because x is a logarithm and the batch is
 * small. */
static void learn_moments(const Standardize *job, size_t first, size_t width)
{
    double counts[LANES] = {0}, sums[LANES] = {0}, squares[LANES] = {0};
    for (size_t row = 0; row < job->rows; row++) {
        float x[LANES];
        vector_store(x, vector_load(job->x + row * job->columns + first, width), LANES);
#pragma GCC unroll 1
        for (size_t j = 0; j < LANES; j++) {
            double known = isnan(x[j]) ? 0 : x[j];
            counts[j] += isnan(x[j]) ? 0.0F : 1.0F;
            sums[j] += known;
            squares[j] += known * known;
        }
    }
    for (size_t j = 0; j < width; j++) {
        double mean = sums[j] / MAXIMUM(counts[j], 1);
        arithmetic_merge_moments(job->moments, job->columns, first + j, counts[j], mean,
                                 MAXIMUM(squares[j] - mean * sums[j], 0));
    }
}

/* Rows are short, so each group of columns is processed as a whole vector even if it does not fill
 * one. */
static void standardize(const Standardize *given)
{
    Standardize job = *given;
    for (size_t first = 0; first < job.columns; first += LANES) {
        size_t width = MINIMUM(LANES, job.columns - first);
        float means[LANES] = {0}, scales[LANES] = {0}, x[LANES];
        if (job.learn)
            learn_moments(&job, first, width);
        for (size_t j = 0; j < width; j++) {
            means[j] = (float)job.moments[job.columns + first + j];
            scales[j] = arithmetic_inverse_deviation(job.moments, job.columns, first + j);
        }
        for (size_t row = 0, at = first; row < job.rows; row++, at += job.columns) {
            vector_store(x, vector_load(job.x + at, width), LANES);
#pragma GCC unroll 1
            for (size_t j = 0; j < LANES; j++)
                x[j] = arithmetic_standardize(x[j], means[j], scales[j]);
            vector_store(job.y + at, vector_load(x, LANES), width);
        }
    }
}

#define KERNEL_TABLE                                                                        \
    {                                                                                       \
        LANES, BEST_DEPTH, multiply, multiply_sparse, transpose_a, relu_backward, sum_rows, \
            bags_forward, bags_backward, copy_columns, update, rows_gather, rows_update,    \
            signed_log1p, standardize                                                       \
    }
