/* Recent statistics of each feature of a click job, for /metrics and report.html. They count a
 * sample of this trainer's batches, and decay so as to cover the last few tens of thousands of
 * rows of the current epoch. */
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
    uint64_t epoch, steps; /* the steps are those of that epoch */
    uint64_t uncounted;    /* batches since the last one that was counted */

    /* Scratch. */
    size_t *next_row; /* for each feature, one more than the last row that had it */
    uint8_t *flags;
    size_t flag_capacity;
} FeatureStats;

/* Call after each step, with the epoch of the step before it. */
void feature_stats_count(FeatureStats *stats, const Pass *pass, uint64_t epoch);
void feature_stats_free(FeatureStats *stats);
