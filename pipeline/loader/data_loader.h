/* The data loader: it takes the names of inputs, and returns batches.
 *
 *   source threads -> chunks -> workers decode -> input scheduler -> batcher
 *                  -> ring (workers prepare) -> caller
 *
 * One thread makes all calls but loader_commit. An error on another thread is returned by
 * loader_next, after the batches that precede it. */
#pragma once

#include "pipeline/loader/batcher.h"

typedef struct LoaderOptions {
    ScheduleOptions schedule;
    Decoding decoding;
    DecoderOpen *open_decoder;
    FeatureOptions features; /* with a store, `decoding` has the input schema of its plan */
    TakeWatcher watcher;
    Preparer preparer;
    OrderedStage stage;
    Viewer viewer;
    size_t batch_size, batch_tokens;
    Split split;
    bool feeds_gpu;   /* the cores are not needed for arithmetic */
    bool eager;       /* a client waits for each example, so none is held back to fill a batch */
    double negatives; /* as in Batching */

    /* Both come from loader_save, or are NULL. `pending` is read only during loader_open. */
    const json_t *saved;
    const Bytes *pending;
    bool has_other_fields; /* than the job that saved them */
} LoaderOptions;

typedef struct DataLoader DataLoader;

/* Everything that `options` points to must outlive the data loader. */
DataLoader *loader_open(const LoaderOptions *options, Error *error);
void loader_close(DataLoader *loader);

/* Waits at most until the deadline, in clock_seconds. A batch stays valid until the second batch
 * after it is requested, so that a device may still be copying it during the next step. */
Next loader_next(DataLoader *loader, double deadline, Batch **batch, Error *error);

/* As ring_peek. */
Next loader_peek(DataLoader *loader, double deadline, const Batch **batch);

/* Whether the viewer has yet to see the first examples. */
bool loader_is_previewing(const DataLoader *loader);

/* As ring_allow. */
size_t loader_allow(DataLoader *loader, uint32_t batches);

/* Moves the saved position past a batch that has been trained. */
void loader_advance(DataLoader *loader, const Batch *batch);
/* Returns the position, and appends the join's waiting records, if any, to `pending`. */
json_t *loader_save(DataLoader *loader, Bytes *pending);

/* For a guard that has taken back the state of [features]. After `freeze` no record enters that
 * state, and within `delay` examples the batches have their features from it. After `thaw`, records
 * enter it again from a batch that the batcher cannot have reached yet, so which batch that is does
 * not depend on timing. FeatureStore.is_frozen is cleared when the trainer gets there. */
void loader_freeze_features(DataLoader *loader);
uint64_t loader_feature_delay(const DataLoader *loader);
void loader_thaw_features(DataLoader *loader);

/* The join's counts for this run, up to the trained position. NULL without a join. */
const uint64_t *loader_join_counts(const DataLoader *loader);

/* Tells the sources that this saved position is durable. Any thread. */
void loader_commit(DataLoader *loader, const json_t *saved);

/* The time of the newest record that has been trained, or NO_TIME. */
int64_t loader_newest_time(const DataLoader *loader);
StreamHealth loader_health(DataLoader *loader);

Position *loader_position(DataLoader *loader);
const Inputs *loader_inputs(const DataLoader *loader);
double loader_fill(DataLoader *loader);

/* Those of the calls of loader_next so far. */
WaitTimes loader_wait_times(const DataLoader *loader);

/* Copies the layout of the first records read. Its format is empty if there have been none. */
void loader_layout(DataLoader *loader, InputLayout *layout);
