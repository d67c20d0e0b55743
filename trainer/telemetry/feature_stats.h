/* What a click job has lately seen of each feature, for its monitor and its report. It counts a
 * sample of this trainer's batches, and forgets all but the last few tens of thousands of rows. */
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
    uint8_t *flags;
    size_t flag_capacity;
} FeatureStats;

/* After each step. */
void feature_stats_count(FeatureStats *stats, const Pass *pass);
void feature_stats_free(FeatureStats *stats);
