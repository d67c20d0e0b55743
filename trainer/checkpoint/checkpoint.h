/* A checkpoint is the weights, the optimiser, the metrics and the position of the last trained
 * batch, all as of one step. It is written in the background, and does not change the training. */
#pragma once

#include "trainer/checkpoint/model_exporter.h"
#include "trainer/checkpoint/snapshot.h"
#include "trainer/model/io/model_dir.h"

#define GUARD_TENSOR "guard.detector"

typedef struct SavedChallenger {
    char name[LONGEST_CHALLENGER_NAME + 1];
    ModelDir dir;
} SavedChallenger;

/* What has become of the best checkpoint on dev, if it is older than the one that is resumed. */
typedef enum BestState { BEST_SOUND, BEST_ONLY_IN_MODEL, BEST_LOST } BestState;

typedef struct Checkpoint {
    Path folder;
    ModelDir dir;          /* without a state if there is no checkpoint */
    bool has_other_fields; /* than the job; checkpoint_restore finds that out */
    BestState best;        /* only the leader finds that out */

    SavedChallenger challengers[MOST_CHALLENGERS]; /* without those that had diverged */
    size_t challenger_count;
    const ModelDir *demoted; /* after checkpoint_promote: the files that `dir` had before */
} Checkpoint;

/* Opens and verifies Checkpoint.folder, with its challengers. `summed` is as for
 * model_dir_open_share. */
bool checkpoint_open(Checkpoint *found, Partition summed, Error *error);
void checkpoint_close(Checkpoint *found);

/* The name of the model that was the champion; and a challenger's files, or NULL. */
const char *checkpoint_champion(const Checkpoint *found);
const ModelDir *checkpoint_challenger(const Checkpoint *found, const char *name);

/* Exchanges the open files of the champion and of one of the challengers. */
void checkpoint_promote(Checkpoint *found, const char *name);

/* Adds the folder and a hint to the error for a checkpoint of a different job. Returns false. */
bool checkpoint_refuse(const Checkpoint *found, Error *error);

/* Restores everything but the position, which the data loader restores. The metrics and the join's
 * counts cover the whole job, so only the leader restores those. */
bool checkpoint_restore(Checkpoint *found, Learner *learner, TrainState *state, bool is_leader,
                        Error *error);

/* Reads the impressions and clicks that were waiting in the join, if there was one. */
bool checkpoint_read_pending(const Checkpoint *found, Bytes *pending, Error *error);

/* Logs where the job resumes, and which settings have changed. */
void checkpoint_announce(const Checkpoint *found, const Config *config);

/* Initialise it to zero, and set `snapshots`. */
typedef struct CheckpointWriter {
    Snapshots *snapshots;
    struct Saving *saving;  /* NULL unless a checkpoint is being written */
    double saved_at;        /* in clock_seconds */
    ModelExporter exporter; /* in a job of several processes */
} CheckpointWriter;

/* Makes the restored checkpoint the output folder's newest, and sets model/ to match. */
bool checkpoint_adopt(CheckpointWriter *writer, const Checkpoint *found, Error *error);

/* Requires that no other checkpoint is being written, that all trainers are paused, and that the
 * state's metrics are up to date. Takes ownership of `position`. `pending` is the join's, and
 * `guard` the guard's; both may be empty. */
bool checkpoint_begin(CheckpointWriter *writer, json_t *position, const Bytes *pending,
                      const Bytes *guard, Error *error);

/* `pump` writes a little more of the checkpoint that is being written, if there is one. `finish`
 * waits until that is complete. `flush` also waits until model/ is up to date. */
bool checkpoint_pump(CheckpointWriter *writer, Error *error);
bool checkpoint_finish(CheckpointWriter *writer, Error *error);
bool checkpoint_flush(CheckpointWriter *writer, Error *error);
