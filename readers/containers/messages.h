/* Finds the decoder of each binary message, be it from Kafka or a record of a file.
 *
 * A message may name its schema in a frame, as Schema Registry's serialisers and Avro's
 * single-object encoding have it. Otherwise data.schema applies. The frame is removed here, so a
 * format sees only the body, and cursors count only the body's bytes. */
#pragma once

#include "pipeline/loader/source.h"
#include "readers/formats/scan.h"
#include "readers/formats/stated_schema.h"

/* The decoder of the messages that have one frame. */
typedef struct MessageSchema {
    Bytes frame;
    SchemaKind kind;
    const Decoder *decoder; /* the sink keeps it. NULL for JSON, and with a problem */
    char *problem;          /* why all such messages are bad records, or NULL */
} MessageSchema;

/* Serves one part, or one topic. Zero it, and set the first three members. */
typedef struct MessageReader {
    Sink *sink;
    void (*flush)(void *context); /* submits the source's chunk, before a wait */
    void *context;

    bool is_ready;
    SchemaKind stated_kind;
    Bytes stated;        /* the description of data.schema */
    Bytes object_marker; /* what starts a single-object message of that Avro schema */
    MessageSchema unframed;
    MessageSchema *schemas;
    size_t count, capacity;
    bool has_seen_text;
} MessageReader;

typedef struct Envelope {
    Part *part;
    uint64_t place; /* the message's offset, or its byte in a file; for the log */
    Slice value;    /* it need not be padded */
    Slice header;   /* Kafka's __value_schema_id, or empty */
} Envelope;

typedef struct Unwrapped {
    Slice body;
    const Decoder *decoder; /* if this and `problem` are NULL, the body is text or tensors */
    const char *problem;    /* why it is a bad record */
} Unwrapped;

/* It may wait for the registry. A failure stops the input. */
bool message_unwrap(MessageReader *reader, const Envelope *envelope, Unwrapped *message,
                    Error *error);
void message_reader_free(MessageReader *reader);

/* Opens a decoder of a format whose sample is a schema. */
const Decoder *message_open_decoder(Sink *sink, Part *part, const Format *format, Slice description,
                                    Error *error);

/* A Protobuf message that has only defaults is empty, but a cursor needs bytes to move past. This
 * returns the body, or for an empty one a message that means the same. */
Slice message_never_empty(Slice body);

/* Appends what starts a single-object message of this Avro schema. */
bool message_object_marker(Slice schema, Bytes *marker, Error *error);
