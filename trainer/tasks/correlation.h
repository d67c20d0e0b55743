/* Pearson's and Spearman's correlation of predicted scores with actual ones. */
#pragma once

#include <stddef.h>

typedef struct ScorePair {
    float predicted, actual, weight;
} ScorePair;

/* Start from a zeroed one. It keeps every pair, since ranks need them all. */
typedef struct Correlation {
    ScorePair *pairs;
    size_t count, capacity;
} Correlation;

/* A pair with a whole weight counts as so many equal pairs. One without weight is left out. */
void correlation_add(Correlation *correlation, float predicted, float actual, float weight);
void correlation_free(Correlation *correlation);

/* From -1 to 1. NaN if either side is constant, or has a value that is not finite. For Spearman's,
 * equal values share the mean of their ranks. */
double correlation_pearson(const Correlation *correlation);
double correlation_spearman(const Correlation *correlation);
