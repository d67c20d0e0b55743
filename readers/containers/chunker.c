#include "readers/containers/deliver.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/containers/recordio.h"
#include "readers/formats/lod_tensor.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SAMPLE_LINES = 3, OPENING_SIZE = 4096 };

typedef struct Cutter {
    const Delivery *delivery;
    Stream *stream;
    Part *part;
    Chunk *chunk;      /* claimed, or NULL */
    uint64_t to_skip;  /* trained bytes that are still to be passed over */
    uint64_t checksum; /* of those passed over */
    bool sought;       /* and that cannot be checked, since they do not start at the beginning */
    bool abandoned;    /* it was finished, and has since become something else */
    Bytes converted;   /* a recordio record in UTF-8 */
} Cutter;

static bool fail(const Cutter *cutter, Error *error)
{
    return error_prefix(error, "%s", cutter->delivery->label);
}

static Cutter begin(const Delivery *delivery, Stream *stream, Unit unit)
{
    Part *part = delivery->sink->begin(delivery->sink, delivery->name, delivery->label);
    uint64_t stamp = delivery->input->stamp;
    part->unit = unit;
    /* Offsets in a file and in what is made from it must never be taken for one another. */
    part->stamp = stream->file >= 0 || !stamp ? stamp : ~stamp;
    return (Cutter){
        .delivery = delivery, .stream = stream, .part = part, .to_skip = part->resume.bytes};
}

static bool is_unchanged(const Part *part)
{
    return part->stamp && part->stamp == part->resume.stamp;
}

/* Stdin has no identity but its content. If all of it was trained, and now it opens differently,
 * it is new. */
static void know_by_opening(Cutter *cutter, const char *bytes, size_t size)
{
    Part *part = cutter->part;
    size = MINIMUM(size, OPENING_SIZE);
    if (!cutter->delivery->input->once)
        return;
    if (part->resume.finished &&
        (!part->resume.bytes ||
         part->resume.stamp != cursor_checksum(0, bytes, MINIMUM(size, part->resume.bytes)))) {
        log_info("%s brings other data than last time", part->label);
        part->resume = (Cursor){0};
        cutter->to_skip = 0;
    }
    part->stamp = cursor_checksum(0, bytes, size);
}

static bool claim(Cutter *cutter, Error *error)
{
    if (!cutter->chunk)
        cutter->chunk = cutter->delivery->sink->claim(cutter->delivery->sink);
    return cutter->chunk || error_set(error, "stopped");
}

static void submit(Cutter *cutter)
{
    cutter->chunk->progress = cutter->delivery->outermost->offset - cutter->delivery->input->first;
    cutter->delivery->sink->submit(cutter->delivery->sink, cutter->chunk);
    cutter->chunk = NULL;
}

static bool finish(Cutter *cutter, Error *error)
{
    if (!claim(cutter, error))
        return false;
    chunk_add_span(cutter->chunk, cutter->part, SPAN_END);
    submit(cutter);
    return true;
}

static bool report_change(Cutter *cutter, Error *error)
{
    Part *part = cutter->part;
    if (part->resume.finished) {
        log_warning("%s has changed since it was trained, and is passed over. To train on it as "
                    "it is now, give it a new name.",
                    part->label);
        part->stamp = part->resume.stamp;
        return cutter->abandoned = true;
    }
    error_usage(error, "%s: the %" PRIu64 " bytes of it that were trained are no longer the same",
                part->label, part->resume.bytes);
    return error_hint(error, "Put it back as it was, go on without it (--continue), or start over "
                             "(--fresh).");
}

/* Passes over what was trained of these bytes. */
static bool skip(Cutter *cutter, Slice *bytes, Error *error)
{
    size_t size = MINIMUM(bytes->size, cutter->to_skip);
    cutter->checksum = cursor_checksum(cutter->checksum, bytes->text, size);
    cutter->to_skip -= size;
    *bytes = (Slice){bytes->text + size, bytes->size - size};
    return !size || cutter->to_skip || cutter->sought ||
           cutter->checksum == cutter->part->resume.checksum || report_change(cutter, error);
}

static bool learn(Cutter *cutter, Sample sample, Error *error)
{
    sample.name = cutter->part->label;
    return cutter->delivery->sink->learn(cutter->delivery->sink, cutter->part, &sample, error);
}

static uint64_t longest_record(const Cutter *cutter)
{
    return cutter->delivery->sink->config->data.max_record;
}

static bool refuse_long_record(const Cutter *cutter, uint64_t offset, Error *error)
{
    error_set(error, "the record at byte %" PRIu64 " is longer than %" PRIu64 " bytes", offset,
              longest_record(cutter));
    return error_hint(error, "If it really is one record, raise data.max_record.");
}

/* Its size depends on the content alone, and not on how the bytes arrive, unless someone waits. */
static bool take_sample(Cutter *cutter, Sample *sample, Error *error)
{
    Stream *stream = cutter->stream;
    const Sink *sink = cutter->delivery->sink;
    bool hurried = sink->eager && stream->file < 0;
    size_t enough = hurried ? 1 : SAMPLE_LINES, lines = 0, searched = 0;
    for (size_t wanted = hurried ? 1 : SAMPLE_SIZE;;) {
        if (!stream_peek(stream, wanted, error))
            return false;
        size_t size = stream_ahead_size(stream);
        *sample = (Sample){.bytes = stream_ahead(stream),
                           .size = hurried ? size : MINIMUM(size, wanted),
                           .whole = size < wanted};
        for (; searched < sample->size && lines < enough; searched++) {
            lines += sample->bytes[searched] == '\n';
            if (!lines && searched == longest_record(cutter))
                return refuse_long_record(cutter, 0, error);
        }
        if (sample->whole || wanted > longest_record(cutter) || lines == enough)
            return true;
        wanted = hurried ? size + 1 : 2 * wanted;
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
static bool enter_converted_piece(Cutter *cutter, Error *error)
{
    Stream *stream = cutter->stream;
    const Input *input = cutter->delivery->input;
    const Decoder *decoder = cutter->part->decoder;
    if (!stream_convert_range(stream, 0, input->first, error) ||
        !stream_peek(stream, decoder ? decoder->preamble : 0, error))
        return false;
    size_t before = stream_ahead_size(stream);
    if (!stream_convert_range(stream, input->first, input->end ? input->end : UINT64_MAX, error))
        return false;
    stream->offset = before;
    return true;
}

static bool enter_piece(Cutter *cutter, Error *error)
{
    const Input *input = cutter->delivery->input;
    if ((input->first || input->end) && stream_is_converted_file(cutter->stream))
        return enter_converted_piece(cutter, error);
    return !input->first || stream_seek(cutter->stream, input->first, error);
}

static bool resume_text(Cutter *cutter, Error *error)
{
    Stream *stream = cutter->stream;
    const Input *input = cutter->delivery->input;
    if (cutter->to_skip && stream->file >= 0 && !input->once && is_unchanged(cutter->part))
        return stream_seek(stream, input->first + cutter->to_skip, error) || fail(cutter, error);
    if (!enter_piece(cutter, error))
        return fail(cutter, error);
    char last = '\n';
    while (cutter->to_skip) {
        if (!stream_peek(stream, 1, error))
            return fail(cutter, error);
        Slice bytes = {stream_ahead(stream), stream_ahead_size(stream)};
        if (!bytes.size)
            return report_change(cutter, error);
        if (!skip(cutter, &bytes, error))
            return false;
        last = bytes.text[-1];
        stream_drop(stream, (size_t)(bytes.text - stream_ahead(stream)));
    }
    if (last == '\n' || cutter->abandoned)
        return true;

    /* The last trained record had no newline, so it must not have grown since. */
    if (!stream_peek(stream, 1, error))
        return fail(cutter, error);
    return !stream_ahead_size(stream) || strchr("\r\n", *stream_ahead(stream)) ||
           report_change(cutter, error);
}

/* The length of the chunk's whole records, up to the first that is too long. */
static size_t measure_records(const Cutter *cutter)
{
    const Bytes *bytes = &cutter->chunk->bytes;
    const Decoder *decoder = cutter->part->decoder;
    for (size_t whole = 0;;) {
        size_t left = bytes->size - whole, shown = MINIMUM(left, longest_record(cutter) + 1);
        size_t size = decoder->format->boundary(decoder, bytes->data + whole, shown);
        whole += size;
        if (!size || shown == left)
            return whole;
    }
}

/* Reads until the chunk holds a whole record or the stream ends, and gives their length. */
static bool read_records(Cutter *cutter, size_t *whole, Error *error)
{
    Bytes *bytes = &cutter->chunk->bytes;
    uint64_t longest = longest_record(cutter);
    uint64_t end = stream_is_converted_file(cutter->stream) ? 0 : cutter->delivery->input->end;
    for (*whole = 0; !*whole;) {
        size_t room = longest - MINIMUM(bytes->size, longest);
        size_t step = MAXIMUM(CHUNK_SIZE, MINIMUM(bytes->size, room));
        step = end ? MINIMUM(step, end - MINIMUM(cutter->stream->offset, end)) : step;
        char *fresh = bytes_reserve(bytes, step);
        ssize_t got = stream_read(cutter->stream, fresh, step, error);
        if (got < 0)
            return false;
        bytes->size += (size_t)got;
        if (!got && bytes->size <= longest)
            return *whole = bytes->size, true;

        /* A pipe brings a long record in many pieces, and only one with a newline can end it. */
        if (bytes->size > longest || memchr(fresh, '\n', (size_t)got))
            *whole = measure_records(cutter);
        if (!*whole && bytes->size > longest)
            return refuse_long_record(cutter, cutter->stream->offset - bytes->size, error);
    }
    return true;
}

static bool pass_preamble(Cutter *cutter, Error *error)
{
    Stream *stream = cutter->stream;
    size_t preamble = cutter->part->decoder->preamble;
    size_t size = stream->offset < preamble ? preamble - stream->offset : 0;
    if (!stream_peek(stream, size, error) || !claim(cutter, error))
        return false;
    size = MINIMUM(size, stream_ahead_size(stream));
    bytes_append(&cutter->chunk->bytes, stream_ahead(stream), size);
    stream_drop(stream, size);
    chunk_add_span(cutter->chunk, cutter->part, SPAN_PASSED);
    submit(cutter);
    return true;
}

static const char *find_invalid(const Cutter *cutter, const char *text, size_t size)
{
    return cutter->delivery->sink->config->data.encoding ? memchr(text, INVALID_MARK, size) : NULL;
}

/* Ends a span at `end`, which may lie before the end of the chunk. */
static void add_span_until(Cutter *cutter, SpanKind kind, size_t end)
{
    chunk_add_span(cutter->chunk, cutter->part, kind)->end = (uint32_t)end;
}

static Span *add_invalid_span(Cutter *cutter, bool is_in_target)
{
    char *reason = encoding_describe_invalid(cutter->delivery->sink->config->data.encoding);
    char *placed =
        is_in_target ? string_format("its translation in %s: %s", cutter->delivery->target, reason)
                     : NULL;
    Span *span = chunk_add_bad_span(cutter->chunk, cutter->part, placed ? placed : reason);
    free(placed);
    free(reason);
    return span;
}

/* The end of the record that starts at `start` and includes the byte at `inside`. */
static size_t find_record_end(const Cutter *cutter, size_t start, size_t inside)
{
    const Bytes *bytes = &cutter->chunk->bytes;
    const Decoder *decoder = cutter->part->decoder;
    for (const char *newline;
         (newline = memchr(bytes->data + inside, '\n', bytes->size - inside));) {
        inside = (size_t)(newline + 1 - bytes->data);
        size_t size = inside - start;
        if (decoder->format->boundary(decoder, bytes->data + start, size) == size)
            return inside;
    }
    return bytes->size;
}

/* Adds spans for the chunk's records. Each one with bytes that were invalid becomes a bad record.
 */
static void add_record_spans(Cutter *cutter)
{
    const char *text = cutter->chunk->bytes.data;
    const Decoder *decoder = cutter->part->decoder;
    size_t done = 0, size = cutter->chunk->bytes.size;
    for (const char *mark; (mark = find_invalid(cutter, text + done, size - done));) {
        size_t at = (size_t)(mark - text);
        size_t start = done + decoder->format->boundary(decoder, text + done, at - done);
        if (start > done)
            add_span_until(cutter, SPAN_RECORDS, start);
        done = find_record_end(cutter, start, at);
        bool is_in_target = cutter->delivery->target && memchr(text + start, '\t', at - start);

        /* The record's newline goes in a passed span, whose lines the loader counts. */
        add_invalid_span(cutter, is_in_target)->end = (uint32_t)(done - (text[done - 1] == '\n'));
        add_span_until(cutter, SPAN_PASSED, done);
    }
    if (done < size)
        add_span_until(cutter, SPAN_RECORDS, size);
}

/* The number of the first line with invalid bytes among the sample's first `size` bytes, or 0. */
static size_t find_invalid_line(const Cutter *cutter, Sample sample, size_t size)
{
    const char *mark = find_invalid(cutter, sample.bytes, MINIMUM(size, sample.size));
    if (!mark)
        return 0;
    size_t line = 1;
    for (const char *at = sample.bytes; at < mark; at++)
        line += *at == '\n';
    return line;
}

/* A header or title is not a record, so invalid bytes in it cannot be skipped as a bad record. */
static bool learn_text(Cutter *cutter, Sample sample, Error *error)
{
    const char *encoding = cutter->delivery->sink->config->data.encoding;
    bool learned = learn(cutter, sample, error);
    size_t line =
        find_invalid_line(cutter, sample, learned ? cutter->part->decoder->preamble : sample.size);
    if (!line)
        return learned;
    if (!learned)
        return error_hint(error,
                          "Line %zu has bytes that are not valid in %s. Check data.encoding.", line,
                          encoding);
    char *reason = encoding_describe_invalid(encoding);
    error_set(error, "%s:%zu: %s", cutter->delivery->label, line, reason);
    free(reason);
    return false;
}

static bool cut_text(Cutter *cutter, Error *error)
{
    Bytes carried = {0};
    bool going = pass_preamble(cutter, error);
    bytes_reserve(&carried, 0);
    for (size_t whole = 1; going && whole && (going = claim(cutter, error));) {
        Bytes *bytes = &cutter->chunk->bytes;
        bytes_append(bytes, carried.data, carried.size);
        if (!(going = read_records(cutter, &whole, error)) || !whole)
            break;
        carried.size = 0;
        bytes_append(&carried, bytes->data + whole, bytes->size - whole);
        bytes->size = whole;
        add_record_spans(cutter);
        submit(cutter);
    }
    bytes_free(&carried);
    return going || fail(cutter, error);
}

bool deliver_text(const Delivery *delivery, Stream *stream, Error *error)
{
    Cutter cutter = begin(delivery, stream, UNIT_LINE);
    if (cutter.part->resume.finished && is_unchanged(cutter.part))
        return finish(&cutter, error);
    Sample sample;
    if (!take_sample(&cutter, &sample, error))
        return fail(&cutter, error);
    know_by_opening(&cutter, sample.bytes, sample.size);
    bool is_empty = is_all_blank(&sample) && !cutter.to_skip;
    if (is_empty)
        return finish(&cutter, error);

    /* That it has changed says more than that its new content does not suit. */
    Error unsuitable;
    bool learned = learn_text(&cutter, sample, &unsuitable);
    if (!resume_text(&cutter, error))
        return false;
    if (!learned && !cutter.abandoned)
        return *error = unsuitable, false;
    return (cutter.abandoned || cut_text(&cutter, error)) && finish(&cutter, error);
}

/* Converts a record from data.encoding, unless it is binary. */
static bool convert_record(Cutter *cutter, const RecordChunk *from, Slice *record, Error *error)
{
    const char *encoding = cutter->delivery->sink->config->data.encoding;
    cutter->converted.size = 0;
    if (!encoding || from->damage.size || !record->size)
        return true;
    if (lod_tensor_is_record(*record)) {
        if (!cutter->part->decoder)
            log_once("data.encoding does not apply to records of tensors");
        return true;
    }
    if (!encoding_convert(encoding, record->text, record->size, &cutter->converted, error))
        return fail(cutter, error);
    *record = (Slice){cutter->converted.data, cutter->converted.size};
    return true;
}

static bool add_record(Cutter *cutter, const RecordChunk *from, Slice record, uint64_t within,
                       Error *error)
{
    Part *part = cutter->part;
    size_t size = record.size, preamble = 0;
    if (size && !part->decoder) {
        know_by_opening(cutter, record.text, size);
        Sample sample = {.bytes = record.text, .size = size, .whole = true, .framed = true};
        if (!(cutter->converted.size ? learn_text(cutter, sample, error)
                                     : learn(cutter, sample, error)))
            return false;
        preamble = cutter->to_skip ? 0 : part->decoder->preamble;
    }
    bool was_trained = cutter->to_skip && cutter->to_skip >= size;
    if (!skip(cutter, &record, error))
        return false;
    if (was_trained || cutter->abandoned)
        return true;
    if (!claim(cutter, error))
        return false;
    bytes_append(&cutter->chunk->bytes, record.text, record.size);
    Span *span;
    if (from->damage.size)
        span = chunk_add_bad_span(cutter->chunk, part, from->damage.data);
    else if (cutter->converted.size && find_invalid(cutter, record.text, record.size))
        span = add_invalid_span(cutter, false);
    else
        span = chunk_add_span(cutter->chunk, part,
                              preamble >= record.size ? SPAN_PASSED : SPAN_RECORDS);
    span->anchor = from->offset;
    span->within = within + size - record.size;
    if (cutter->chunk->bytes.size >= CHUNK_SIZE)
        submit(cutter);
    return true;
}

static bool cut_records(Cutter *cutter, RecordChunk *records, Error *error)
{
    Stream *stream = cutter->stream;
    const Part *part = cutter->part;
    bool may_seek = stream->file >= 0 && is_unchanged(part) && part->resume.anchor;
    while (!cutter->abandoned) {
        if (may_seek && part->decoder && !cutter->sought && cutter->to_skip) {
            cutter->sought = true;
            cutter->to_skip = part->resume.within;
            if (!stream_seek(stream, part->resume.anchor, error))
                return fail(cutter, error);
        }
        if (cutter->chunk && stream->file < 0 && !stream_ahead_size(stream))
            submit(cutter);
        if (!recordio_read(stream, records, error))
            return fail(cutter, error);
        if (!records->count)
            return !cutter->to_skip || report_change(cutter, error);
        if (records->damage.size && !part->decoder)
            return error_set(error, "%s", records->damage.data), fail(cutter, error);
        for (size_t within = 0; records->count;) {
            Slice record = recordio_take(records);
            if (!convert_record(cutter, records, &record, error) ||
                !add_record(cutter, records, record, within, error))
                return false;
            within += record.size;
        }
    }
    return true;
}

bool deliver_records(const Delivery *delivery, Stream *stream, Error *error)
{
    Cutter cutter = begin(delivery, stream, UNIT_RECORD);
    RecordChunk records = {0};
    bool cut = (cutter.part->resume.finished && is_unchanged(cutter.part)) ||
               cut_records(&cutter, &records, error);
    bytes_free(&records.expanded);
    bytes_free(&records.damage);
    bytes_free(&cutter.converted);
    if (!cut && cutter.chunk)
        submit(&cutter);
    return cut && finish(&cutter, error);
}
