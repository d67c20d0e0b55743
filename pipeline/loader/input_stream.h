/* One open input. Its source runs ahead on a thread of its own, the workers decode the chunks in
 * any order, and the batcher takes the examples out in the input's order, moving its cursors. */
#pragma once

#include "pipeline/loader/position.h"
#include "pipeline/loader/workers.h"

/* What the input streams of one data loader share. */
typedef struct LoaderContext {
    Workers *workers;
    Position *position;
    const Decoding *decoding;
    const Decoding
        *join_schemas; /* for a join, used instead: one for impressions and one for clicks */
    DecoderOpen *open_decoder;
    bool eager;
    Partition assigned;      /* of an endless input's parts */
    size_t decoding_threads; /* 0 until the first file is opened */

    /* Under the workers' lock. */
    Waiter batcher; /* where the batcher waits for a chunk */
    bool stopping;
    InputLayout layout; /* of the first records that were taken */
    StreamHealth health;
} LoaderContext;

typedef enum Take {
    TAKE_EXAMPLES,
    TAKE_BAD,
    TAKE_END,
    TAKE_IDLE, /* the deadline passed */
    TAKE_FAILED,
    TAKE_STOPPED,
} Take;

/* What input_stream_take gives. It is valid until the next call. */
typedef struct Taken {
    const Examples *examples;
    size_t first, count;
    PartitionState *partition_state; /* of their part */
    bool is_click;

    /* For taken_describe_place. */
    const Part *part;
    const Place *places; /* one for each of `examples` */
    uint64_t number;     /* of the last one's line or record, or its message's offset */
    uint64_t anchor;     /* the row group, if they are rows */

    Bytes place; /* of a bad record: day_3.gz:18211 */
    const char *reason, *text;
    size_t size;
} Taken;

/* Replaces `out` by the place of the example at this row. */
void taken_describe_place(const Taken *taken, size_t row, Bytes *out);

typedef struct InputStream InputStream;

/* All of these are for the batcher's thread. The input must outlive its stream. */
InputStream *input_stream_open(LoaderContext *context, const Input *input, InputState *input_state,
                               bool from_start, Error *error);
void input_stream_close(InputStream *stream);

/* Takes up to `most` examples, which may be 0. If a bad record, the end or a failure comes before
 * the next example, it reports that instead. */
Take input_stream_take(InputStream *stream, size_t most, double deadline, Taken *taken,
                       Error *error);

/* Sink.is_postponed, once the stream has ended. */
bool input_stream_is_postponed(const InputStream *stream);

/* How much of Input.size has been taken. */
uint64_t input_stream_progress(const InputStream *stream);
