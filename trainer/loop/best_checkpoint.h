/* Which weights a text job hands over as its model: the best on dev, or the mean of its last epochs
 * if that is no worse. It also decides when the job has stopped improving. */
#pragma once

#include "pipeline/base/json.h"
#include "trainer/checkpoint/output_dir.h"

typedef struct Selection {
    Keeping keeping; /* the best step, or 0 before any evaluation; and the last epochs' ends */
    double merit;
    uint64_t stale;       /* evaluations since the best */
    uint64_t evaluated;   /* the step of the last */
    bool owes_evaluation; /* one is due at this step, and may have been interrupted */
    json_t *last;         /* and what the last found, if it was in this run */
} Selection;

typedef struct Job Job;

json_t *selection_save(const Selection *selection);
void selection_restore(Selection *selection, const json_t *saved);

void selection_end_epoch(Job *job);

/* Evaluates dev. A new best is saved at once. */
bool selection_evaluate(Job *job, Error *error);
bool selection_is_impatient(const Job *job);

/* Once the last checkpoint is written: settles model/, and gives the job's model its weights. It
 * sets dev in `results`, if it knows how the model does there. */
bool selection_conclude(Job *job, json_t *results, Error *error);
