/* One process's part of the guard: the snapshots of its models and of the state of [features], and
 * whether it trains its batches or passes over them. The leader's guard (guard.h) decides, and
 * every process then carries out the same command, with all updates applied and the resolve stage
 * at rest.
 */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/resolve_stage.h"
#include "trainer/model/io/safetensors.h"

typedef enum GuardCommand {
    GUARD_SNAPSHOT,      /* the newer snapshot becomes the older, and the present the newer */
    GUARD_RESTORE_OLDER, /* these two also begin to pass over batches */
    GUARD_RESTORE_NEWER,
    GUARD_THAW_FEATURES, /* loader_thaw_features */
    GUARD_TRAIN,         /* stop passing over batches */
    GUARD_COMMANDS
} GuardCommand;

typedef struct Rollback Rollback;

/* For a champion and its challengers that have their weights, and before the data loader opens.
 * `saved` is the optimiser's file of the checkpoint, or NULL, and `saved_name` is the name of the
 * model there that the champion goes on from. Without `has_snapshots`, the snapshots there are not
 * used. `processes` is NULL in a job of one process. Sets `rollback` even if it fails. */
bool rollback_open(Rollback **rollback, Learner *learner, TrainState *state,
                   const ProcessGroup *processes, const TensorFile *saved, bool has_snapshots,
                   const char *saved_name, Error *error);
void rollback_close(Rollback *rollback); /* which may be NULL */

/* Call once the data loader is open, unless this is a parameter server. `stage` may be NULL. */
void rollback_start(Rollback *rollback, DataLoader *loader, ResolveStage *stage);

bool rollback_run(Rollback *rollback, GuardCommand command, Error *error);

/* Whether [features] have state; and whether records do not enter it yet. */
bool rollback_has_features(const Rollback *rollback);
bool rollback_has_frozen_features(const Rollback *rollback);

/* Appends a ManifestEntry for each tensor that this process adds to a checkpoint. They may point
 * into `words`. */
void rollback_list(const Rollback *rollback, Bytes *words, Bytes *entries);
