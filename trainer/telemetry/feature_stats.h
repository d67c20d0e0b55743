/* Recent statistics of each feature of a click job, for /metrics and report.html. They count a
 * sample of this trainer's batches, and decay so as to cover the last few tens of thousands of
 * rows. */
#pragma once

#include "trainer/model/pass.h"

typedef struct FeatureCounts {
    double rows; /* that had a value */
    double values;
    double distinct; /* within their batches */
    double unseen;   /* values without a row; not known where other processes hold the rows */
} FeatureCounts;

/* Start from a zeroed one. */
typedef struct FeatureStats {
    FeatureCounts *features; /* NULL until a batch is counted */
    double rows, batches;
    uint64_t steps;

    /* Scratch. */
    size_t *next_row; /* for each feature, one more than the last row that had it */
    uint8_t *flags;
    size_t flag_capacity;
} FeatureStats;

/* Call after each step. */
void feature_stats_count(FeatureStats *stats, const Pass *pass);
void feature_stats_free(FeatureStats *stats);
