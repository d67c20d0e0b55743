/* The whole data path, as its user sees it: names of inputs in, batches out.
 *
 *   source threads -> chunks -> crew decodes -> dealer -> batcher -> ring (crew prepares) -> user
 *
 * All calls are for one thread. Errors on the others come out of reader_next, in their turn. */
#pragma once

#include "pipeline/loader/batcher.h"

typedef struct Reading {
    Dealing dealing;
    Decoding decoding;
    DecoderOpen *open_decoder;
    Preparer preparer;
    size_t batch_size, batch_tokens;
    Split split;
    bool eager;          /* someone awaits each example, so none is held back to fill a batch */
    double negatives;    /* as in Batching */
    const json_t *saved; /* from reader_save, or NULL; likewise the next, which need not outlive the
                            opening */
    const Bytes *pending;
} Reading;

typedef struct Reader Reader;

/* What `reading` points to outlives the reader. */
Reader *reader_open(const Reading *reading, Error *error);
void reader_close(Reader *reader);

/* Waits until the deadline, in clock_seconds, at most. A batch lasts until the second batch after
 * it is asked for, so that a device may still be copying it during the next step. */
Next reader_next(Reader *reader, double deadline, Batch **batch, Error *error);

/* The batch has been learned: the saved position moves past it. */
void reader_advance(Reader *reader, const Batch *batch);
/* Appends what the join holds, if there is one, to `pending`. */
json_t *reader_save(Reader *reader, Bytes *pending);

/* Of this run, up to the trained position; or NULL without a join. */
const uint64_t *reader_join_counts(const Reader *reader);

/* Tells the sources that this saved position is durable. Any thread. */
void reader_commit(Reader *reader, const json_t *saved);

Position *reader_position(Reader *reader);
const Inputs *reader_inputs(const Reader *reader);
double reader_fill(Reader *reader);

/* The seconds that reader_next has spent asleep, and not lending a hand. */
double reader_slept(const Reader *reader);

/* The format of the first records that were read, or NULL. Its header's names are added. */
const char *reader_layout(Reader *reader, Strings *columns);
