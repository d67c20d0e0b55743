/* What model.quantiles learns of one number from a sample of its values. */
#pragma once

#include "pipeline/base/json.h"

/* Distinct values, in rising order. */
typedef struct SortedValues {
    float *values;
    size_t count;
} SortedValues;

/* Start from a zeroed one. */
typedef struct Quantiles {
    SortedValues knots;    /* from the sample's least value to its greatest */
    SortedValues frequent; /* the values that are categories too */
    bool is_learned;
} Quantiles;

/* Learns up to `most` knots. It sorts the sample, which has no NaN. */
void quantiles_learn(Quantiles *quantiles, float *sample, size_t count, size_t most);
void quantiles_free(Quantiles *quantiles);

/* A value lies `fraction` of the way from this knot to the next. A value beyond the knots lies at
 * the nearest. */
typedef struct KnotPlace {
    size_t knot;
    float fraction;
} KnotPlace;

/* There must be a knot. */
KnotPlace quantiles_place(const Quantiles *quantiles, float value);

/* The value's index among the frequent ones, or SIZE_MAX. */
size_t quantiles_find_frequent(const Quantiles *quantiles, float value);

json_t *quantiles_save(const Quantiles *quantiles);

/* False if it is damaged. */
bool quantiles_load(Quantiles *quantiles, const json_t *saved);
