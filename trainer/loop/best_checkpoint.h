/* The one rule for the best checkpoint and for train.patience. The best step has the highest value
 * of the task's metric on dev. Among equals it has the lowest loss on dev, and then it is the
 * first. A job runs out of patience after so many evaluations in a row that do not raise the
 * metric. */
#pragma once

#include "pipeline/base/json.h"
#include "trainer/checkpoint/output_dir.h"

typedef struct DevScore {
    double value; /* as best_metric_merit gives it */
    double loss;
} DevScore;

/* A loss of NaN, which is one that is not known, loses a tie. */
bool dev_score_beats(DevScore score, DevScore other);

/* Start from a zeroed one. */
typedef struct BestCheckpoint {
    Retention retention;  /* the best step, or 0 before any evaluation; and the last epochs' ends */
    DevScore score;       /* at the best step */
    uint64_t stale;       /* evaluations since the metric last rose */
    uint64_t evaluated;   /* the step of the last evaluation */
    bool owes_evaluation; /* one is due at this step, and may have been interrupted */
    uint64_t metric;      /* the best_metric_hash of the score */
    uint64_t damaged;     /* a step whose checkpoint is damaged, and whose weights are in model/ */
} BestCheckpoint;

json_t *best_checkpoint_save(const BestCheckpoint *best);

/* The loss is NaN if the checkpoint is from a release that did not save it. */
void best_checkpoint_restore(BestCheckpoint *best, const json_t *saved);

/* Takes in an evaluation of dev. Returns whether this step is the new best. */
bool best_checkpoint_record(BestCheckpoint *best, uint64_t step, const char *metric,
                            DevScore score);

/* `patience` is 0 for no limit. */
bool best_checkpoint_is_out_of_patience(const BestCheckpoint *best, uint64_t patience);

/* Retains this step as the end of an epoch, among the last `epochs` such steps. Returns whether it
 * was not retained before, and so needs a checkpoint. */
bool best_checkpoint_retain_epoch(BestCheckpoint *best, uint64_t step, size_t epochs);
