/* A source turns an input's name into chunks of whole records. It runs on a thread of its own and
 * pushes into a Sink, which blocks it when the trainer is slow. The sources are listed in
 * readers/sources/sources.c.
 *
 * An input has one or more parts, each an ordered run of bytes with a cursor of its own: a file,
 * an archive's members, a topic's partitions. A source delivers every byte of a part after its
 * cursor exactly once, headers and blank lines included. */
#pragma once

#include "pipeline/base/partition.h"
#include "pipeline/loader/event_clock.h"
#include "pipeline/loader/format.h"

/* A partition's last message, by which the partition is recognised. */
typedef struct LastMessage {
    int64_t offset;
    uint64_t hash; /* of its key, value and timestamp; 0 if no message is known */
    int64_t time;  /* of the last message that was no outlier, or NO_TIME */
} LastMessage;

enum { HEAD_SIZE = 4096 };

/* How far a part has been trained. The batcher keeps it; a source reads it to resume. */
typedef struct Cursor {
    uint64_t bytes, checksum; /* all that was delivered up to here, and its cursor_checksum() */
    uint64_t head; /* the checksum of the first HEAD_SIZE bytes; 0 until they are delivered */
    uint64_t lines, spans;   /* likewise, for naming a bad record */
    uint64_t anchor, within; /* the same place as: `within` delivered bytes after Span.anchor */
    uint64_t stamp;          /* Part.stamp when it was read. If unchanged, a source may seek */
    uint32_t skip;           /* examples of the next record that are already trained */
    bool started, finished;

    /* For a partition of a topic. */
    uint64_t cluster; /* Part.cluster when it was read */
    LastMessage last;
    SavedFormat format;
    EventClock clock; /* for a join */
} Cursor;

/* Extends a checksum, which starts at 0. It does not depend on how the bytes were cut. */
uint64_t cursor_checksum(uint64_t checksum, const void *bytes, size_t size);

/* Advances `bytes`, `checksum` and `head`. */
void cursor_add_bytes(Cursor *cursor, const char *bytes, size_t size);

/* The 3 of "topic/3". */
uint32_t part_number(const char *name);

/* Whether this trainer reads this part of an endless input. For a join, partitions with the same
 * number go to the same trainer. */
bool part_is_own(Partition assigned, const char *name, bool is_joined);

/* The unit in which an error gives a bad record's position. */
typedef enum Unit { UNIT_LINE, UNIT_RECORD, UNIT_OFFSET, UNIT_ROW } Unit;

/* Part.available of a part that has no lag to report. */
#define NOTHING_AVAILABLE UINT64_MAX

/* Part.available while the source cannot find out where the part ends. */
#define END_UNKNOWN (UINT64_MAX - 1)

/* The sink owns it. Before the part's first span the source sets `unit` and `stamp`, and may clear
 * `resume` to start again. */
typedef struct Part {
    const char *name;  /* within the input: "", a member's path, or "topic/3" */
    const char *label; /* for messages: "logs.tar::day_1.csv" */
    Cursor resume;
    Unit unit;
    bool is_frame;              /* its rows are in no row groups */
    uint64_t stamp;             /* changes when the content may have; 0 if unknown */
    uint64_t cluster;           /* a hash of a Kafka cluster's id; 0 if unknown */
    Decoder *decoder;           /* NULL until Sink.learn succeeds */
    _Atomic uint64_t available; /* the anchor after the newest record that exists, for lag */
} Part;

typedef enum SpanKind {
    SPAN_RECORDS, /* whole records, or one message, to decode */
    SPAN_PASSED,  /* consumed but not decoded: a preamble, a tombstone, a skipped range */
    SPAN_BAD,     /* counts as one bad record, for Span.reason */
    SPAN_END,     /* empty: the part is complete, and the source is done with the Part */
} SpanKind;

/* A stretch of a chunk. It may be empty, and then only moves the cursor. */
typedef struct Span {
    Part *part;
    const Decoder *decoder;
    SpanKind kind;
    uint32_t end;    /* in Chunk.bytes; it starts where the span before it ends */
    uint32_t reason; /* where in Chunk.reasons */
    /* A place where the source can start again (a file offset, a container block, a message), and
     * how many delivered bytes lie between it and the span's start. */
    uint64_t anchor, within;
    uint64_t next_anchor; /* if not 0, the anchor once the whole span is consumed */
    int64_t time;         /* for examples without a time field, or NO_TIME */

    /* For a partition of a topic. */
    LastMessage last;
    bool settles_format;  /* its decoder's format is to be saved */
    bool is_outlier;      /* it is passed over because its time is wrong */
    bool abandons_record; /* the rest of a partly trained record is gone */
} Span;

/* Sources aim at this size, but send a smaller chunk rather than hold records back while they
 * wait. */
enum { CHUNK_SIZE = 128 << 10 };

typedef struct Chunk {
    Bytes bytes;
    Span *spans;
    size_t span_count, span_capacity;
    Bytes reasons;        /* C strings, end to end */
    uint64_t progress;    /* how much of Input.size has been read */
    Decoder *own_decoder; /* if set, it holds the records' data, and is closed with the chunk */
} Chunk;

/* Ends a span at the chunk's present size, and returns it with the part's decoder, no anchor and no
 * time. */
Span *chunk_add_span(Chunk *chunk, Part *part, SpanKind kind);
Span *chunk_add_bad_span(Chunk *chunk, Part *part, const char *reason);
void chunk_reset(Chunk *chunk);
void chunk_free(Chunk *chunk);

typedef enum StreamState {
    STREAM_NONE, /* no input has a connection */
    STREAM_CONNECTED,
    STREAM_RETRYING,
    STREAM_FAILED, /* someone has to act, or an outage has lasted too long */
} StreamState;

typedef struct StreamHealth {
    StreamState state;
    char cause[600]; /* empty while connected */
} StreamHealth;

/* Where a source delivers. Only that source's thread calls it, except for `report`. */
typedef struct Sink Sink;
struct Sink {
    const Config *config;
    int stop;   /* a descriptor that turns readable when the source should return; poll it too */
    bool eager; /* a client waits for each record, so detect the format from a short sample */

    /* Starts a part, with the cursor to resume it from. */
    Part *(*begin)(Sink *sink, const char *name, const char *label);

    /* Sets part->decoder, which must precede the part's first SPAN_RECORDS. The sample is the
     * part's first SAMPLE_SIZE bytes or first message, on a resume as well. A decoder that it
     * replaces stays valid as long as the part. */
    bool (*learn)(Sink *sink, Part *part, const Sample *sample, Error *error);

    /* Sleeps until an empty chunk is free. NULL once the source should return. */
    Chunk *(*claim)(Sink *sink);

    /* Hands over the claimed chunk. */
    void (*submit)(Sink *sink, Chunk *chunk);

    /* The parts to read. For the other parts, a source only reports where they start. */
    Partition assigned;

    /* Publishes the connection's state and each Part.available. Any thread. */
    void (*report)(Sink *sink, const StreamHealth *health);

    /* A source sets it before it returns, if a followed input is to be read again soon although its
     * stamp has not changed: its last record is unfinished, or it has been renamed. */
    bool is_postponed;
};

/* Sink.learn for a sink that wants whole lines, and decodes nothing. */
bool sink_learn_lines(Sink *sink, Part *part, const Sample *sample, Error *error);

typedef struct Input {
    const struct Source *source;
    char *name;          /* as the user would write it; what the source opens */
    char *identity;      /* what a checkpoint knows it by, however it is spelled: a real path */
    uint64_t size;       /* 0 if unknown */
    uint64_t first, end; /* its bytes or row groups, if it is a piece; the last piece has no end */
    /* A finished input is skipped while this stays the same. With 0 it is always read again from
     * its cursors. */
    uint64_t stamp;
    /* For a regular file, or else 0. `node` is the same for all links to it now. `file` also stays
     * the same through renames, and differs for a later file with the same inode number. */
    uint64_t node, file;
    int64_t written_at; /* when it last got new records, as far as its times tell */
    bool is_followed;
    bool
        is_being_written; /* it is listed only so that an earlier input finds it, and is not read */
    bool may_grow;        /* it was written so lately that its last record may be unfinished */
    bool is_optional;  /* the followed names do not cover it, but it may be a log of theirs, rotated
                        */
    bool once;         /* it cannot be read a second time: stdin, a FIFO */
    bool endless;      /* it never ends, and its order depends on timing */
    bool may_be_empty; /* it is one of many, such as a Spark job's parts */
    bool synthetic;
    Strings click_parts;  /* the name prefixes of its parts that hold clicks */
    bool has_impressions; /* it has parts with impressions besides those */
    void *state;          /* the source's own, for `commit` */
} Input;

typedef struct Inputs {
    Input *items;
    size_t count, capacity;
    Strings empty_places; /* followed names, up to any wildcard, under which no file exists */
} Inputs;

/* Adds an input with copies of the two strings. The pointer lasts until the next call. */
Input *inputs_add(Inputs *inputs, const struct Source *source, const char *name,
                  const char *identity);

/* Likewise, for one that is known by its name alone, and is taken never to change. */
Input *inputs_add_by_name(Inputs *inputs, const struct Source *source, const char *name);
void input_free(Input *input);
void inputs_free(Inputs *inputs);
bool inputs_have_endless(const Inputs *inputs);

/* Removes the inputs from `first` on that are further links to a file of a folder or a glob. */
void inputs_drop_links(Inputs *inputs, size_t first);

/* What follows a file's identity in that of its second and later pieces. */
#define PIECE_SUFFIX ", piece "

/* Whether the file exists that an identity names, or names a piece or members of. */
bool identity_has_file(const char *identity);

/* Replaces each input that can be cut by its pieces. */
bool inputs_divide(Inputs *inputs, const Config *config, uint64_t size, Error *error);

bool input_has_clicks(const Input *input, const char *part);

static inline bool input_has_both_sides(const Input *input)
{
    return input->click_parts.count && input->has_impressions;
}

/* Whether any of the inputs is synthetic. */
bool inputs_are_synthetic(const Inputs *inputs);

typedef struct NamedCursor {
    char *name;
    Cursor cursor;
} NamedCursor;

typedef struct Source {
    const char *prefix; /* of the names that are its own: "pipe:". The source of files has "" */

    /* Adds the inputs that a name stands for, in order. Only training inputs may be endless. */
    bool (*expand)(const char *name, const Config *config, bool training, Inputs *inputs,
                   Error *error);

    /* Delivers the input from its parts' cursors. Damage, truncation, and a trained prefix that
     * has changed are errors that name the input. Once told to stop, its result is ignored. */
    bool (*read)(const Input *input, Sink *sink, Error *error);

    /* Optional: these cursors are now in a durable checkpoint. Any thread; a failure is logged. */
    void (*commit)(Input *input, const Config *config, const NamedCursor *parts, size_t count);
    void (*release)(void *state);

    /* Optional, where inputs that differ share an identity: whether this part is one of its own. */
    bool (*owns)(const Input *input, const char *part);

    /* Optional: adds the input as pieces of about this size, or adds nothing if it cannot be cut.
     * It fails if it cannot tell, since all trainers must cut alike. */
    bool (*divide)(const Input *input, const Config *config, uint64_t size, Inputs *pieces,
                   Error *error);
} Source;

/* Adds the inputs that these names stand for, in order. A name that stands for none is an error. */
typedef bool InputsExpand(const Strings *names, const Config *config, bool training, Inputs *inputs,
                          Error *error);
