/* Delivers a stream of any kind to a sink. detect.c recognises compression, archives and encodings,
 * and adds a filter for each. chunker.c then divides the text or the binary records into chunks of
 * whole records, starting at the resume cursor. */
#pragma once

#include "pipeline/loader/source.h"
#include "readers/containers/stream.h"
#include "readers/formats/scan.h"

typedef struct Delivery {
    Sink *sink;
    const Input *input;
    const Stream *outermost; /* its offset is the input's progress */
    const char *name;        /* of the part: "" or an archive's member */
    const char *label;       /* for messages */
    const char *members;     /* a pattern that chooses among an archive's members, or NULL */
    const char *command;     /* a command that the bytes have yet to be piped through, or NULL */
    const char *target;      /* for paired inputs: the name of the translations, or NULL */
    bool is_converted;       /* from data.encoding to UTF-8 */
    int depth;
} Delivery;

/* Errors start with the label. */
bool deliver_stream(Delivery delivery, Stream *stream, Error *error);
bool deliver_text(const Delivery *delivery, Stream *stream, Error *error);
bool deliver_table(const Delivery *delivery, Stream *stream, Error *error);
bool deliver_records(const Delivery *delivery, Stream *stream, Error *error);

/* Whether deliver_stream would need no filter for the stream, other than for data.encoding. It
 * moves the stream's position. */
bool is_plain_text(Stream *stream, const Config *config);

/* Whether a path is a hidden file, or a marker or index that a tool leaves beside the data. */
bool is_auxiliary_file(const char *path);

/* Hugging Face's save_to_disk leaves this file beside a data set's Arrow files. In such a folder,
 * is_dataset_extra tells which names are not its data. */
#define DATASET_INFO "dataset_info.json"
bool is_dataset_extra(const char *name);
