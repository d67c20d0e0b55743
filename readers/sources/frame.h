/* The source frame:ID, a table in this process's memory, such as a pandas DataFrame. A binding
 * takes it through Arrow's C stream interface, and lists it in Config.frames. Its buffers are not
 * copied.
 *
 * For training, ID is a hash of the table's content. A job therefore resumes on an equal table, and
 * any other table is a new input. */
#pragma once

#include "readers/formats/arrow_c_data.h"

#include "pipeline/base/error.h"

/* Start from a zeroed one. */
typedef struct Frame {
    char name[32];     /* of its input */
    const char *label; /* for messages: "the dev frame" */
    ArrowSchema schema;
    ArrowArray *batches;
    size_t count, capacity;
    uint64_t rows;
    struct Frame *next; /* in Config.frames */
} Frame;

/* Reads the stream to its end, and keeps its record batches. The caller still releases the stream,
 * and frees the frame even after a failure. A stop signal gives an error without a message. */
bool frame_import(Frame *frame, ArrowArrayStream *stream, Error *error);
void frame_free(Frame *frame);

/* Sets the frame's name. */
void frame_set_id(Frame *frame, uint64_t id);

/* Hashes the columns' names and values. The hash does not depend on how the rows are divided among
 * record batches, on the widths of integers and offsets, or on whether texts are views or entries
 * of a dictionary. Checkpoints hold it, so it must not change. It fails only on a stop signal. */
bool frame_hash(const Frame *frame, uint64_t *hash, Error *error);
