/* The guard keeps faulty data out of the model. It runs on the leader, between steps.
 *
 * - Watching: the job trains, and the detector (guard/detector.h) sees each batch and the loss.
 *   Every so often a snapshot is taken. The older of the two is given up only once the detector
 *   vouches for the records before the newer, so one snapshot always precedes a fault.
 * - Draining: the detector has tripped. Batches that the resolve stage has begun are passed over.
 * - Tripped: everything is back at the last good snapshot, which is saved and published. Batches
 *   are passed over: they move the position, and the detector sees them.
 * - Thawing: the data is normal again, and the job waits for the batcher, which works ahead, to let
 *   records into the state of [features]. Jobs without such state go straight on.
 *
 * How many batches are drained depends on timing. But they are passed over just as later ones are,
 * and the rollback undoes what the resolve stage did for them, so no result does. Nothing is saved,
 * published or evaluated while draining. Every function but guard_open accepts a NULL guard. */
#pragma once

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/publisher.h"
#include "trainer/distributed/coordinator.h"
#include "trainer/loop/rollback.h"

typedef struct Guard Guard;

/* All outlive the guard. `processes`, `coordinator` and `publisher` may be NULL. */
typedef struct GuardServices {
    Learner *learner;
    TrainState *state;
    DataLoader *loader;
    Stepper *stepper;
    Rollback *rollback;
    ProcessGroup *processes;
    Coordinator *coordinator;
    CheckpointWriter *checkpoints;
    Publisher *publisher;
    JsonlLog *metrics;
} GuardServices;

/* Refuses a job that the guard cannot take back. */
bool guard_check_settings(const JobSettings *settings, Error *error);

/* `saved` is the optimiser's file of the checkpoint, or NULL. `has_snapshots` says that the
 * rollback has taken its snapshots from that file. The state's metrics are up to date.
 */
Guard *guard_open(const GuardServices *services, const TensorFile *saved, bool has_snapshots);
void guard_close(Guard *guard);

/* Call after each step, and when no batch has come. Sets `is_due` if guard_act has work to do. */
bool guard_review(Guard *guard, bool *is_due, Error *error);

/* Takes a snapshot, rolls back, or goes on training. The resolve stage must have been caught up. */
bool guard_act(Guard *guard, Error *error);

/* The most batches that the resolve stage may now be ahead by. */
uint64_t guard_batches_allowed(const Guard *guard);

/* Fills `words` with what a checkpoint keeps as GUARD_TENSOR. Without a guard it stays empty. */
void guard_save(const Guard *guard, Bytes *words);
