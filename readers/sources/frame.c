/* As for a columnar file, a chunk has one byte for each row, so that a cursor counts rows. */
#include "readers/sources/frame.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/base/signals.h"
#include "readers/formats/columnar.h"
#include "readers/formats/columnar_plan.h"
#include "readers/sources/sources.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A row that is tokenized takes far longer to decode. */
enum { CHUNK_ROWS = 512, CHUNK_TEXT_ROWS = 64 };

static bool report_stream_error(const Frame *frame, ArrowArrayStream *stream, int code,
                                Error *error)
{
    const char *cause = stream->get_last_error(stream);
    return error_set(error, "cannot read %s: %s", frame->label, cause ? cause : strerror(code));
}

/* A record batch has none, but a stream of structs may. */
static bool has_null_rows(const ArrowArray *batch)
{
    const uint8_t *validity = batch->n_buffers && batch->null_count ? batch->buffers[0] : NULL;
    for (int64_t slot = batch->offset; validity && slot < batch->offset + batch->length; slot++)
        if (!(validity[slot >> 3] >> (slot & 7) & 1))
            return true;
    return false;
}

bool frame_import(Frame *frame, ArrowArrayStream *stream, Error *error)
{
    if (!stream->release)
        return error_usage(error, "%s is a stream that has already been read", frame->label);
    int code = stream->get_schema(stream, &frame->schema);
    if (code)
        return report_stream_error(frame, stream, code, error);
    if (strcmp(frame->schema.format, "+s") != 0)
        return error_usage(error, "%s is a single column, and not a table", frame->label);
    while (!signals_received()) {
        ARRAY_RESERVE(frame->batches, frame->capacity, frame->count + 1);
        ArrowArray *batch = &frame->batches[frame->count];
        code = stream->get_next(stream, batch);
        if (code)
            return report_stream_error(frame, stream, code, error);
        if (!batch->release)
            return true;
        frame->count++;
        frame->rows += (uint64_t)batch->length;
        if (batch->n_children != frame->schema.n_children)
            return error_set(error, "%s has a record batch that does not fit its schema",
                             frame->label);
        if (has_null_rows(batch))
            return error_set(error, "%s has rows that are null as a whole", frame->label);
    }
    *error = (Error){.kind = ERROR_FAILED};
    return false;
}

void frame_free(Frame *frame)
{
    for (size_t i = 0; i < frame->count; i++)
        frame->batches[i].release(&frame->batches[i]);
    free(frame->batches);
    if (frame->schema.release)
        frame->schema.release(&frame->schema);
}

void frame_set_id(Frame *frame, uint64_t id)
{
    snprintf(frame->name, sizeof frame->name, "%s%016" PRIx64, source_frame.prefix, id);
}

static const Frame *find_frame(const Config *config, const char *name)
{
    const Frame *frame = config->frames;
    while (frame && strcmp(frame->name, name) != 0)
        frame = frame->next;
    return frame;
}

static bool expand_frame(const char *name, const Config *config, bool training, Inputs *inputs,
                         Error *error)
{
    const Frame *frame = find_frame(config, name);
    if (!frame) {
        error_usage(error, "%s names a frame, which only a call from Python can give", name);
        return error_hint(error, "For a file of that name, write ./%s.", name);
    }
    if (training && !frame->rows)
        return error_set(error, "%s has no rows", frame->label);
    Input *input = inputs_add_by_name(inputs, &source_frame, name);
    input->size = frame->rows;
    input->may_be_empty = !frame->rows;
    return true;
}

static void release_schema_view(ArrowSchema *schema)
{
    free((void *)schema->children);
    schema->release = NULL;
}

static void release_array_view(ArrowArray *array)
{
    free((void *)array->children);
    array->release = NULL;
}

/* The result borrows the chosen columns from the frame. */
static RowGroup choose_columns(const Frame *frame, const ArrowArray *batch, const bool *is_chosen)
{
    RowGroup group = {.schema = frame->schema, .array = *batch};
    group.schema.children = memory_allocate((size_t)batch->n_children, sizeof(ArrowSchema *));
    group.array.children = memory_allocate((size_t)batch->n_children, sizeof(ArrowArray *));
    int64_t count = 0;
    for (int64_t i = 0; i < batch->n_children; i++) {
        if (!is_chosen[i])
            continue;
        group.schema.children[count] = frame->schema.children[i];
        group.array.children[count++] = batch->children[i];
    }
    group.schema.n_children = group.array.n_children = count;
    group.schema.release = release_schema_view;
    group.array.release = release_array_view;
    return group;
}

/* Delivers the batch from its row `first` on. `before` is the number of rows in earlier batches.
 * Returns false once the source should return. */
static bool deliver_batch(const Frame *frame, const ArrowArray *batch, uint64_t before,
                          uint64_t first, Sink *sink, Part *part)
{
    RowGroup group = choose_columns(frame, batch, columnar_projection(part->decoder)->columns);
    ColumnarRows *rows = columnar_rows_create(part->decoder, &group);
    uint64_t end = (uint64_t)batch->length;
    uint64_t step = part->decoder->decoding->codec ? CHUNK_TEXT_ROWS : CHUNK_ROWS;
    for (Chunk *chunk; first < end && (chunk = sink->claim(sink)); first += step) {
        size_t count = MINIMUM(step, end - first);
        char *marks = bytes_reserve(&chunk->bytes, count);
        for (size_t i = 0; i < count; i++)
            marks[i] = (char)random_at(part->stamp, before + first + i);
        chunk->bytes.size = count;
        Span *span = chunk_add_span(chunk, part, SPAN_RECORDS);
        span->within = before + first;
        span->decoder = chunk->own_decoder = columnar_rows_decoder(rows, (int64_t)first);
        chunk->progress = before + first + count;
        sink->submit(sink, chunk);
    }
    columnar_rows_release(rows);
    return first >= end;
}

static bool read_frame(const Input *input, Sink *sink, Error *error)
{
    const Frame *frame = find_frame(sink->config, input->name);
    Part *part = sink->begin(sink, "", frame->label);
    part->unit = UNIT_ROW;
    part->is_frame = true;
    part->stamp = input->stamp;
    TableSample table = {"arrow", &frame->schema, "", true};
    Sample sample = {.name = frame->label, .bytes = "", .table = &table};
    if (!sink->learn(sink, part, &sample, error))
        return false;
    if (!columnar_projection(part->decoder))
        return error_usage(error, "%s has columns, and lines are needed here", frame->label);

    uint64_t trained = part->resume.bytes, before = 0;
    for (const ArrowArray *batch = frame->batches; batch < frame->batches + frame->count; batch++) {
        uint64_t first = trained > before ? trained - before : 0;
        if (first < (uint64_t)batch->length &&
            !deliver_batch(frame, batch, before, first, sink, part))
            return true;
        before += (uint64_t)batch->length;
    }
    Chunk *chunk = sink->claim(sink);
    if (chunk) {
        chunk_add_span(chunk, part, SPAN_END);
        chunk->progress = frame->rows;
        sink->submit(sink, chunk);
    }
    return true;
}

const Source source_frame = {.prefix = "frame:", .expand = expand_frame, .read = read_frame};
