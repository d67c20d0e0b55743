#include "trainer/tasks/correlation.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

void correlation_add(Correlation *correlation, float predicted, float actual, float weight)
{
    if (!(weight > 0))
        return;
    ARRAY_RESERVE(correlation->pairs, correlation->capacity, correlation->count + 1);
    correlation->pairs[correlation->count++] = (ScorePair){predicted, actual, weight};
}

void correlation_free(Correlation *correlation)
{
    free(correlation->pairs);
    *correlation = (Correlation){0};
}

static int compare_values(const void *one, const void *other, void *values)
{
    size_t a = *(const size_t *)one, b = *(const size_t *)other;
    double x = ((const double *)values)[a], y = ((const double *)values)[b];
    return x != y ? (x > y) - (x < y) : (a > b) - (a < b);
}

/* A value's rank is the weight of the smaller values, and half that of the equal ones. */
static void replace_by_ranks(const Correlation *correlation, double *values)
{
    size_t count = correlation->count, *order = memory_allocate(count, sizeof *order);
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, compare_values, values);
    double below = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        double equal = 0;
        for (; end < count && values[order[end]] == values[order[first]]; end++)
            equal += correlation->pairs[order[end]].weight;
        for (size_t i = first; i < end; i++)
            values[order[i]] = below + equal / 2;
        below += equal;
    }
    free(order);
}

/* The first value is subtracted before the mean, so that a constant side becomes exact zeros. */
static void center(const Correlation *correlation, double *values)
{
    double first = values[0], sum = 0, weight = 0;
    for (size_t i = 0; i < correlation->count; i++) {
        values[i] -= first;
        sum += correlation->pairs[i].weight * values[i];
        weight += correlation->pairs[i].weight;
    }
    for (size_t i = 0; i < correlation->count; i++)
        values[i] -= sum / weight;
}

static double correlate(const Correlation *correlation, bool by_rank)
{
    size_t count = correlation->count;
    const ScorePair *pairs = correlation->pairs;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(pairs[i].predicted) || !isfinite(pairs[i].actual))
            return NAN;
    if (count < 2)
        return NAN;
    double *x = memory_allocate(2 * count, sizeof *x), *y = x + count;
    for (size_t i = 0; i < count; i++) {
        x[i] = pairs[i].predicted;
        y[i] = pairs[i].actual;
    }
    if (by_rank) {
        replace_by_ranks(correlation, x);
        replace_by_ranks(correlation, y);
    }
    center(correlation, x);
    center(correlation, y);
    double xy = 0, xx = 0, yy = 0;
    for (size_t i = 0; i < count; i++) {
        xy += pairs[i].weight * x[i] * y[i];
        xx += pairs[i].weight * x[i] * x[i];
        yy += pairs[i].weight * y[i] * y[i];
    }
    free(x);
    if (xx == 0 || yy == 0)
        return NAN;
    return fmax(fmin(xy / (sqrt(xx) * sqrt(yy)), 1), -1);
}

double correlation_pearson(const Correlation *correlation)
{
    return correlate(correlation, false);
}

double correlation_spearman(const Correlation *correlation)
{
    return correlate(correlation, true);
}
