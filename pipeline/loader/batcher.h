/* Cuts the scheduled examples into batches, on one thread and in one order. It also runs all that
 * spans records: the click join, the dev split and negative sampling (sampling.h), the features,
 * the count of bad records, and the shuffle window (shuffle_window.h). These count records, never
 * chunks or bytes, so no result depends on how the input arrived. */
#pragma once

#include "pipeline/loader/input_scheduler.h"
#include "pipeline/loader/ring.h"
#include "pipeline/loader/sampling.h"

/* Sees each take of examples with their places, on the batcher's thread. */
typedef struct TakeWatcher {
    void (*watch)(void *context, const Taken *taken); /* may be NULL */
    void *context;
} TakeWatcher;

typedef struct Batching {
    LoaderContext *context;
    InputScheduler *scheduler;
    Ring *ring;
    size_t batch_size, batch_tokens; /* the second is 0 for no limit */
    size_t window_size;              /* 0 if records go straight into batches */
    bool shuffles;
    Split split;
    double evict_after;     /* table.evict_after in seconds, or 0 if no times are needed for it */
    double negatives;       /* the share of negatives that is kept, or 0 for all */
    Join *join;             /* or NULL */
    FeatureStage *features; /* or NULL */
    TakeWatcher watcher;
    Window resumed; /* the window that the job was in the middle of, if it has runs */
} Batching;

/* Fills the ring until the inputs end or fail, or the ring is closed. Then calls ring_finish. */
void batcher_run(const Batching *batching);
