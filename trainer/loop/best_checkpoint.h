/* The one rule for the best checkpoint and for train.patience. The best is the first step with the
 * highest value of the task's metric on dev. A job runs out of patience after so many evaluations
 * in a row that bring no new best. */
#pragma once

#include "pipeline/base/json.h"
#include "trainer/checkpoint/output_dir.h"

/* Start from a zeroed one. */
typedef struct BestCheckpoint {
    Retention retention;  /* the best step, or 0 before any evaluation; and the last epochs' ends */
    double value;         /* of the metric, at the best step */
    uint64_t stale;       /* evaluations since the best */
    uint64_t evaluated;   /* the step of the last evaluation */
    bool owes_evaluation; /* one is due at this step, and may have been interrupted */
} BestCheckpoint;

json_t *best_checkpoint_save(const BestCheckpoint *best);
void best_checkpoint_restore(BestCheckpoint *best, const json_t *saved);

/* Takes in an evaluation of dev. Returns whether this step is the new best. */
bool best_checkpoint_record(BestCheckpoint *best, uint64_t step, const char *metric, double value);

/* `patience` is 0 for no limit. */
bool best_checkpoint_is_out_of_patience(const BestCheckpoint *best, uint64_t patience);

/* Retains this step as the end of an epoch, among the last `epochs` such steps. Returns whether it
 * was not retained before, and so needs a checkpoint. */
bool best_checkpoint_retain_epoch(BestCheckpoint *best, uint64_t step, size_t epochs);
