/* Fuzzes the code between a file and its records: recordio, gzip, archives, encodings, JSON layouts
 * and the chunker. The first byte sets the task, data.encoding, how many bytes arrive at a time,
 * and whether the rest is wrapped as a recordio chunk with a correct checksum, which the fuzzer
 * would never find by itself. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/base/memory.h"
#include "readers/containers/deliver.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "readers/text/mrc.h"

#include <isa-l/crc.h>
#include <stdlib.h>

/* A short compressed input can expand to a very long one. */
enum { MOST_CHUNKS = 16 };

typedef struct SlowStream {
    Stream stream;
    Slice rest;
    size_t step;
} SlowStream;

typedef struct DiscardingSink {
    Sink sink;
    Part part;
    Decoder decoder;
    Chunk chunk;
    size_t chunks;
} DiscardingSink;

static ssize_t read_slowly(Stream *stream, char *to, size_t size, Error *error)
{
    (void)error;
    SlowStream *self = (SlowStream *)stream;
    size = MINIMUM(MINIMUM(size, self->step), self->rest.size);
    memcpy(to, self->rest.text, size);
    self->rest = (Slice){self->rest.text + size, self->rest.size - size};
    return (ssize_t)size;
}

static Part *begin(Sink *sink, const char *name, const char *label)
{
    DiscardingSink *discarder = (DiscardingSink *)sink;
    discarder->part = (Part){.name = name, .label = label};
    return &discarder->part;
}

static bool learn(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    (void)sample, (void)error;
    return (part->decoder = &((DiscardingSink *)sink)->decoder);
}

static Chunk *claim(Sink *sink)
{
    DiscardingSink *discarder = (DiscardingSink *)sink;
    chunk_reset(&discarder->chunk);
    return discarder->chunks < MOST_CHUNKS ? &discarder->chunk : NULL;
}

static void submit(Sink *sink, Chunk *chunk)
{
    if (chunk->span_count && chunk->spans[chunk->span_count - 1].end != chunk->bytes.size)
        abort();
    ((DiscardingSink *)sink)->chunks++;
}

static void wrap(Bytes *out, unsigned choice, const uint8_t *payload, size_t size)
{
    uint32_t compressor = choice / 3 % 3, stored = (uint32_t)size,
             crc = crc32_gzip_refl(0, payload, size);
    uint32_t headers[3][5] = {{0x01020304, 1, crc, compressor, stored},
                              {0x01020304, crc, compressor, stored, 1},
                              {0x01020304, 1,
                               ~crc32_iscsi((uint8_t *)payload, (int)size, UINT32_MAX),
                               compressor + 1, stored}};
    bytes_append(out, headers[choice % 3], sizeof headers[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    Bytes file = {0};
    if (data[0] & 0x80)
        wrap(&file, data[0] & 0x7f, data + 1, size - 1);
    bytes_append(&file, data + 1, size - 1);
    SlowStream *stream = stream_create(sizeof *stream, read_slowly, NULL);
    stream->rest = (Slice){file.data, file.size};
    stream->step = 1 + (size_t)data[0] * data[0];

    Config config = {.data.max_record = 1 << 18,
                     .nested_records = data[0] & 1 ? &SQUAD_PARAGRAPHS : NULL};
    static const char *const ENCODINGS[8] = {[5] = "GBK", "ISO-2022-JP", "UTF-16"};
    config.data.encoding = ENCODINGS[data[0] >> 1 & 7];
    DiscardingSink discarder = {
        .sink = {&config, -1, false, begin, learn, claim, submit, {0}, NULL, false},
        .decoder.format = &format_vw};
    Error error;
    deliver_stream((Delivery){.sink = &discarder.sink,
                              .input = &(Input){0},
                              .outermost = &stream->stream,
                              .name = "",
                              .label = "fuzz"},
                   &stream->stream, &error);
    stream_close(&stream->stream);
    chunk_free(&discarder.chunk);
    bytes_free(&file);
    return 0;
}
