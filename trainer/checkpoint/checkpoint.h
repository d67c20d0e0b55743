/* A checkpoint is the weights, the optimiser, the metrics and the position of the last trained
 * batch, all as of one step. It is written beside training, and has no effect on it. */
#pragma once

#include "trainer/checkpoint/snapshot.h"
#include "trainer/model/io/model_dir.h"

typedef struct Checkpoint {
    Path folder;
    ModelDir dir; /* without a state if there is no checkpoint */
} Checkpoint;

/* Opens the one that `from` names, or else the newest that is not damaged. */
bool checkpoint_find(const Output *output, const char *from, Checkpoint *found, Error *error);

/* Completes the error of a checkpoint that is another job's. Returns false. */
bool checkpoint_refuse(const Checkpoint *found, Error *error);

/* Restores all but the position, which the loader takes. The metrics and the join's counts are the
 * whole job's, so only the leader takes those. */
bool checkpoint_restore(const Checkpoint *found, Learner *learner, TrainState *state,
                        bool is_leader, Error *error);

/* What the join held, if there was one. */
bool checkpoint_read_pending(const Checkpoint *found, Bytes *pending, Error *error);

/* Logs where the job resumes, and which settings have changed. */
void checkpoint_announce(const Checkpoint *found, const Config *config);

/* Start from a zeroed one with the first member set. */
typedef struct CheckpointWriter {
    Snapshots *snapshots;
    struct Saving *saving; /* NULL unless a checkpoint is being written */
    double saved_at;       /* in clock_seconds */
} CheckpointWriter;

/* No other is being written, all trainers are paused, and the state's metrics are fresh. It takes
 * over the position. */
bool checkpoint_begin(CheckpointWriter *writer, json_t *position, const Bytes *pending,
                      Error *error);

/* Both do nothing unless one is being written. `pump` does a little, and `finish` waits for all. */
bool checkpoint_pump(CheckpointWriter *writer, Error *error);
bool checkpoint_finish(CheckpointWriter *writer, Error *error);
