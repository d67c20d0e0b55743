/* The formulas of sentences.h, shared by the CPU's kernels and CUDA's. */
#pragma once

#include "kernels/arithmetic.h"

/* The rows that one sequence pools. For the first and the last token it is one row. */
typedef struct PooledRows {
    size_t start; /* of the sequence */
    size_t first, end;
} PooledRows;

ARITHMETIC PooledRows pooling_rows(const TokenPooling *pooling, size_t sequence)
{
    PooledRows rows;
    rows.start = pooling->offsets[sequence];
    rows.end = pooling->offsets[sequence + 1];
    rows.first = rows.start + (pooling->skipped ? pooling->skipped[sequence] : 0);
    if (rows.first >= rows.end)
        rows.first = rows.end;
    else if (pooling->mode == POOLING_FIRST)
        rows.end = rows.first + 1;
    else if (pooling->mode == POOLING_LAST)
        rows.first = rows.end - 1;
    return rows;
}

/* A row's factor, in any mode but POOLING_MAX. */
ARITHMETIC float pooling_weight(PoolingMode mode, PooledRows rows, size_t row)
{
    float count = (float)(rows.end - rows.first);
    if (mode == POOLING_ROOT_MEAN)
        return 1 / sqrtf(count);
    if (mode != POOLING_WEIGHTED_MEAN)
        return 1 / count;
    float mean_position = (float)(rows.first + rows.end + 1 - 2 * rows.start) / 2;
    return (float)(row - rows.start + 1) / (count * mean_position);
}

#define SHORTEST_LENGTH 1e-12F

/* A row's result is x times this. */
ARITHMETIC float unit_row_factor(float squares)
{
    float length = sqrtf(squares);
    return 1 / (length < SHORTEST_LENGTH ? SHORTEST_LENGTH : length);
}

/* A row's gradient is the factor times that of y, plus this times x. `product` is the dot product
 * of x with the gradient of y. */
ARITHMETIC float unit_row_slope(float squares, float product)
{
    if (sqrtf(squares) < SHORTEST_LENGTH)
        return 0;
    return -product / squares * unit_row_factor(squares);
}

/* What a PairLoss computes for each pair. Each member is complete for all pairs before the next is
 * begun. "Higher" pairs are those with a higher score. */
typedef struct PairTerms {
    float similarity;
    float largest; /* the most by which its similarity exceeds a higher pair's, or 0 */

    /* Sums of CoSENT's terms, over exp(the largest `largest`): with the higher pairs; and the same,
     * less the terms with the lower pairs. */
    float with_higher, difference;
    float compared,
        ordered; /* w[i] w[j] over the higher pairs; and over those that are more alike */
} PairTerms;

ARITHMETIC bool pairs_are_compared(const PairLoss *loss, size_t lower, size_t higher)
{
    return loss->scores[lower] < loss->scores[higher] &&
           loss->weights[lower] * loss->weights[higher] > 0;
}

ARITHMETIC void pair_find_largest(const PairLoss *loss, PairTerms *terms, size_t pair)
{
    float largest = 0;
    for (size_t other = 0; other < loss->pairs; other++)
        if (pairs_are_compared(loss, pair, other))
            largest = fmaxf(largest, terms[pair].similarity - terms[other].similarity);
    terms[pair].largest = largest;
}

ARITHMETIC float pairs_shift(const PairLoss *loss, const PairTerms *terms)
{
    float shift = 0;
    for (size_t pair = 0; pair < loss->pairs; pair++)
        shift = fmaxf(shift, terms[pair].largest);
    return shift;
}

ARITHMETIC void pair_sum_terms(const PairLoss *loss, PairTerms *terms, size_t pair)
{
    float shift = pairs_shift(loss, terms);
    float with_higher = 0, with_lower = 0, compared = 0, ordered = 0;
    for (size_t other = 0; other < loss->pairs; other++) {
        float weight = loss->weights[pair] * loss->weights[other];
        float excess = terms[pair].similarity - terms[other].similarity;
        if (pairs_are_compared(loss, pair, other)) {
            with_higher += weight * expf(excess - shift);
            compared += weight;
            ordered += excess < 0 ? weight : 0;
        } else if (pairs_are_compared(loss, other, pair)) {
            with_lower += weight * expf(-excess - shift);
        }
    }
    terms[pair].with_higher = with_higher;
    terms[pair].difference = with_higher - with_lower;
    terms[pair].compared = compared;
    terms[pair].ordered = ordered;
}

typedef struct PairTotals {
    float weight, loss, correct;
    float partition; /* the argument of CoSENT's logarithm, shifted as PairTerms are */
} PairTotals;

ARITHMETIC PairTotals pairs_total(const PairLoss *loss, const PairTerms *terms)
{
    float shift = pairs_shift(loss, terms), squares = 0, compared = 0, ordered = 0;
    PairTotals totals = {0, 0, 0, expf(-shift)};
    for (size_t pair = 0; pair < loss->pairs; pair++) {
        float error = terms[pair].similarity - loss->scores[pair];
        totals.weight += loss->weights[pair];
        totals.partition += terms[pair].with_higher;
        squares += loss->weights[pair] * error * error;
        compared += terms[pair].compared;
        ordered += terms[pair].ordered;
    }
    totals.loss = loss->is_cosent ? totals.weight * (shift + logf(totals.partition)) : squares;
    totals.correct = totals.weight * (compared > 0 ? ordered / compared : 1);
    return totals;
}

/* The gradient of each of a pair's rows is the other row times this. */
ARITHMETIC float pair_slope(const PairLoss *loss, const PairTerms *terms, PairTotals totals,
                            size_t pair)
{
    float factor = loss->scale * (loss->step ? loss->step->weight_factor : 1) *
                   (loss->loss_scale ? loss->loss_scale->scale : 1);
    if (loss->is_cosent)
        return factor * totals.weight * terms[pair].difference / totals.partition;
    return factor * 2 * loss->weights[pair] * (terms[pair].similarity - loss->scores[pair]);
}

ARITHMETIC void pairs_accumulate(PairTotals totals, MetricAccumulator *accumulator)
{
    accumulator->weight += totals.weight;
    accumulator->loss += totals.loss;
    accumulator->correct += totals.correct;
}
