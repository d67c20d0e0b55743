/* One open input. Its source runs ahead on a thread of its own, the crew decodes the chunks in any
 * order, and the batcher takes the examples out in the input's order, moving its cursors. */
#pragma once

#include "pipeline/loader/position.h"
#include "pipeline/loader/workers.h"

/* What the feeds of one reader share. */
typedef struct LoaderContext {
    Workers *workers;
    Position *position;
    const Decoding *decoding;
    const Decoding *sides; /* in its place for a join: of impressions, and of clicks */
    DecoderOpen *open_decoder;
    bool eager;
    Partition share; /* of an endless input's parts */

    /* Under the crew's lock. */
    Waiter batcher; /* where it waits for a chunk */
    bool stopping;
    const char *format; /* of the first records that were taken, and its header's names */
    Strings columns;
} LoaderContext;

typedef enum Take {
    TAKE_EXAMPLES,
    TAKE_BAD,
    TAKE_END,
    TAKE_IDLE, /* the deadline passed */
    TAKE_FAILED,
    TAKE_STOPPED,
} Take;

/* It lasts until the next take. */
typedef struct Taken {
    const Examples *examples;
    size_t first, count;
    const PartitionState *mark; /* of their part */
    bool is_click;

    Bytes place; /* of a bad record: day_3.gz:18211 */
    const char *reason, *text;
    size_t size;
} Taken;

typedef struct InputStream InputStream;

/* All of these are for the batcher's thread. The input outlives its feed. */
InputStream *input_stream_open(LoaderContext *shared, const Input *input, InputState *track,
                               bool from_start, Error *error);
void input_stream_close(InputStream *stream);

/* Takes up to `most` examples, which may be 0, or else whatever comes before the next one. */
Take input_stream_take(InputStream *stream, size_t most, double deadline, Taken *taken,
                       Error *error);

/* How much of Input.size has been taken. */
uint64_t input_stream_progress(const InputStream *stream);
