#include "readers/containers/deliver.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/containers/record_file.h"
#include "readers/formats/lod_tensor.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SAMPLE_LINES = 3, PREFIX_SIZE = 4096 };

typedef struct Chunker {
    const Delivery *delivery;
    Stream *stream;
    Part *part;
    Chunk *chunk;           /* claimed, or NULL */
    uint64_t to_skip;       /* trained bytes that have yet to be skipped */
    uint64_t checksum;      /* of the bytes skipped so far */
    bool has_seeked;        /* it resumed by seeking, so the checksum cannot be verified */
    bool is_skipped;        /* the part was fully trained and has since changed, so it is skipped */
    Bytes converted;        /* a recordio record in UTF-8 */
    const Decoder *guessed; /* for the records that have no schema */
    bool has_record;
} Chunker;

static bool fail(const Chunker *chunker, Error *error)
{
    return error_prefix(error, "%s", chunker->delivery->label);
}

static Chunker begin(const Delivery *delivery, Stream *stream, Unit unit)
{
    Part *part = delivery->sink->begin(delivery->sink, delivery->name, delivery->label);
    uint64_t stamp = delivery->input->stamp;
    part->unit = unit;
    /* A filtered stream gets another stamp than its file, so that an offset in one is never used to
     * seek in the other. */
    part->stamp = stream->file >= 0 || !stamp ? stamp : ~stamp;
    return (Chunker){
        .delivery = delivery, .stream = stream, .part = part, .to_skip = part->resume.bytes};
}

static bool is_unchanged(const Part *part)
{
    return part->stamp && part->stamp == part->resume.stamp;
}

/* Stdin has no name or modification time, so its first bytes identify it. If it was fully trained
 * and now starts differently, it is new data. */
static void identify_by_prefix(Chunker *chunker, const char *bytes, size_t size)
{
    Part *part = chunker->part;
    size = MINIMUM(size, PREFIX_SIZE);
    if (!chunker->delivery->input->once)
        return;
    if (part->resume.finished &&
        (!part->resume.bytes ||
         part->resume.stamp != cursor_checksum(0, bytes, MINIMUM(size, part->resume.bytes)))) {
        log_info("%s has other data than last time, so it is trained from its start", part->label);
        part->resume = (Cursor){0};
        chunker->to_skip = 0;
    }
    part->stamp = cursor_checksum(0, bytes, size);
}

static bool claim(Chunker *chunker, Error *error)
{
    if (!chunker->chunk)
        chunker->chunk = chunker->delivery->sink->claim(chunker->delivery->sink);
    return chunker->chunk || error_set(error, "stopped");
}

static void submit(Chunker *chunker)
{
    chunker->chunk->progress =
        chunker->delivery->outermost->offset - chunker->delivery->input->first;
    chunker->delivery->sink->submit(chunker->delivery->sink, chunker->chunk);
    chunker->chunk = NULL;
}

static bool finish(Chunker *chunker, Error *error)
{
    if (!claim(chunker, error))
        return false;
    chunk_add_span(chunker->chunk, chunker->part, SPAN_END);
    submit(chunker);
    return true;
}

static bool report_change(Chunker *chunker, Error *error)
{
    Part *part = chunker->part;
    if (part->resume.finished) {
        log_warning("%s has changed since it was trained, and is skipped. To train on it as "
                    "it is now, give it a new name.",
                    part->label);
        part->stamp = part->resume.stamp;
        return chunker->is_skipped = true;
    }
    error_usage(error, "%s: the %" PRIu64 " bytes of it that were trained are no longer the same",
                part->label, part->resume.bytes);
    return error_hint(error, "Restore the input, continue without it (--continue), or start over "
                             "(--fresh).");
}

/* Removes the already trained bytes from the front of `bytes`, and verifies their checksum. */
static bool skip(Chunker *chunker, Slice *bytes, Error *error)
{
    size_t size = MINIMUM(bytes->size, chunker->to_skip);
    chunker->checksum = cursor_checksum(chunker->checksum, bytes->text, size);
    chunker->to_skip -= size;
    *bytes = (Slice){bytes->text + size, bytes->size - size};
    bool has_skipped_all = size && !chunker->to_skip;
    if (has_skipped_all && !chunker->has_seeked &&
        chunker->checksum != chunker->part->resume.checksum)
        return report_change(chunker, error);
    return true;
}

static bool learn(Chunker *chunker, Sample sample, Error *error)
{
    sample.name = chunker->part->label;
    return chunker->delivery->sink->learn(chunker->delivery->sink, chunker->part, &sample, error);
}

static uint64_t longest_record(const Chunker *chunker)
{
    return chunker->delivery->sink->config->data.max_record;
}

static bool refuse_long_record(const Chunker *chunker, uint64_t offset, Error *error)
{
    error_set(error, "the record at byte %" PRIu64 " is longer than %" PRIu64 " bytes", offset,
              longest_record(chunker));
    return error_hint(error, "If it really is one record, raise data.max_record.");
}

/* The sample's size depends only on the content, and not on how the bytes arrive. The exception is
 * an eager sink on a pipe, which takes whatever has arrived once there is a whole line. */
static bool take_sample(Chunker *chunker, Sample *sample, Error *error)
{
    Stream *stream = chunker->stream;
    const Sink *sink = chunker->delivery->sink;
    bool is_eager = sink->eager && stream->file < 0;
    size_t enough = is_eager ? 1 : SAMPLE_LINES, lines = 0, searched = 0;
    for (size_t wanted = is_eager ? 1 : SAMPLE_SIZE;;) {
        if (!stream_peek(stream, wanted, error))
            return false;
        size_t size = stream_ahead_size(stream);
        *sample = (Sample){.bytes = stream_ahead(stream),
                           .size = is_eager ? size : MINIMUM(size, wanted),
                           .whole = size < wanted};
        for (; searched < sample->size && lines < enough; searched++) {
            lines += sample->bytes[searched] == '\n';
            if (!lines && searched == longest_record(chunker))
                return refuse_long_record(chunker, 0, error);
        }
        if (sample->whole || wanted > longest_record(chunker) || lines == enough)
            return true;
        wanted = is_eager ? size + 1 : 2 * wanted;
    }
}

static bool is_all_blank(const Sample *sample)
{
    for (size_t i = bom_size(sample->bytes, sample->size); i < sample->size; i++)
        if (!is_blank(sample->bytes[i]) && sample->bytes[i] != '\n')
            return false;
    return sample->whole;
}

/* For a piece of a file in data.encoding. Offsets in the file and in its UTF-8 differ, so the
 * stream is limited to the piece. Its offset then tells how much of the preamble precedes it. */
static bool enter_converted_piece(Chunker *chunker, Error *error)
{
    Stream *stream = chunker->stream;
    const Input *input = chunker->delivery->input;
    const Decoder *decoder = chunker->part->decoder;
    if (!stream_convert_range(stream, 0, input->first, error) ||
        !stream_peek(stream, decoder ? decoder->preamble : 0, error))
        return false;
    size_t before = stream_ahead_size(stream);
    if (!stream_convert_range(stream, input->first, input->end ? input->end : UINT64_MAX, error))
        return false;
    stream->offset = before;
    return true;
}

static bool enter_piece(Chunker *chunker, Error *error)
{
    const Input *input = chunker->delivery->input;
    if ((input->first || input->end) && stream_is_converted_file(chunker->stream))
        return enter_converted_piece(chunker, error);
    return !input->first || stream_seek(chunker->stream, input->first, error);
}

/* For a last line that was read without its newline, and has grown since. */
static bool pass_rest_of_line(Chunker *chunker, Error *error)
{
    Stream *stream = chunker->stream;
    log_warning("%s:%" PRIu64 ": the line was read before it was complete, so its rest is skipped",
                chunker->part->label, chunker->part->resume.lines);
    for (const char *newline = NULL; !newline;) {
        if (!stream_peek(stream, 1, error) || !claim(chunker, error))
            return false;
        size_t size = MINIMUM(stream_ahead_size(stream), CHUNK_SIZE);
        if (!size)
            return true;
        newline = memchr(stream_ahead(stream), '\n', size);
        size = newline ? (size_t)(newline + 1 - stream_ahead(stream)) : size;
        bytes_append(&chunker->chunk->bytes, stream_ahead(stream), size);
        stream_drop(stream, size);
        chunk_add_span(chunker->chunk, chunker->part, SPAN_PASSED);
        submit(chunker);
    }
    return true;
}

static bool resume_text(Chunker *chunker, Error *error)
{
    Stream *stream = chunker->stream;
    const Input *input = chunker->delivery->input;
    if (chunker->to_skip && stream->file >= 0 && !input->once && is_unchanged(chunker->part))
        return stream_seek(stream, input->first + chunker->to_skip, error) || fail(chunker, error);
    if (!enter_piece(chunker, error))
        return fail(chunker, error);
    char last = '\n';
    while (chunker->to_skip) {
        if (!stream_peek(stream, 1, error))
            return fail(chunker, error);
        Slice bytes = {stream_ahead(stream), stream_ahead_size(stream)};
        if (!bytes.size)
            return report_change(chunker, error);
        if (!skip(chunker, &bytes, error))
            return false;
        last = bytes.text[-1];
        stream_drop(stream, (size_t)(bytes.text - stream_ahead(stream)));
    }
    if (last == '\n' || chunker->is_skipped)
        return true;

    if (!stream_peek(stream, 1, error))
        return fail(chunker, error);
    if (!stream_ahead_size(stream) || strchr("\r\n", *stream_ahead(stream)))
        return true;
    return pass_rest_of_line(chunker, error) || fail(chunker, error);
}

/* Whether a last record without its end waits for the writer. */
static bool may_grow(const Chunker *chunker)
{
    const Delivery *delivery = chunker->delivery;
    return delivery->input->may_grow && !*delivery->name &&
           !delivery->sink->config->data.pipe_command;
}

/* The length of the chunk's whole records, up to the first that is too long. */
static size_t measure_records(const Chunker *chunker)
{
    const Bytes *bytes = &chunker->chunk->bytes;
    const Decoder *decoder = chunker->part->decoder;
    for (size_t whole = 0;;) {
        size_t left = bytes->size - whole, shown = MINIMUM(left, longest_record(chunker) + 1);
        size_t size = decoder->format->boundary(decoder, bytes->data + whole, shown);
        whole += size;
        if (!size || shown == left)
            return whole;
    }
}

/* Reads until the chunk holds a whole record or the stream ends, and gives their length. */
static bool read_records(Chunker *chunker, size_t *whole, Error *error)
{
    Bytes *bytes = &chunker->chunk->bytes;
    uint64_t longest = longest_record(chunker);
    uint64_t end = stream_is_converted_file(chunker->stream) ? 0 : chunker->delivery->input->end;
    for (*whole = 0; !*whole;) {
        size_t room = longest - MINIMUM(bytes->size, longest);
        size_t step = MAXIMUM(CHUNK_SIZE, MINIMUM(bytes->size, room));
        step = end ? MINIMUM(step, end - MINIMUM(chunker->stream->offset, end)) : step;
        char *fresh = bytes_reserve(bytes, step);
        ssize_t got = stream_read(chunker->stream, fresh, step, error);
        if (got < 0)
            return false;
        bytes->size += (size_t)got;
        if (!got && bytes->size && may_grow(chunker)) {
            chunker->delivery->sink->is_postponed = true;
            return true;
        }
        if (!got && bytes->size <= longest)
            return *whole = bytes->size, true;

        /* A pipe delivers a long record in many reads. Only a read with a newline can complete
         * it. */
        if (bytes->size > longest || memchr(fresh, '\n', (size_t)got))
            *whole = measure_records(chunker);
        if (!*whole && bytes->size > longest)
            return refuse_long_record(chunker, chunker->stream->offset - bytes->size, error);
    }
    return true;
}

static bool skip_preamble(Chunker *chunker, Error *error)
{
    Stream *stream = chunker->stream;
    size_t preamble = chunker->part->decoder->preamble;
    size_t size = stream->offset < preamble ? preamble - stream->offset : 0;
    if (!stream_peek(stream, size, error) || !claim(chunker, error))
        return false;
    size = MINIMUM(size, stream_ahead_size(stream));
    bytes_append(&chunker->chunk->bytes, stream_ahead(stream), size);
    stream_drop(stream, size);
    chunk_add_span(chunker->chunk, chunker->part, SPAN_PASSED);
    submit(chunker);
    return true;
}

static const char *find_invalid(const Chunker *chunker, const char *text, size_t size)
{
    return chunker->delivery->sink->config->data.encoding ? memchr(text, INVALID_MARK, size) : NULL;
}

/* Ends a span at `end`, which may lie before the end of the chunk. */
static void add_span_until(Chunker *chunker, SpanKind kind, size_t end)
{
    chunk_add_span(chunker->chunk, chunker->part, kind)->end = (uint32_t)end;
}

static Span *add_invalid_span(Chunker *chunker, bool is_in_target)
{
    char *reason = encoding_describe_invalid(chunker->delivery->sink->config->data.encoding);
    char *placed =
        is_in_target ? string_format("its translation in %s: %s", chunker->delivery->target, reason)
                     : NULL;
    Span *span = chunk_add_bad_span(chunker->chunk, chunker->part, placed ? placed : reason);
    free(placed);
    free(reason);
    return span;
}

/* The end of the record that starts at `start` and includes the byte at `inside`. */
static size_t find_record_end(const Chunker *chunker, size_t start, size_t inside)
{
    const Bytes *bytes = &chunker->chunk->bytes;
    const Decoder *decoder = chunker->part->decoder;
    size_t seen = inside;
    for (const char *newline; (newline = memchr(bytes->data + seen, '\n', bytes->size - seen));) {
        seen = (size_t)(newline + 1 - bytes->data);
        size_t end = start + decoder->format->boundary(decoder, bytes->data + start, seen - start);
        if (end > inside)
            return end;
    }
    return bytes->size;
}

/* Adds spans for the chunk's records. Each one with bytes that were invalid becomes a bad record.
 */
static void add_record_spans(Chunker *chunker)
{
    const char *text = chunker->chunk->bytes.data;
    const Decoder *decoder = chunker->part->decoder;
    size_t done = 0, size = chunker->chunk->bytes.size;
    for (const char *mark; (mark = find_invalid(chunker, text + done, size - done));) {
        size_t at = (size_t)(mark - text);
        size_t start = done + decoder->format->boundary(decoder, text + done, at - done);
        if (start > done)
            add_span_until(chunker, SPAN_RECORDS, start);
        done = find_record_end(chunker, start, at);
        bool is_in_target = chunker->delivery->target && memchr(text + start, '\t', at - start);

        /* The record's newline goes in a passed span, whose lines the loader counts. */
        add_invalid_span(chunker, is_in_target)->end = (uint32_t)(done - (text[done - 1] == '\n'));
        add_span_until(chunker, SPAN_PASSED, done);
    }
    if (done < size)
        add_span_until(chunker, SPAN_RECORDS, size);
}

/* A header or title is not a record, so invalid bytes in it cannot be skipped as a bad record. */
static bool learn_text(Chunker *chunker, Sample sample, Error *error)
{
    const char *encoding = chunker->delivery->sink->config->data.encoding;
    bool learned = learn(chunker, sample, error);
    size_t checked = learned ? MINIMUM(chunker->part->decoder->preamble, sample.size) : sample.size;
    size_t line = encoding ? encoding_invalid_line(sample.bytes, checked) : 0;
    if (!line)
        return learned;
    if (!learned)
        return error_hint(error,
                          "Line %zu has bytes that are not valid in %s. Check data.encoding.", line,
                          encoding);
    char *reason = encoding_describe_invalid(encoding);
    error_set(error, "%s:%zu: %s", chunker->delivery->label, line, reason);
    free(reason);
    return false;
}

static bool chunk_text(Chunker *chunker, Error *error)
{
    Bytes carried = {0};
    bool going = skip_preamble(chunker, error);
    bytes_reserve(&carried, 0);
    for (size_t whole = 1; going && whole && (going = claim(chunker, error));) {
        Bytes *bytes = &chunker->chunk->bytes;
        bytes_append(bytes, carried.data, carried.size);
        if (!(going = read_records(chunker, &whole, error)) || !whole)
            break;
        carried.size = 0;
        bytes_append(&carried, bytes->data + whole, bytes->size - whole);
        bytes->size = whole;
        add_record_spans(chunker);
        submit(chunker);
    }
    bytes_free(&carried);
    return going || fail(chunker, error);
}

bool deliver_text(const Delivery *delivery, Stream *stream, Error *error)
{
    Chunker chunker = begin(delivery, stream, UNIT_LINE);
    if (chunker.part->resume.finished && is_unchanged(chunker.part))
        return finish(&chunker, error);
    Sample sample;
    if (!take_sample(&chunker, &sample, error))
        return fail(&chunker, error);
    if (sample.whole && sample.size && may_grow(&chunker)) {
        sample.size = lines_boundary(NULL, sample.bytes, sample.size);
        if (!sample.size)
            return delivery->sink->is_postponed = true;
    }
    identify_by_prefix(&chunker, sample.bytes, sample.size);
    bool is_empty = is_all_blank(&sample) && !chunker.to_skip;
    if (is_empty)
        return finish(&chunker, error);

    /* If the input has changed since it was trained, report that in preference to a format
     * error. */
    Error format_error;
    bool learned = learn_text(&chunker, sample, &format_error);
    if (!resume_text(&chunker, error))
        return false;
    if (chunker.is_skipped)
        return finish(&chunker, error);
    if (!learned) {
        *error = format_error;
        return false;
    }
    if (!chunk_text(&chunker, error))
        return false;
    return delivery->sink->is_postponed || finish(&chunker, error);
}

/* Converts a record from data.encoding, unless it is binary. */
static bool convert_record(Chunker *chunker, Slice *record, Error *error)
{
    const char *encoding = chunker->delivery->sink->config->data.encoding;
    if (!encoding || !record->size)
        return true;
    if (lod_tensor_is_record(*record)) {
        if (!chunker->part->decoder)
            log_once("data.encoding does not apply to records of tensors");
        return true;
    }
    if (!encoding_convert(encoding, record->text, record->size, &chunker->converted, error))
        return fail(chunker, error);
    *record = (Slice){chunker->converted.data, chunker->converted.size};
    return true;
}

/* The first record of text or tensors shows their format. Gives the size of its preamble. */
static bool learn_records(Chunker *chunker, Slice record, size_t *preamble, Error *error)
{
    Sample sample = {.bytes = record.text, .size = record.size, .whole = true, .framed = true};
    if (!(chunker->converted.size ? learn_text(chunker, sample, error)
                                  : learn(chunker, sample, error)))
        return false;
    chunker->guessed = chunker->part->decoder;
    *preamble = chunker->to_skip ? 0 : chunker->guessed->preamble;
    return true;
}

/* `within` counts the bytes that have been delivered from this chunk of the file. */
static bool add_record(Chunker *chunker, const RecordChunk *from, Unwrapped unwrapped,
                       uint64_t *within, Error *error)
{
    Part *part = chunker->part;
    Slice record = unwrapped.body;
    bool is_guessed = !unwrapped.decoder && !unwrapped.problem;
    chunker->converted.size = 0;
    if (is_guessed && !convert_record(chunker, &record, error))
        return false;
    size_t size = record.size, preamble = 0;
    *within += size;
    if (size && !chunker->has_record)
        identify_by_prefix(chunker, record.text, size);
    chunker->has_record |= size > 0;
    if (size && is_guessed && !chunker->guessed &&
        !learn_records(chunker, record, &preamble, error))
        return false;
    bool was_trained = chunker->to_skip && chunker->to_skip >= size;
    if (!skip(chunker, &record, error))
        return false;
    if (was_trained || chunker->is_skipped)
        return true;
    if (!claim(chunker, error))
        return false;
    bytes_append(&chunker->chunk->bytes, record.text, record.size);
    Span *span;
    if (unwrapped.problem)
        span = chunk_add_bad_span(chunker->chunk, part, unwrapped.problem);
    else if (chunker->converted.size && find_invalid(chunker, record.text, record.size))
        span = add_invalid_span(chunker, false);
    else
        span = chunk_add_span(chunker->chunk, part,
                              preamble >= record.size ? SPAN_PASSED : SPAN_RECORDS);
    span->decoder = is_guessed ? chunker->guessed : unwrapped.decoder;
    span->anchor = from->offset;
    span->within = *within - record.size;
    if (chunker->chunk->bytes.size >= CHUNK_SIZE)
        submit(chunker);
    return true;
}

static bool add_records(Chunker *chunker, RecordFile *file, RecordChunk *records, Error *error)
{
    for (uint64_t within = 0; records->count;) {
        Envelope envelope = {chunker->part, records->offset, recordio_take(records), {0}};
        Unwrapped record = {envelope.value, NULL, records->damage.data};
        if (!records->damage.size && !record_file_unwrap(file, &envelope, &record, error))
            return false;
        if (!add_record(chunker, records, record, &within, error))
            return false;
    }
    return true;
}

static void flush(void *chunker)
{
    if (((Chunker *)chunker)->chunk)
        submit(chunker);
}

static bool chunk_records(Chunker *chunker, RecordFile *file, RecordChunk *records, Error *error)
{
    Stream *stream = chunker->stream;
    const Part *part = chunker->part;
    bool may_seek = stream->file >= 0 && is_unchanged(part) && part->resume.anchor;
    while (!chunker->is_skipped) {
        if (may_seek && part->decoder && !chunker->has_seeked && chunker->to_skip) {
            chunker->has_seeked = true;
            chunker->to_skip = part->resume.within;
            if (!stream_seek(stream, part->resume.anchor, error))
                return fail(chunker, error);
        }
        if (chunker->chunk && stream->file < 0 && !stream_ahead_size(stream))
            submit(chunker);
        if (!record_file_read(file, stream, records, error))
            return fail(chunker, error);
        if (!records->count)
            return !chunker->to_skip || report_change(chunker, error);
        if (records->damage.size && !part->decoder)
            return error_set(error, "%s", records->damage.data), fail(chunker, error);
        if (!add_records(chunker, file, records, error))
            return false;
    }
    return true;
}

bool deliver_records(const Delivery *delivery, Stream *stream, Error *error)
{
    Chunker chunker = begin(delivery, stream, UNIT_RECORD);
    RecordFile file = {.messages = {.sink = delivery->sink, .flush = flush, .context = &chunker}};
    if (!record_file_recognise(stream, delivery->sink->config, &file.kind, error))
        return fail(&chunker, error);
    RecordChunk records = {0};
    bool cut = (chunker.part->resume.finished && is_unchanged(chunker.part)) ||
               chunk_records(&chunker, &file, &records, error);
    record_file_free(&file);
    bytes_free(&records.expanded);
    bytes_free(&records.damage);
    bytes_free(&chunker.converted);
    if (!cut && chunker.chunk)
        submit(&chunker);
    return cut && finish(&chunker, error);
}
