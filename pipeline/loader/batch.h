/* What the trainer gets for one step. */
#pragma once

#include "pipeline/join/join.h"
#include "pipeline/loader/position.h"

/* What the data's clock allows eviction to take as a batch's time. */
typedef struct BatchTime {
    int64_t earliest, now, latest; /* a time before `earliest` is replaced by `now` */
    int64_t shift; /* is added, since the table's clock cannot go back after a false start */
} BatchTime;

typedef struct Batch {
    Examples examples; /* there may be none, if only the position moves */
    void *features;    /* the result of Preparer.prepare; its memory is reused with the slot */
    Advance advance;
    JoinMark joined; /* if there is a join */

    /* The records that were skipped: a line of JSON for each, and how many examples precede it. */
    Bytes rejects;
    uint32_t *gaps;
    size_t gap_count, gap_capacity;

    BatchTime time;
    bool ends_epoch;
    bool is_unfinished; /* the position cannot be saved between this batch and the next */
    uint64_t epoch;
    double progress; /* from 0 to 1, or NaN */
} Batch;

/* Frees all but its features. */
void batch_free(Batch *batch);

/* The work on a batch that needs no weights, done before the trainer sees it. Any thread. */
typedef struct Preparer {
    void (*prepare)(const void *context, Batch *batch); /* may be NULL */
    void (*discard)(const void *context, void *features);
    const void *context;
} Preparer;

/* Work on prepared batches that has to be done in their order, such as finding their embedding
 * rows. It is divided into lanes. Each lane takes the batches in order, on any thread,
 * independently of the others. Only batches that have examples go through it. */
typedef struct OrderedStage {
    size_t lanes; /* up to MOST_STAGE_LANES; 0 if there is no such stage */

    /* Comes before the lanes, in order of batch. It holds the loader's lock, so it must be quick.
     */
    void (*begin)(void *context, Batch *batch);
    void (*run)(void *context, Batch *batch, size_t lane);

    /* If true, the stage goes no further until the trainer has taken this batch and then allowed
     * more. It is asked of empty batches too, with the loader's lock held. */
    bool (*waits_after)(const void *context, const Batch *batch);
    void *context;
} OrderedStage;

enum { MOST_STAGE_LANES = 16 };
