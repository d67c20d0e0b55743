/* Fuzzes the binary format that FUZZ_FORMAT names, from its schema and its file to its examples.
 *
 * The first byte chooses the fields and the options. The rest is a schema, SEPARATOR and a file;
 * the schema becomes data.schema. With the byte's top bit, the file is first wrapped as one record,
 * in recordio or with TFRecord's checksums, which the fuzzer would never find by itself. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "readers/containers/deliver.h"
#include "readers/containers/recordio.h"
#include "readers/formats/formats.h"
#include "tests/unit/decoded.h"

#include <isa-l/crc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A short compressed input can expand to a very long one. */
enum { MOST_SPANS = 64, MOST_DECODERS = 8 };

static const char SEPARATOR[] = "\n====\n";
static const char *const SETTINGS[] = {
    "[fields]\ny = label\nn = number\nc = category\ntags = categories |\nat = time\n",
    "[fields]\ny = label\nn = numbers 2\nc = ignore\nm.k = number, category\nitems.id = category\n"
    "items.next.id = categories\nx.k = category\n",
    "[data]\nexplode = items\nwhere = n > 0\n[fields]\ny = label\nitems.id = category\nat = "
    "category\n",
    "[fields]\ny = label\nn = number\ns = category\ni = number\n",
    "[data]\nexplode = tags\nwhere = c != a\n[fields]\ny = label\ntags = category\nn = category\n",
};

typedef struct DecodingSink {
    Sink sink;
    Decoding decoding;
    Part part;
    Chunk chunk;
    size_t spans;
    Decoder *decoders[MOST_DECODERS];
    size_t decoder_count;
} DecodingSink;

static Config configs[COUNT_OF(SETTINGS)];
static Schema schemas[COUNT_OF(SETTINGS)];
static int schema_file;
static char schema_setting[64];
static bool is_tfrecord;

static void configure(void)
{
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) {
        Error error;
        if (!config_read_text(&configs[i], "fuzz", SETTINGS[i], strlen(SETTINGS[i]), &error) ||
            !config_resolve(&configs[i], &error) || !schema_build(&schemas[i], &configs[i], &error))
            abort();
        configs[i].data.max_record = 1 << 18;
    }
    schema_file = memfd_create("schema", 0);
    snprintf(schema_setting, sizeof schema_setting, "/proc/self/fd/%d%s", schema_file,
             string_equals(getenv("FUZZ_FORMAT"), "protobuf") ? "::Row" : "");
    is_tfrecord = string_equals(getenv("FUZZ_FORMAT"), "tfrecord");
}

static Part *begin(Sink *sink, const char *name, const char *label)
{
    DecodingSink *self = (DecodingSink *)sink;
    self->part = (Part){.name = name, .label = label};
    return &self->part;
}

static bool learn(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    DecodingSink *self = (DecodingSink *)sink;
    if (!sample->saved || self->decoder_count == MOST_DECODERS)
        return error_set(error, "text has fuzzers of its own");
    part->decoder = formats_open(&self->decoding, sample, error);
    if (part->decoder)
        self->decoders[self->decoder_count++] = part->decoder;
    return part->decoder;
}

static Chunk *claim(Sink *sink)
{
    DecodingSink *self = (DecodingSink *)sink;
    chunk_reset(&self->chunk);
    return self->spans < MOST_SPANS ? &self->chunk : NULL;
}

static void submit(Sink *sink, Chunk *chunk)
{
    DecodingSink *self = (DecodingSink *)sink;
    Bytes transcript = {0};
    for (size_t i = 0, start = 0; i < chunk->span_count; start = chunk->spans[i++].end) {
        const Span *span = &chunk->spans[i];
        if (span->kind == SPAN_RECORDS && self->spans++ < MOST_SPANS)
            decode_to_transcript(span->decoder, chunk->bytes.data + start, span->end - start, 0,
                                 &transcript);
    }
    bytes_free(&transcript);
}

static void append_with_checksum(Bytes *out, const void *bytes, size_t size)
{
    uint32_t crc = ~crc32_iscsi((unsigned char *)bytes, (int)size, UINT32_MAX);
    bytes_append(out, bytes, size);
    bytes_append(out, &(uint32_t){(crc >> 15 | crc << 17) + 0xa282ead8}, sizeof crc);
}

static Stream *open_file(Slice content, bool is_wrapped)
{
    Stream *stream = stream_create(sizeof *stream, NULL, NULL);
    stream->ended = true;
    if (!is_wrapped) {
        bytes_append(&stream->ahead, content.text, content.size);
    } else if (is_tfrecord) {
        append_with_checksum(&stream->ahead, &(uint64_t){content.size}, sizeof(uint64_t));
        append_with_checksum(&stream->ahead, content.text, content.size);
    } else {
        recordio_append(&stream->ahead, content.text, content.size);
    }
    return stream;
}

static void ignore_key(void *context, uint64_t key, const char *text, size_t size)
{
    (void)context, (void)key, (void)text, (void)size;
}

static void ignore_name(void *context, const char *name, size_t size)
{
    ignore_key(context, 0, name, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!schemas[0].count)
        configure();
    const char *text = (const char *)data, *end = text + size;
    const char *cut = size ? memmem(text + 1, size - 1, SEPARATOR, strlen(SEPARATOR)) : NULL;
    if (!cut)
        return 0;
    Error error;
    Config *config = &configs[data[0] % COUNT_OF(SETTINGS)];
    config->data.schema = cut > text + 1 ? schema_setting : NULL;
    if (ftruncate(schema_file, 0) != 0 ||
        !file_write_at(schema_file, "schema", text + 1, (size_t)(cut - text - 1), 0, &error))
        abort();

    const DecodeObserver observer = {.key_text = ignore_key, .unlisted = ignore_name};
    DecodingSink self = {.sink = {.config = config,
                                  .stop = -1,
                                  .begin = begin,
                                  .learn = learn,
                                  .claim = claim,
                                  .submit = submit},
                         .decoding = {.config = config,
                                      .schema = &schemas[config - configs],
                                      .labels_optional = data[0] & 4,
                                      .observer = data[0] & 8 ? &observer : NULL}};
    Stream *stream = open_file(slice_between(cut + strlen(SEPARATOR), end), data[0] & 0x80);
    deliver_stream((Delivery){.sink = &self.sink,
                              .input = &(Input){0},
                              .outermost = stream,
                              .name = "",
                              .label = "fuzz"},
                   stream, &error);
    stream_close(stream);
    chunk_free(&self.chunk);
    for (size_t i = 0; i < self.decoder_count; i++)
        self.decoders[i]->format->close(self.decoders[i]);
    return 0;
}
