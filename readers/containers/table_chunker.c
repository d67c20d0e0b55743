/* Delivers a columnar file as chunks of rows.
 *
 * A chunk has one byte for each row, drawn from the file's fingerprint and the row's number. So a
 * cursor counts rows as it counts the bytes of a text, and its checksum shows whether the file is
 * still the same. Its anchor is a row group, and `within` is a row of that group. */
#include "readers/containers/deliver.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/containers/read_ahead.h"
#include "readers/containers/table_file.h"
#include "readers/formats/columnar.h"
#include "readers/formats/columnar_plan.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_CHUNK_ROWS = 512, MOST_THREADS = 8, CHECKED_ROWS = 4096 };

/* A sink takes at most this many chunks before its input's turn comes. An input that waits for its
 * turn reads no row group ahead. */
enum { CHUNKS_BEFORE_READING_AHEAD = 16 };

typedef struct TableChunker {
    const Delivery *delivery;
    Part *part;
    TableFile table;
    ReadAhead *ahead;
    uint64_t first_group, end_group;
    uint64_t group, group_rows; /* the one being delivered */
    uint64_t rows;              /* of the part, so far */
    uint64_t checksum;          /* of the trained rows among them */
    uint64_t chunks;
    bool is_skipped; /* the part was fully trained and has since changed */
} TableChunker;

/* Writes the bytes that stand for the next rows. */
static void mark_rows(TableChunker *chunker, char *to, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = (char)random_at(chunker->table.fingerprint, chunker->rows++);
}

static bool report_change(TableChunker *chunker, Error *error)
{
    Part *part = chunker->part;
    if (part->resume.finished) {
        log_warning("%s has changed since it was trained, and is skipped. To train on it as it is "
                    "now, give it a new name.",
                    part->label);
        part->stamp = part->resume.stamp;
        chunker->is_skipped = true;
        return true;
    }
    error_usage(error, "%s: it has changed since %" PRIu64 " of its rows were trained", part->label,
                part->resume.bytes);
    return error_hint(error, "Restore the input, continue without it (--continue), or start over "
                             "(--fresh).");
}

/* Passes trained rows. Returns false if they were the last of those, and the file has changed. */
static bool pass_trained(TableChunker *chunker, uint64_t count)
{
    const Cursor *resume = &chunker->part->resume;
    while (count) {
        char marks[CHECKED_ROWS];
        size_t step = MINIMUM(count, sizeof marks);
        mark_rows(chunker, marks, step);
        chunker->checksum = cursor_checksum(chunker->checksum, marks, step);
        count -= step;
    }
    return chunker->rows < resume->bytes || chunker->checksum == resume->checksum;
}

static uint64_t progress_at(const TableChunker *chunker, uint64_t row)
{
    const Delivery *delivery = chunker->delivery;
    if (chunker->table.kind == TABLE_ARROW_STREAM || chunker->table.is_copy)
        return delivery->outermost->offset;
    double groups =
        (double)(chunker->group - chunker->first_group) + (double)row / (double)chunker->group_rows;
    return (uint64_t)((double)delivery->input->size * groups /
                      (double)(chunker->end_group - chunker->first_group));
}

/* `rows` is NULL for a sink that decodes nothing. */
static bool submit_rows(TableChunker *chunker, ColumnarRows *rows, uint64_t first, size_t count,
                        Error *error)
{
    Sink *sink = chunker->delivery->sink;
    Chunk *chunk = sink->claim(sink);
    if (!chunk)
        return error_set(error, "stopped");
    mark_rows(chunker, bytes_reserve(&chunk->bytes, count), count);
    chunk->bytes.size = count;
    Span *span = chunk_add_span(chunk, chunker->part, SPAN_RECORDS);
    span->anchor = chunker->group;
    span->within = first;
    if (rows)
        span->decoder = chunk->own_decoder = columnar_rows_decoder(rows, (int64_t)first);
    chunk->progress = progress_at(chunker, first + count);
    sink->submit(sink, chunk);
    return ++chunker->chunks != CHUNKS_BEFORE_READING_AHEAD + 1 ||
           read_ahead_start(chunker->ahead, error);
}

static bool deliver_group(TableChunker *chunker, RowGroup *group, uint64_t first, Error *error)
{
    const Part *part = chunker->part;
    uint64_t count = chunker->group_rows = (uint64_t)group->array.length;
    if (chunker->rows < part->resume.bytes) {
        first = MINIMUM(count, part->resume.bytes - chunker->rows);
        if (!pass_trained(chunker, first))
            return report_change(chunker, error);
    }
    uint64_t fitting = count * CHUNK_SIZE / (group->bytes + 1);
    uint64_t step = MINIMUM(MAXIMUM(fitting, 1), MOST_CHUNK_ROWS);
    ColumnarRows *rows = NULL;
    if (columnar_projection(part->decoder))
        rows = columnar_rows_create(part->decoder, group);
    bool going = true;
    for (; going && first < count; first += step)
        going = submit_rows(chunker, rows, first, MINIMUM(step, count - first), error);
    columnar_rows_release(rows);
    return going;
}

/* `first_row` is within the first group. */
static bool deliver_groups(TableChunker *chunker, uint64_t first_row, Error *error)
{
    for (; !chunker->is_skipped; chunker->group++, first_row = 0) {
        RowGroup group;
        if (!read_ahead_take(chunker->ahead, &group, error))
            return error_prefix(error, "%s: %s %" PRIu64, chunker->part->label,
                                chunker->table.group_noun, chunker->group);
        if (!group.array.release)
            return chunker->rows >= chunker->part->resume.bytes || report_change(chunker, error);
        bool is_delivered = deliver_group(chunker, &group, first_row, error);
        row_group_free(&group);
        if (!is_delivered)
            return false;
    }
    return true;
}

static size_t count_threads(const TableChunker *chunker)
{
    if (chunker->table.kind == TABLE_ARROW_STREAM)
        return 0;
    uint64_t readers = chunker->delivery->sink->config->data.readers;
    return MINIMUM(readers ? readers : (uint64_t)machine_cores(), MOST_THREADS);
}

static bool read_rows(TableChunker *chunker, uint64_t first_row, Error *error)
{
    TableFile *table = &chunker->table;
    Part *part = chunker->part;
    Sink *sink = chunker->delivery->sink;
    TableSample described = {table->format, &table->schema, part->label, false};
    if (!sink->learn(sink, part, &(Sample){.name = part->label, .bytes = "", .table = &described},
                     error))
        return false;
    Projection nothing = {memory_allocate((size_t)table->schema.n_children, sizeof(bool)), NULL, 0};
    const Projection *projection = columnar_projection(part->decoder);
    chunker->ahead = read_ahead_create(
        (ReadAheadOptions){table->calls, table->reader, projection ? projection : &nothing,
                           chunker->group, chunker->end_group, count_threads(chunker)});
    bool is_delivered = deliver_groups(chunker, first_row, error);
    read_ahead_destroy(chunker->ahead);
    free(nothing.columns);
    return is_delivered;
}

/* Stdin has no name or modification time, so its start identifies it. If it was fully trained and
 * now starts differently, it is new data. */
static bool identify_by_prefix(TableChunker *chunker, Stream *stream, Error *error)
{
    Part *part = chunker->part;
    if (!stream_peek(stream, SAMPLE_SIZE, error))
        return false;
    part->stamp =
        cursor_checksum(0, stream_ahead(stream), MINIMUM(stream_ahead_size(stream), SAMPLE_SIZE));
    if (part->resume.finished && part->resume.stamp != part->stamp) {
        log_info("%s has other data than last time, so it is trained from its start", part->label);
        part->resume = (Cursor){0};
    }
    return true;
}

/* An Arrow stream has no index, so it is read again from its start. */
static bool deliver_rest(TableChunker *chunker, Stream *stream, Error *error)
{
    const Input *input = chunker->delivery->input;
    const Cursor *resume = &chunker->part->resume;
    if ((input->once && !identify_by_prefix(chunker, stream, error)) ||
        !table_file_open(&chunker->table, stream, chunker->delivery->sink->config, error))
        return error_prefix(error, "%s", chunker->part->label);
    chunker->group = chunker->first_group = input->first;
    chunker->end_group = MINIMUM(input->end ? input->end : UINT64_MAX, chunker->table.groups);
    if (!resume->bytes || chunker->table.kind == TABLE_ARROW_STREAM)
        return read_rows(chunker, 0, error);
    if (!pass_trained(chunker, resume->bytes))
        return report_change(chunker, error);
    chunker->group = resume->anchor;
    return resume->finished || read_rows(chunker, resume->within, error);
}

bool deliver_table(const Delivery *delivery, Stream *stream, Error *error)
{
    Sink *sink = delivery->sink;
    const Input *input = delivery->input;
    Part *part = sink->begin(sink, delivery->name, input->first ? input->name : delivery->label);
    part->unit = UNIT_ROW;
    part->stamp = input->stamp;
    TableChunker chunker = {.delivery = delivery, .part = part};
    bool is_trained = part->resume.finished && part->stamp && part->stamp == part->resume.stamp;
    bool is_delivered = is_trained || deliver_rest(&chunker, stream, error);
    table_file_close(&chunker.table);
    if (!is_delivered)
        return false;
    Chunk *chunk = sink->claim(sink);
    if (!chunk)
        return error_set(error, "stopped");
    chunk_add_span(chunk, part, SPAN_END);
    chunk->progress = *delivery->name ? delivery->outermost->offset : input->size;
    sink->submit(sink, chunk);
    return true;
}
