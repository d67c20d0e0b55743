/* The whole data path, as its user sees it: names of inputs in, batches out.
 *
 *   source threads -> chunks -> crew decodes -> dealer -> batcher -> ring (crew prepares) -> user
 *
 * All calls are for one thread. Errors on the others come out of loader_next, in their turn. */
#pragma once

#include "pipeline/loader/batcher.h"

typedef struct LoaderOptions {
    ScheduleOptions schedule;
    Decoding decoding;
    DecoderOpen *open_decoder;
    Preparer preparer;
    size_t batch_size, batch_tokens;
    Split split;
    bool eager;          /* someone awaits each example, so none is held back to fill a batch */
    double negatives;    /* as in Batching */
    const json_t *saved; /* from loader_save, or NULL; likewise the next, which need not outlive the
                            opening */
    const Bytes *pending;
} LoaderOptions;

typedef struct DataLoader DataLoader;

/* What `reading` points to outlives the reader. */
DataLoader *loader_open(const LoaderOptions *loading, Error *error);
void loader_close(DataLoader *loader);

/* Waits until the deadline, in clock_seconds, at most. A batch lasts until the second batch after
 * it is asked for, so that a device may still be copying it during the next step. */
Next loader_next(DataLoader *loader, double deadline, Batch **batch, Error *error);

/* The batch has been learned: the saved position moves past it. */
void loader_advance(DataLoader *loader, const Batch *batch);
/* Appends what the join holds, if there is one, to `pending`. */
json_t *loader_save(DataLoader *loader, Bytes *pending);

/* Of this run, up to the trained position; or NULL without a join. */
const uint64_t *loader_join_counts(const DataLoader *loader);

/* Tells the sources that this saved position is durable. Any thread. */
void loader_commit(DataLoader *loader, const json_t *saved);

Position *loader_position(DataLoader *loader);
const Inputs *loader_inputs(const DataLoader *loader);
double loader_fill(DataLoader *loader);

/* The seconds that loader_next has spent asleep, and not lending a hand. */
double loader_slept(const DataLoader *loader);

/* The format of the first records that were read, or NULL. Its header's names are added. */
const char *loader_layout(DataLoader *loader, Strings *columns);
