/* Evaluates a job's model on dev or test, and reports the result in the log, in metrics.jsonl and
 * in the report's curves. */
#pragma once

#include "trainer/checkpoint/snapshot.h"
#include "trainer/distributed/coordinator.h"
#include "trainer/telemetry/history.h"

typedef enum HeldOut { HELD_OUT_DEV, HELD_OUT_TEST } HeldOut;

/* Start from a zeroed one with the first four members set. */
typedef struct Validation {
    Learner *learner;
    const Snapshots *snapshots;
    JsonlLog *log;
    History *history;

    /* NULL in a job of one process, and once the model no longer depends on other processes. */
    Coordinator *coordinator;

    Model *saved_model;  /* if set, it is evaluated in place of the learner's */
    uint64_t saved_step; /* of the weights that are evaluated, once they come from a folder */
} Validation;

void validation_close(Validation *validation);

/* Sets "dev" or "test" in `results`, which may be NULL. Does nothing if the job has no such data.
 */
bool validation_run(Validation *validation, HeldOut data, json_t *results, Error *error);

/* For a job that has finished and is saved: sets each challenger's results on dev and test. One
 * that cannot be evaluated gets a warning. */
void validation_run_challengers(const Validation *of_champion);

/* From now on it evaluates the job's model/, whose step it sets. Training has ended, and is saved.
 */
bool validation_use_final(Validation *validation, uint64_t *step, Error *error);
