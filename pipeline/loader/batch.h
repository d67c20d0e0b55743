/* What the trainer gets for one step. */
#pragma once

#include "pipeline/join/join.h"
#include "pipeline/loader/position.h"

typedef struct Batch {
    Examples examples; /* there may be none, if only the position moves */
    void *features;    /* the result of Preparer.prepare; its memory is reused with the slot */
    Advance advance;
    JoinMark joined; /* if there is a join */

    /* The records that were skipped: a line of JSON for each, and how many examples precede it. */
    Bytes rejects;
    uint32_t *gaps;
    size_t gap_count, gap_capacity;

    bool ends_epoch;
    bool is_unfinished; /* the position cannot be saved between this batch and the next */
    uint64_t epoch;
    double progress; /* from 0 to 1, or NaN */
} Batch;

/* The work on a batch that needs no weights, done before the trainer sees it. Any thread. */
typedef struct Preparer {
    void (*prepare)(const void *context, Batch *batch); /* may be NULL */
    void (*discard)(const void *context, void *features);
    const void *context;
} Preparer;
