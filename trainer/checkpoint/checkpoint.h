/* A checkpoint is the weights, the optimiser, the metrics and the position of the last trained
 * batch, all as of one step. It is written beside training, and has no effect on it. */
#pragma once

#include "trainer/loop/job.h"
#include "trainer/model/io/model_dir.h"

typedef struct Found {
    Path folder;
    ModelDir dir; /* without a state if there is no checkpoint */
} Found;

/* Opens the one that `from` names, or else the newest that is not damaged. */
bool checkpoint_find(const Output *output, const char *from, Found *found, Error *error);

/* Completes the error of a checkpoint that is another job's. Returns false. */
bool checkpoint_refuse(const Found *found, Error *error);

/* All but the position, which is the reader's. */
bool checkpoint_restore(Job *job, const Found *found, Error *error);

/* What the join held, if there was one. */
bool checkpoint_read_pending(const Found *found, Bytes *pending, Error *error);

/* Says where the job resumes, and which settings have changed. */
void checkpoint_announce(const Job *job, const Found *found);

/* Waits for the one before. */
bool checkpoint_begin(Job *job, Error *error);

/* Both do nothing unless one is being written. `pump` does a little, and `finish` waits for all. */
bool checkpoint_pump(Job *job, Error *error);
bool checkpoint_finish(Job *job, Error *error);
