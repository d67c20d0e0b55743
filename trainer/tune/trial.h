/* One model that is trained on the cache, with a job's own learner and step. It runs on the calling
 * thread alone, on the CPU, and writes no file. */
#pragma once

#include "trainer/tune/data_cache.h"

typedef struct Trial Trial;

/* The config outlives the trial. Its tables take at most `table_bytes`, or what the config allows.
 */
Trial *trial_open(const Config *config, uint64_t table_bytes, Error *error);
void trial_close(Trial *trial); /* which may be NULL */

Model *trial_model(Trial *trial);

/* Sets the first weights. The cache outlives the trial. */
bool trial_start(Trial *trial, const DataCache *cache, Error *error);

typedef enum TrialStop {
    TRIAL_REACHED,
    TRIAL_AT_LAST_STEP, /* of train.max_steps */
    TRIAL_INTERRUPTED,  /* by the deadline, or a signal */
    TRIAL_FAILED
} TrialStop;

/* Trains until so many epochs are done in all, which may be a fraction. */
TrialStop trial_train(Trial *trial, double epochs, double deadline, Error *error);

/* The task's metrics on the cache's dev, or NULL. */
json_t *trial_evaluate(Trial *trial, Error *error);
