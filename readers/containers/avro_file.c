#include "readers/containers/avro_file.h"

#include "pipeline/base/memory.h"
#include "readers/containers/archive.h"
#include "readers/containers/messages.h"
#include "readers/formats/avro.h"
#include "readers/formats/varint.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <snappy-c.h>
#include <stdlib.h>

enum { MAGIC_SIZE = 4, STEP = 64 << 10 };

/* `expand` may stop once `out` has more than `most` bytes. It is NULL if blocks are stored plain.
 */
typedef struct AvroCodec {
    const char *name;
    bool (*expand)(Slice stored, size_t most, Bytes *out);
} AvroCodec;

static bool expand_deflate(Slice stored, size_t most, Bytes *out)
{
    struct inflate_state *state = memory_resize(NULL, 1, sizeof *state);
    isal_inflate_init(state);
    state->next_in = (uint8_t *)stored.text;
    state->avail_in = (uint32_t)stored.size;
    bool is_sound;
    do {
        state->next_out = (uint8_t *)bytes_reserve(out, STEP);
        state->avail_out = STEP;
        is_sound = isal_inflate(state) == ISAL_DECOMP_OK;
        out->size += STEP - state->avail_out;
    } while (is_sound && !state->avail_out && state->block_state != ISAL_BLOCK_FINISH &&
             out->size <= most);
    is_sound &= state->block_state == ISAL_BLOCK_FINISH;
    free(state);
    return is_sound;
}

/* The CRC-32 of the expanded bytes follows them, big-endian. */
static bool expand_snappy(Slice stored, size_t most, Bytes *out)
{
    uint32_t crc;
    size_t size;
    if (stored.size < sizeof crc)
        return false;
    stored.size -= sizeof crc;
    memcpy(&crc, slice_end(stored), sizeof crc);
    /* A valid block never expands 32-fold. */
    if (snappy_uncompressed_length(stored.text, stored.size, &size) != SNAPPY_OK ||
        size > 32 * stored.size)
        return false;
    if (size <= most &&
        snappy_uncompress(stored.text, stored.size, bytes_reserve(out, size), &size) != SNAPPY_OK)
        return false;
    out->size = size;
    return size <= most &&
           crc32_gzip_refl(0, (const unsigned char *)out->data, size) == __builtin_bswap32(crc);
}

/* For the codecs that libarchive recognises by their own headers. */
static bool expand_framed(Slice stored, size_t most, Bytes *out)
{
    Error ignored;
    Stream *memory = stream_create(sizeof *memory, NULL, NULL);
    bytes_append(&memory->ahead, stored.text, stored.size);
    memory->ended = true;
    Stream *plain = stream_decompress(memory, &ignored);
    ssize_t got = -1;
    while (plain && out->size <= most &&
           (got = stream_read(plain, bytes_reserve(out, STEP), STEP, &ignored)) > 0)
        out->size += (size_t)got;
    stream_close(plain);
    stream_close(memory);
    return got == 0;
}

static const AvroCodec CODECS[] = {{"null", NULL},
                                   {"deflate", expand_deflate},
                                   {"snappy", expand_snappy},
                                   {"zstandard", expand_framed},
                                   {"bzip2", expand_framed},
                                   {"xz", expand_framed}};

bool avro_file_recognise(const char *bytes, size_t size)
{
    return size >= MAGIC_SIZE && !memcmp(bytes, "Obj\1", MAGIC_SIZE);
}

bool avro_object_recognise(const char *bytes, size_t size)
{
    return size >= 2 && !memcmp(bytes, "\xc3\x01", 2);
}

void avro_file_free(AvroFile *file)
{
    avro_schema_free(&file->schema);
    bytes_free(&file->schema_text);
    bytes_free(&file->marker);
    bytes_free(&file->block);
}

static Slice ahead_of(const Stream *stream)
{
    return (Slice){stream_ahead(stream), stream_ahead_size(stream)};
}

static bool take_string(Slice *rest, Slice *text)
{
    int64_t size;
    return zigzag_take(rest, &size) && slice_take_bytes(rest, (uint64_t)size, text);
}

typedef struct Header {
    Slice schema, codec, sync;
} Header;

/* False if the bytes do not hold all of the header. */
static bool parse_header(Slice bytes, Header *header)
{
    Slice rest = slice_after(bytes, MAGIC_SIZE);
    *header = (Header){.codec = {"null", 4}};
    for (int64_t count, size; zigzag_take(&rest, &count);) {
        if (!count)
            return slice_take_bytes(&rest, AVRO_SYNC_SIZE, &header->sync);
        if (count < 0 && !zigzag_take(&rest, &size))
            return false;
        for (Slice key, value; count; count += count < 0 ? 1 : -1) {
            if (!take_string(&rest, &key) || !take_string(&rest, &value))
                return false;
            if (slice_is(key, "avro.schema"))
                header->schema = value;
            else if (slice_is(key, "avro.codec"))
                header->codec = value;
        }
    }
    return false;
}

static bool read_header(AvroFile *file, Stream *stream, Error *error)
{
    Header header;
    while (!parse_header(ahead_of(stream), &header)) {
        size_t size = stream_ahead_size(stream);
        if (size > LARGEST_SCHEMA)
            return error_set(error, "damaged: the Avro header is longer than 16 MB");
        if (stream->ended)
            return error_set(error, "truncated or damaged: the Avro header runs past the end");
        if (!stream_peek(stream, size < STEP ? size + 1 : 2 * size, error))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(CODECS); i++)
        if (slice_is(header.codec, CODECS[i].name))
            file->codec = &CODECS[i];
    if (!file->codec)
        return error_set(error,
                         "its Avro codec is \"%.*s\", and not deflate, snappy, zstandard, "
                         "bzip2 or xz",
                         (int)MINIMUM(header.codec.size, 40), header.codec.text);
    if (!header.schema.size)
        return error_set(error, "damaged: the Avro header has no schema");
    bytes_append(&file->schema_text, header.schema.text, header.schema.size);
    memcpy(file->sync, header.sync.text, AVRO_SYNC_SIZE);
    stream_drop(stream, (size_t)(slice_end(header.sync) - stream_ahead(stream)));
    return true;
}

static bool open_objects(AvroFile *file, const Config *config, Error *error)
{
    if (stated_schema_kind(config) != SCHEMA_AVRO)
        return error_usage(error, "it holds Avro's single-object messages, which need data.schema");
    return stated_schema_read(config, &file->schema_text, error) &&
           message_object_marker((Slice){file->schema_text.data, file->schema_text.size},
                                 &file->marker, error);
}

static bool open_file(AvroFile *file, const Config *config, Stream *stream, Error *error)
{
    bool is_container = avro_file_recognise(stream_ahead(stream), stream_ahead_size(stream));
    if (is_container ? !read_header(file, stream, error) : !open_objects(file, config, error))
        return false;
    if (!avro_schema_parse(&file->schema, (Slice){file->schema_text.data, file->schema_text.size},
                           error))
        return error_prefix(error, "its Avro schema");
    return true;
}

static bool fail_at(const RecordChunk *chunk, const char *kind, const char *what, Error *error)
{
    return error_set(error, "%s: the Avro block at byte %" PRIu64 " %s", kind, chunk->offset, what);
}

static bool refuse_large_block(const RecordChunk *chunk, const Config *config, Error *error)
{
    error_set(error, "the Avro block at byte %" PRIu64 " has more than %" PRIu64 " bytes",
              chunk->offset, config->data.max_record);
    return error_hint(error, "If it is not damaged, raise data.max_record.");
}

/* A block does not say where its records end, and most codecs have no checksum. So all of it is
 * checked before any of it is trained. */
static bool split_block(const AvroFile *file, Slice block, int64_t count, RecordChunk *chunk,
                        Error *error)
{
    Walk walk;
    walk_begin(&walk, block.size);
    for (int64_t i = 0; i < count; i++) {
        const char *start = block.text;
        if (!avro_skip(&walk, &file->schema.root, &block)) {
            char damage[200];
            walk_describe(&walk, damage, sizeof damage);
            return error_set(
                error, "damaged: the Avro block at byte %" PRIu64 ", its record %" PRId64 ": %s",
                chunk->offset, i + 1, damage);
        }
        if (start == block.text)
            return error_set(error, "its Avro records hold no values");
        record_chunk_add(chunk, slice_between(start, block.text));
    }
    return !block.size ||
           fail_at(chunk, "damaged", "has bytes after the records that it counts", error);
}

static bool read_block(AvroFile *file, const Config *config, Stream *stream, RecordChunk *chunk,
                       Error *error)
{
    int64_t count, size;
    Slice rest = ahead_of(stream);
    if (!zigzag_take(&rest, &count) || !zigzag_take(&rest, &size) || count < 0 || size < 0)
        return fail_at(chunk, "truncated or damaged", "does not start with a count and a size",
                       error);
    if ((uint64_t)size > config->data.max_record)
        return refuse_large_block(chunk, config, error);
    size_t start = stream_ahead_size(stream) - rest.size,
           end = start + (size_t)size + AVRO_SYNC_SIZE;
    if (!stream_peek(stream, end, error))
        return false;
    if (stream_ahead_size(stream) < end)
        return fail_at(chunk, "truncated", "runs past the end", error);
    Slice block = {stream_ahead(stream) + start, (size_t)size};
    if (memcmp(slice_end(block), file->sync, AVRO_SYNC_SIZE) != 0)
        return fail_at(chunk, "damaged", "does not end with the file's marker", error);
    stream_drop(stream, end);
    if (!count)
        return true;
    if (file->codec->expand) {
        file->block.size = 0;
        bool is_sound = file->codec->expand(block, config->data.max_record, &file->block);
        block = (Slice){file->block.data, file->block.size};
        file->block.size = 0;
        if (block.size > config->data.max_record)
            return refuse_large_block(chunk, config, error);
        if (!is_sound)
            return fail_at(chunk, "damaged", "does not decompress, or has the wrong checksum",
                           error);
    }
    return split_block(file, block, count, chunk, error);
}

/* Nothing gives the message's length, so more is read until it is whole. */
static bool read_object(AvroFile *file, const Config *config, Stream *stream, RecordChunk *chunk,
                        Error *error)
{
    size_t marker = file->marker.size;
    if (stream_ahead_size(stream) < marker ||
        memcmp(stream_ahead(stream), file->marker.data, marker) != 0)
        return error_set(error,
                         "the Avro message at byte %" PRIu64 " does not start with the "
                         "fingerprint of data.schema",
                         chunk->offset);
    for (;;) {
        size_t size = stream_ahead_size(stream);
        Slice body = slice_after(ahead_of(stream), marker), rest = body;
        Walk walk;
        walk_begin(&walk, size);
        if (avro_skip(&walk, &file->schema.root, &rest)) {
            record_chunk_add(chunk, slice_between(body.text, rest.text));
            stream_drop(stream, size - rest.size);
            return true;
        }
        if (stream->ended || size > config->data.max_record) {
            char damage[200];
            walk_describe(&walk, damage, sizeof damage);
            return error_set(error,
                             "truncated or damaged: the Avro message at byte %" PRIu64 ": %s",
                             chunk->offset, damage);
        }
        if (!stream_peek(stream, size < STEP ? size + 1 : 2 * size, error))
            return false;
    }
}

bool avro_file_read(AvroFile *file, const Config *config, Stream *stream, RecordChunk *chunk,
                    Error *error)
{
    if (!file->schema_text.size && !open_file(file, config, stream, error))
        return false;
    do {
        record_chunk_begin(chunk, stream->offset);
        if (!stream_peek(stream, file->marker.size ? file->marker.size : AVRO_SYNC_SIZE + 2, error))
            return false;
        if (!stream_ahead_size(stream))
            return true;
        if (!(file->marker.size ? read_object : read_block)(file, config, stream, chunk, error))
            return false;
    } while (!chunk->count);
    return true;
}
