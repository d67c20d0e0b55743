/* Fuzzes what lies between a file and its records: recordio, gzip, archives, UTF-16, JSON's layouts
 * and the cutter. The first byte sets the task, how many bytes arrive at a time, and whether the
 * rest is first wrapped as a recordio chunk with a true checksum, which the fuzzer would never find
 * by itself. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "readers/containers/deliver.h"

#include <isa-l/crc.h>
#include <stdlib.h>

/* Compressed data can be made to go on for very long. */
enum { MOST_CHUNKS = 16 };

typedef struct Trickle {
    Stream stream;
    Slice rest;
    size_t step;
} Trickle;

typedef struct Drain {
    Sink sink;
    Part part;
    Decoder decoder;
    Chunk chunk;
    size_t chunks;
} Drain;

static ssize_t trickle(Stream *stream, char *to, size_t size, Error *error)
{
    (void)error;
    Trickle *self = (Trickle *)stream;
    size = MINIMUM(MINIMUM(size, self->step), self->rest.size);
    memcpy(to, self->rest.text, size);
    self->rest = (Slice){self->rest.text + size, self->rest.size - size};
    return (ssize_t)size;
}

static Part *begin(Sink *sink, const char *name, const char *label)
{
    Drain *drain = (Drain *)sink;
    drain->part = (Part){.name = name, .label = label};
    return &drain->part;
}

static bool learn(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    (void)sample, (void)error;
    return (part->decoder = &((Drain *)sink)->decoder);
}

static Chunk *claim(Sink *sink)
{
    Drain *drain = (Drain *)sink;
    chunk_reset(&drain->chunk);
    return drain->chunks < MOST_CHUNKS ? &drain->chunk : NULL;
}

static void submit(Sink *sink, Chunk *chunk)
{
    if (chunk->span_count && chunk->spans[chunk->span_count - 1].end != chunk->bytes.size)
        abort();
    ((Drain *)sink)->chunks++;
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
    Trickle *stream = stream_create(sizeof *stream, trickle, NULL);
    stream->rest = (Slice){file.data, file.size};
    stream->step = 1 + (size_t)data[0] * data[0];

    Config config = {.data.max_record = 1 << 18, .job.task = data[0] & 1 ? "mrc" : NULL};
    Drain drain = {.sink = {&config, -1, false, begin, learn, claim, submit, {0}},
                   .decoder.format = &format_vw};
    Error error;
    deliver_stream((Delivery){.sink = &drain.sink,
                              .input = &(Input){0},
                              .outermost = &stream->stream,
                              .name = "",
                              .label = "fuzz"},
                   &stream->stream, &error);
    stream_close(&stream->stream);
    chunk_free(&drain.chunk);
    bytes_free(&file);
    return 0;
}
