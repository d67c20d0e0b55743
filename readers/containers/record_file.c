#include "readers/containers/record_file.h"

#include "pipeline/base/memory.h"
#include "readers/containers/registry_schema.h"
#include "readers/formats/formats.h"
#include "readers/formats/protobuf_wire.h"

#include <inttypes.h>
#include <isa-l/crc.h>

/* A TFRecord is a length of 8 bytes and its checksum, then the data and their checksum. */
enum { LENGTH_SIZE = 8, CRC_SIZE = 4, TFRECORD_HEADER_SIZE = LENGTH_SIZE + CRC_SIZE };

/* So many whole messages show that a file is not text. */
enum { CONVINCING_MESSAGES = 4 };

/* The masked CRC32C follows the bytes. */
static bool has_right_checksum(const char *bytes, size_t size)
{
    uint32_t crc = ~crc32_iscsi((unsigned char *)bytes, (int)size, UINT32_MAX), stored;
    memcpy(&stored, bytes + size, sizeof stored);
    return (crc >> 15 | crc << 17) + 0xa282ead8 == stored;
}

typedef enum Verdict { VERDICT_NO, VERDICT_UNSURE, VERDICT_YES } Verdict;

/* Whether a message that is cut short may yet turn out whole. */
static bool may_start_message(Slice start)
{
    WireValue value;
    while (wire_take(&start, &value))
        continue;
    if (!value.number)
        return start.size < LONGEST_VARINT;
    return value.type <= WIRE_BYTES || value.type == WIRE_FIXED32;
}

static Verdict judge_delimited(Slice rest, bool has_ended, const Config *config)
{
    bool is_stated = stated_schema_kind(config) == SCHEMA_PROTOBUF;
    size_t whole = 0;
    for (uint64_t size; whole < CONVINCING_MESSAGES && varint_take(&rest, &size);) {
        Slice message = {rest.text, MINIMUM(size, rest.size)};
        bool is_framed = size >= 5 && (!message.size || (unsigned char)*message.text <= 1);
        if (size > config->data.max_record || (!is_framed && !is_stated && size))
            return VERDICT_NO;
        if (size > rest.size) {
            if (!is_framed && !may_start_message(message))
                return VERDICT_NO;
            break;
        }
        if (is_framed ? !schema_id_of(message).size : !wire_is_message(message))
            return VERDICT_NO;
        whole += size > 0;
        rest = slice_after(rest, size);
    }
    if (whole == CONVINCING_MESSAGES)
        return VERDICT_YES;
    if (!has_ended)
        return VERDICT_UNSURE;
    return whole ? VERDICT_YES : VERDICT_NO;
}

static bool recognise_delimited(Stream *stream, const Config *config, bool *is_delimited,
                                Error *error)
{
    *is_delimited = string_equals(config->data.format, "protobuf");
    if (*is_delimited || config->data.format ||
        (!config->data.registry && stated_schema_kind(config) != SCHEMA_PROTOBUF))
        return true;
    for (;;) {
        size_t size = stream_ahead_size(stream);
        Verdict verdict =
            judge_delimited((Slice){stream_ahead(stream), size},
                            stream->ended || size > 2 * config->data.max_record, config);
        *is_delimited = verdict == VERDICT_YES;
        if (verdict != VERDICT_UNSURE)
            return true;
        if (!stream_peek(stream, size < SAMPLE_SIZE ? size + 1 : 2 * size, error))
            return false;
    }
}

RecordFileKind record_file_by_magic(const char *bytes, size_t size)
{
    if (recordio_recognise(bytes, size))
        return RECORDS_RECORDIO;
    if (size >= TFRECORD_HEADER_SIZE && has_right_checksum(bytes, LENGTH_SIZE))
        return RECORDS_TFRECORD;
    if (avro_file_recognise(bytes, size))
        return RECORDS_AVRO;
    return RECORDS_NONE;
}

bool record_file_recognise(Stream *stream, const Config *config, RecordFileKind *kind, Error *error)
{
    *kind = record_file_by_magic(stream_ahead(stream), stream_ahead_size(stream));
    bool is_delimited = false;
    if (!*kind && !recognise_delimited(stream, config, &is_delimited, error))
        return false;
    if (is_delimited)
        *kind = RECORDS_DELIMITED;
    else if (!*kind && avro_object_recognise(stream_ahead(stream), stream_ahead_size(stream)))
        *kind = RECORDS_AVRO;
    return true;
}

static bool fail_at(const RecordChunk *chunk, const char *kind, const char *what, Error *error)
{
    return error_set(error, "%s: the record at byte %" PRIu64 " %s", kind, chunk->offset, what);
}

/* Peeks at a record of this size, with the `framing` bytes around it. */
static bool peek_record(const Config *config, Stream *stream, const RecordChunk *chunk,
                        uint64_t size, size_t framing, Error *error)
{
    if (size > config->data.max_record) {
        error_set(error, "the record at byte %" PRIu64 " is longer than %" PRIu64 " bytes",
                  chunk->offset, config->data.max_record);
        return error_hint(error, "If it is not damaged, raise data.max_record.");
    }
    if (!stream_peek(stream, framing + size, error))
        return false;
    return stream_ahead_size(stream) >= framing + size ||
           fail_at(chunk, "truncated", "runs past the end", error);
}

static bool read_tfrecord(const Config *config, Stream *stream, RecordChunk *chunk, Error *error)
{
    if (!peek_record(config, stream, chunk, 0, TFRECORD_HEADER_SIZE, error))
        return false;
    if (!has_right_checksum(stream_ahead(stream), LENGTH_SIZE))
        return fail_at(chunk, "damaged", "has the wrong checksum of its length", error);
    uint64_t size;
    memcpy(&size, stream_ahead(stream), sizeof size);
    if (!peek_record(config, stream, chunk, size, TFRECORD_HEADER_SIZE + CRC_SIZE, error))
        return false;
    Slice record = {stream_ahead(stream) + TFRECORD_HEADER_SIZE, size};
    if (!has_right_checksum(record.text, size))
        return fail_at(chunk, "damaged", "has the wrong checksum", error);
    record_chunk_add(chunk, record);
    stream_drop(stream, TFRECORD_HEADER_SIZE + size + CRC_SIZE);
    return true;
}

static bool read_delimited(const Config *config, Stream *stream, RecordChunk *chunk, Error *error)
{
    uint64_t size;
    Slice rest;
    for (;;) {
        rest = (Slice){stream_ahead(stream), stream_ahead_size(stream)};
        if (varint_take(&rest, &size))
            break;
        if (rest.size >= LONGEST_VARINT)
            return fail_at(chunk, "damaged", "does not start with a length", error);
        if (!peek_record(config, stream, chunk, 0, rest.size + 1, error))
            return false;
    }
    size_t start = stream_ahead_size(stream) - rest.size;
    if (!peek_record(config, stream, chunk, size, start, error))
        return false;
    record_chunk_add(chunk, (Slice){stream_ahead(stream) + start, size});
    stream_drop(stream, start + size);
    return true;
}

bool record_file_read(RecordFile *file, Stream *stream, RecordChunk *chunk, Error *error)
{
    const Config *config = file->messages.sink->config;
    if (file->kind == RECORDS_RECORDIO)
        return recordio_read(stream, chunk, error);
    if (file->kind == RECORDS_AVRO)
        return avro_file_read(&file->avro, config, stream, chunk, error);
    record_chunk_begin(chunk, stream->offset);
    if (!stream_peek(stream, 1, error))
        return false;
    if (!stream_ahead_size(stream))
        return true;
    if (file->kind == RECORDS_TFRECORD)
        return read_tfrecord(config, stream, chunk, error);
    return read_delimited(config, stream, chunk, error);
}

bool record_file_unwrap(RecordFile *file, const Envelope *envelope, Unwrapped *record, Error *error)
{
    Sink *sink = file->messages.sink;
    bool is_avro = file->kind == RECORDS_AVRO;
    if (!is_avro &&
        (file->kind != RECORDS_TFRECORD || string_equals(sink->config->data.format, "protobuf")))
        return message_unwrap(&file->messages, envelope, record, error);
    Slice body = is_avro ? envelope->value : message_never_empty(envelope->value);
    if (!file->decoder) {
        Slice schema = {file->avro.schema_text.data, file->avro.schema_text.size};
        file->decoder =
            message_open_decoder(sink, envelope->part, is_avro ? &format_avro : &format_tfrecord,
                                 is_avro ? schema : body, error);
    }
    *record = (Unwrapped){body, file->decoder, NULL};
    return file->decoder;
}

void record_file_free(RecordFile *file)
{
    message_reader_free(&file->messages);
    avro_file_free(&file->avro);
}
