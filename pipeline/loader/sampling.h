/* Chooses the examples that a loader keeps: one side of the dev split, and a share of the
 * negatives. Each choice is a function of the example and its position, so a resumed job repeats
 * it. */
#pragma once

#include "pipeline/features/stage.h"
#include "pipeline/loader/input_scheduler.h"

/* Which side of data.dev_share is wanted. */
typedef enum Split { SPLIT_ALL, SPLIT_TRAIN, SPLIT_DEV } Split;

typedef struct Sampling {
    Split split;
    double dev_share;
    double negatives;       /* the share of negatives that is kept, or 0 for all */
    uint64_t seed;          /* job.seed */
    FeatureStage *features; /* completes the examples between the two choices; or NULL */
} Sampling;

/* Appends those of the scheduled examples that are kept. */
void sampling_append(const Sampling *sampling, const Scheduled *scheduled, Examples *to);

/* Negative sampling for the last example, with `draw` as its random bits. A negative is either
 * removed, or weighted up to stand for the removed ones. */
void sampling_apply_to_last(const Sampling *sampling, Examples *examples, uint64_t draw);
