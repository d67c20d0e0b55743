#include "readers/containers/recordio.h"

#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <snappy-c.h>

static const uint32_t MAGIC = 0x01020304, MXNET_MAGIC = 0xced7230a;
enum { HEADER_SIZE = 20, MXNET_HEADER_SIZE = 8, MXNET_LABEL_SIZE = 24 };
enum { COMPRESSOR_NONE, COMPRESSOR_SNAPPY, COMPRESSOR_GZIP };

static uint32_t load(const char *bytes, size_t size)
{
    uint32_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static Slice after(Slice slice, size_t size)
{
    return (Slice){slice.text + size, slice.size - size};
}

static uint32_t crc32_of(Slice bytes)
{
    return crc32_gzip_refl(0, (const unsigned char *)bytes.text, bytes.size);
}

static uint32_t crc32c_of(Slice bytes)
{
    return ~crc32_iscsi((unsigned char *)bytes.text, (int)bytes.size, UINT32_MAX);
}

static bool append_snappy_block(Slice block, Bytes *out)
{
    size_t size;
    /* A valid block never expands 32-fold. The check stops a small file from claiming much
     * memory. */
    if (snappy_uncompressed_length(block.text, block.size, &size) != SNAPPY_OK ||
        size > 32 * block.size || out->size + size > RECORDIO_LARGEST_CHUNK ||
        snappy_uncompress(block.text, block.size, bytes_reserve(out, size), &size) != SNAPPY_OK)
        return false;
    out->size += size;
    return true;
}

static bool append_checked(Slice data, bool compressed, uint32_t masked_crc, Bytes *out)
{
    size_t start = out->size;
    if (!compressed)
        bytes_append(out, data.text, data.size);
    else if (!append_snappy_block(data, out))
        return false;
    uint32_t crc = crc32c_of((Slice){out->data + start, out->size - start});
    return (crc >> 15 | crc << 17) + 0xa282ead8 == masked_crc;
}

/* Each block has a type byte, a big-endian length and checksum, and the data. The header "snappy\0"
 * may come between blocks. */
static bool expand_fluid_snappy(Slice stored, Bytes *out)
{
    while (stored.size >= 7) {
        bool opener = !memcmp(stored.text, "snappy", 7);
        size_t size = opener ? 0 : __builtin_bswap16((uint16_t)load(stored.text + 1, 2));
        if (!opener && (size > stored.size - 7 || (uint8_t)*stored.text > 1 ||
                        !append_checked((Slice){stored.text + 7, size}, *stored.text,
                                        __builtin_bswap32(load(stored.text + 3, 4)), out)))
            return false;
        stored = after(stored, 7 + size);
    }
    return !stored.size;
}

/* Snappy's own framing: a kind, a 3-byte length, and for data a checksum first. */
static bool expand_framed_snappy(Slice stored, Bytes *out)
{
    while (stored.size >= 4) {
        uint8_t kind = (uint8_t)*stored.text;
        size_t size = load(stored.text + 1, 3);
        if (size > stored.size - 4 ||
            (kind < 0x80 && (kind > 1 || size < 4 ||
                             !append_checked((Slice){stored.text + 8, size - 4}, kind == 0,
                                             load(stored.text + 4, 4), out))))
            return false;
        stored = after(stored, 4 + size);
    }
    return !stored.size;
}

static bool expand_gzip(Slice stored, Bytes *out)
{
    enum { STEP = 64 << 10 };
    Stream *memory = stream_create(sizeof *memory, NULL, NULL), *plain = stream_gunzip(memory);
    bytes_append(&memory->ahead, stored.text, stored.size);
    memory->ended = true;
    Error ignored;
    ssize_t got;
    while ((got = stream_read(plain, bytes_reserve(out, STEP), STEP, &ignored)) > 0 &&
           out->size <= RECORDIO_LARGEST_CHUNK)
        out->size += (size_t)got;
    stream_close(plain);
    stream_close(memory);
    return got == 0;
}

/* The dialects share a magic number, but order the header's other four words differently. The first
 * four members are the indexes of those words. */
typedef struct Dialect {
    size_t count, checksum, compressor, size;
    uint32_t first_compressor;
    uint32_t (*crc)(Slice bytes);
    bool (*expand_snappy)(Slice stored, Bytes *out);
} Dialect;

static const Dialect DIALECTS[] = {
    {1, 2, 3, 4, 0, crc32_of, expand_fluid_snappy},  /* Fluid */
    {4, 1, 2, 3, 0, crc32_of, expand_framed_snappy}, /* Go */
    {1, 2, 3, 4, 1, crc32c_of, append_snappy_block}, /* pyrecordio */
};

static bool fail_at(const RecordChunk *chunk, Error *error, const char *kind, const char *what)
{
    return error_set(error, "%s: the recordio chunk at byte %" PRIu64 " %s", kind, chunk->offset,
                     what);
}

static bool open_payload(RecordChunk *chunk, const Dialect *dialect, uint32_t compressor,
                         Slice stored, Error *error)
{
    chunk->rest = stored;
    if (compressor != COMPRESSOR_NONE) {
        if (!(compressor == COMPRESSOR_GZIP ? expand_gzip
                                            : dialect->expand_snappy)(stored, &chunk->expanded))
            return fail_at(chunk, error, "damaged", "does not decompress, or not within 256 MiB");
        chunk->rest = (Slice){chunk->expanded.data, chunk->expanded.size};
    }
    size_t count = 0;
    Slice rest = chunk->rest;
    for (; rest.size >= 4 && load(rest.text, 4) <= rest.size - 4; count++)
        rest = after(rest, 4 + (size_t)load(rest.text, 4));
    return (count && count == chunk->count && !rest.size) ||
           fail_at(chunk, error, "damaged", "does not hold the records that its header counts");
}

/* Skips a chunk with a wrong checksum. Its header is trusted only if the size in it leads to the
 * next chunk's magic number, or to the end of the stream. */
static bool skip_damaged(Stream *stream, RecordChunk *chunk, const uint32_t *words, Error *error)
{
    size_t size = words[chunk->dialect->size], end = HEADER_SIZE + size;
    if (size > RECORDIO_LARGEST_CHUNK || !stream_peek(stream, end + sizeof MAGIC, &(Error){0}))
        return false;
    size_t ahead = stream_ahead_size(stream), count = words[chunk->dialect->count];
    if (!count || count > size ||
        (ahead != end &&
         (ahead < end + sizeof MAGIC || load(stream_ahead(stream) + end, 4) != MAGIC)))
        return false;
    chunk->rest = (Slice){stream_ahead(stream) + HEADER_SIZE, size};
    chunk->count = count;
    stream_drop(stream, end);
    bytes_print(&chunk->damage, "%s", error->message);
    return true;
}

static bool read_paddle(Stream *stream, RecordChunk *chunk, Error *error)
{
    uint32_t words[HEADER_SIZE / 4];
    memcpy(words, stream_ahead(stream), sizeof words);
    bool plausible = false, present = false;
    for (const Dialect *dialect = DIALECTS; dialect < DIALECTS + COUNT_OF(DIALECTS); dialect++) {
        uint32_t compressor = words[dialect->compressor] - dialect->first_compressor;
        size_t size = words[dialect->size];
        if (compressor > COMPRESSOR_GZIP || size > RECORDIO_LARGEST_CHUNK)
            continue;
        plausible = true;
        if (!stream_peek(stream, HEADER_SIZE + size, error))
            return false;
        if (stream_ahead_size(stream) < HEADER_SIZE + size)
            continue;
        present = true;
        Slice stored = {stream_ahead(stream) + HEADER_SIZE, size};
        if (dialect->crc(stored) == words[dialect->checksum]) {
            stream_drop(stream, HEADER_SIZE + size);
            chunk->count = words[dialect->count];
            chunk->dialect = dialect;
            return open_payload(chunk, dialect, compressor, stored, error);
        }
    }
    if (present) {
        fail_at(chunk, error, "damaged", "has the wrong checksum");
        return chunk->dialect && skip_damaged(stream, chunk, words, error);
    }
    if (plausible)
        return fail_at(chunk, error, "truncated", "runs past the end");
    return fail_at(chunk, error, "damaged", "is in no known dialect, or is larger than 256 MiB");
}

/* The size of the header that mx.recordio.pack puts before a line of text: a count of extra labels,
 * a label and two ids. 0 if the record has no such header. */
static size_t mxnet_label_size(Slice record)
{
    if (record.size < MXNET_LABEL_SIZE)
        return 0;
    size_t size = MXNET_LABEL_SIZE + 4 * (size_t)load(record.text, 4);
    return size <= record.size && !memchr(record.text + size, 0, record.size - size) ? size : 0;
}

/* MXNet splits a record wherever it contains the magic number, and leaves that number out. This
 * joins the pieces again. */
static bool read_mxnet(Stream *stream, RecordChunk *chunk, Error *error)
{
    enum { WHOLE, FIRST, MIDDLE, LAST };
    Bytes *out = &chunk->expanded;
    bytes_append(out, "size", 4);
    for (bool continued = false, more = true; more; continued = true) {
        if (!stream_peek(stream, MXNET_HEADER_SIZE, error))
            return false;
        if (stream_ahead_size(stream) < MXNET_HEADER_SIZE)
            return fail_at(chunk, error, "truncated", "runs past the end");
        uint32_t word = load(stream_ahead(stream) + 4, 4), piece = word >> 29;
        size_t size = word & ((1U << 29) - 1), stored = MXNET_HEADER_SIZE + round_up(size, 4);
        if (load(stream_ahead(stream), 4) != MXNET_MAGIC || piece > LAST ||
            continued != (piece >= MIDDLE) || out->size + size > RECORDIO_LARGEST_CHUNK)
            return fail_at(chunk, error, "damaged", "is out of order, or is larger than 256 MiB");
        if (!stream_peek(stream, stored, error))
            return false;
        if (stream_ahead_size(stream) < stored)
            return fail_at(chunk, error, "truncated", "runs past the end");
        bytes_append(out, &MXNET_MAGIC, continued ? sizeof MXNET_MAGIC : 0);
        bytes_append(out, stream_ahead(stream) + MXNET_HEADER_SIZE, size);
        stream_drop(stream, stored);
        more = piece == FIRST || piece == MIDDLE;
    }
    size_t skip = mxnet_label_size((Slice){out->data + 4, out->size - 4});
    memcpy(out->data + skip, &(uint32_t){(uint32_t)(out->size - 4 - skip)}, 4);
    chunk->rest = (Slice){out->data + skip, out->size - skip};
    chunk->count = 1;
    return true;
}

bool recordio_recognise(const char *bytes, size_t size)
{
    return size >= 4 && (load(bytes, 4) == MAGIC || load(bytes, 4) == MXNET_MAGIC);
}

void record_chunk_begin(RecordChunk *chunk, uint64_t offset)
{
    chunk->offset = offset;
    chunk->count = chunk->expanded.size = chunk->damage.size = 0;
    bytes_reserve(&chunk->expanded, 0);
}

void record_chunk_add(RecordChunk *chunk, Slice record)
{
    char *to = bytes_reserve(&chunk->expanded, 4 + record.size);
    memcpy(to, &(uint32_t){(uint32_t)record.size}, 4);
    memcpy(to + 4, record.text, record.size);
    chunk->expanded.size += 4 + record.size;
    chunk->rest = (Slice){chunk->expanded.data, chunk->expanded.size};
    chunk->count++;
}

bool recordio_read(Stream *stream, RecordChunk *chunk, Error *error)
{
    record_chunk_begin(chunk, stream->offset);
    if (!stream_peek(stream, HEADER_SIZE, error))
        return false;
    size_t size = stream_ahead_size(stream);
    if (size >= 4 && !recordio_recognise(stream_ahead(stream), size))
        return fail_at(chunk, error, "damaged", "does not start with the magic number");
    if (size >= 4 && load(stream_ahead(stream), 4) == MXNET_MAGIC)
        return read_mxnet(stream, chunk, error);
    if (size >= HEADER_SIZE)
        return read_paddle(stream, chunk, error);
    return !size || fail_at(chunk, error, "truncated", "runs past the end");
}

Slice recordio_take(RecordChunk *chunk)
{
    size_t prefix = chunk->damage.size ? 0 : 4;
    Slice record = {chunk->rest.text + prefix,
                    prefix ? load(chunk->rest.text, 4) : chunk->rest.size / chunk->count};
    chunk->rest = after(chunk->rest, prefix + record.size);
    chunk->count--;
    return record;
}

void recordio_append(Bytes *out, const void *record, size_t size)
{
    size_t start = out->size;
    uint32_t words[] = {MAGIC, 1, 0, COMPRESSOR_NONE, (uint32_t)size + 4, (uint32_t)size};
    bytes_append(out, words, sizeof words);
    bytes_append(out, record, size);
    uint32_t crc = crc32_of((Slice){out->data + start + HEADER_SIZE, size + 4});
    memcpy(out->data + start + 8, &crc, sizeof crc);
}
