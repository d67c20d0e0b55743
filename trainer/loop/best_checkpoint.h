/* Which weights a text job hands over as its model: the best on dev, or the mean of its last epochs
 * if that is no worse. It also decides when the job has stopped improving. */
#pragma once

#include "pipeline/base/json.h"
#include "trainer/checkpoint/output_dir.h"

typedef struct BestCheckpoint {
    Retention retention; /* the best step, or 0 before any evaluation; and the last epochs' ends */
    double merit;
    uint64_t stale;       /* evaluations since the best */
    uint64_t evaluated;   /* the step of the last */
    bool owes_evaluation; /* one is due at this step, and may have been interrupted */
    json_t *last;         /* and what the last found, if it was in this run */
} BestCheckpoint;

typedef struct Job Job;

json_t *best_checkpoint_save(const BestCheckpoint *best);
void best_checkpoint_restore(BestCheckpoint *best, const json_t *saved);

void best_checkpoint_end_epoch(Job *job);

/* Evaluates dev. A new best is saved at once. */
bool best_checkpoint_evaluate(Job *job, Error *error);
bool best_checkpoint_is_impatient(const Job *job);

/* Once the last checkpoint is written: settles model/, and gives the job's model its weights. It
 * sets dev in `results`, if it knows how the model does there. */
bool best_checkpoint_conclude(Job *job, json_t *results, Error *error);
