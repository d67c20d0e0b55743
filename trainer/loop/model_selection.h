/* Evaluates a job on its dev set, and decides from the results which weights become model/. */
#pragma once

#include "trainer/loop/job.h"
#include "trainer/loop/validation.h"

typedef struct ModelSelection {
    Job *job;
    Validation validation;
    json_t *last_dev; /* the results of the last evaluation of this run that could pick the best */
} ModelSelection;

void model_selection_open(ModelSelection *selection, Job *job, History *history);
void model_selection_close(ModelSelection *selection);

/* An evaluation that could pick the best stays pending until it is complete, so that a restart
 * repeats it. A new best asks for a checkpoint at once. */
bool model_selection_evaluate(ModelSelection *selection, Error *error);

/* Chooses model/ at the end of training, and adds its dev and test results to `results`. */
bool model_selection_finish(ModelSelection *selection, json_t *results, Error *error);
