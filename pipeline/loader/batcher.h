/* Cuts the dealt examples into batches, on one thread and in one order. Whatever spans records is
 * a stage here: joining clicks, holding out dev, sampling negatives, counting bad records, and the
 * window in which they are shuffled, or arranged by a codec. Stages count records, never chunks or
 * bytes, so no result depends on how the input arrived. */
#pragma once

#include "pipeline/loader/input_scheduler.h"
#include "pipeline/loader/ring.h"

/* Which side of data.dev_share is wanted. */
typedef enum Split { SPLIT_ALL, SPLIT_TRAIN, SPLIT_DEV } Split;

typedef struct Batching {
    LoaderContext *shared;
    InputScheduler *scheduler;
    Ring *ring;
    size_t batch_size, batch_tokens; /* the second is 0 for no limit */
    size_t window_size;              /* 0 if records go straight into batches */
    bool shuffles;
    Split split;
    double negatives; /* the share of them that is kept, or 0 for all */
    Join *join;       /* or NULL */
    Window resumed;   /* the window that the job was in the middle of, if it has runs */
} Batching;

/* Fills the ring until the inputs end, fail, or it is told to stop. Then it finishes the ring. */
void batcher_run(const Batching *batching);
