/* Fuzzes the reading of Parquet, ORC and Arrow files, through the plugin. The first byte chooses
 * the fields. Any file must decode without a fault, and to the same examples with an observer,
 * which turns the fast ways off. Arrow's own code is not instrumented, so only this project's
 * steers. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/base/memory.h"
#include "readers/arrow/load.h"
#include "readers/containers/deliver.h"
#include "readers/containers/table_file.h"
#include "readers/formats/formats.h"
#include "tests/unit/decoded.h"

#include <assert.h>
#include <stdlib.h>

enum { MOST_CHUNKS = 8 };

static const char *const FIELDS[] = {
    "y = label\ncountry = category\nuser.id = number\nuser.tags = categories\nextra.age = number\n"
    "vector = numbers 3\nwords = categories\n",
    "items.click = label\nitems.id = category, id\nitems.price = number\ny = number\n"
    "[data]\nexplode = items\nwhere = country != DE\n",
    "y = label\nc0..c40 = category\n",
    "y = label\nc0..c14 = number\nc26 = time\n",
};

typedef struct DecodingSink {
    Sink sink;
    const Decoding *decoding;
    Part part;
    Chunk chunk;
    size_t chunks;
    Bytes *transcript;
} DecodingSink;

typedef struct MemoryStream {
    Stream stream;
    Slice rest;
} MemoryStream;

static ssize_t read_memory(Stream *stream, char *to, size_t size, Error *error)
{
    (void)error;
    Slice *rest = &((MemoryStream *)stream)->rest;
    size = MINIMUM(size, rest->size);
    memcpy(to, rest->text, size);
    *rest = (Slice){rest->text + size, rest->size - size};
    return (ssize_t)size;
}

static Part *begin(Sink *sink, const char *name, const char *label)
{
    Part *part = &((DecodingSink *)sink)->part;
    *part = (Part){.name = name, .label = label};
    return part;
}

static bool learn(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    part->decoder = formats_open(((DecodingSink *)sink)->decoding, sample, error);
    return part->decoder;
}

static Chunk *claim(Sink *sink)
{
    DecodingSink *self = (DecodingSink *)sink;
    chunk_reset(&self->chunk);
    return self->chunks++ < MOST_CHUNKS ? &self->chunk : NULL;
}

static void submit(Sink *sink, Chunk *chunk)
{
    if (chunk->spans->kind == SPAN_RECORDS)
        decode_to_transcript(chunk->spans->decoder, chunk->bytes.data, chunk->bytes.size, 0,
                             ((DecodingSink *)sink)->transcript);
}

static void transcribe(const Decoding *decoding, Slice file, Bytes *transcript)
{
    MemoryStream *memory = stream_create(sizeof *memory, read_memory, NULL);
    Stream *stream = &memory->stream;
    memory->rest = file;
    DecodingSink sink = {.sink = {.config = decoding->config,
                                  .stop = -1,
                                  .begin = begin,
                                  .learn = learn,
                                  .claim = claim,
                                  .submit = submit},
                         .decoding = decoding,
                         .transcript = transcript};
    Delivery delivery = {
        .sink = &sink.sink, .input = &(Input){0}, .outermost = stream, .name = "", .label = "fuzz"};
    Error error;
    if (stream_peek(stream, file.size, &error) &&
        table_recognise(stream_ahead(stream), file.size, &(TableKind){0}))
        deliver_table(&delivery, stream, &error);
    chunk_free(&sink.chunk);
    if (sink.part.decoder)
        sink.part.decoder->format->close(sink.part.decoder);
    stream_close(stream);
}

static void ignore_text(void *context, uint64_t key, const char *text, size_t size)
{
    (void)context, (void)key, (void)text, (void)size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static Config configs[COUNT_OF(FIELDS)];
    static Schema schemas[COUNT_OF(FIELDS)];
    if (size < 2)
        return 0;
    size_t choice = data[0] % COUNT_OF(FIELDS);
    Config *config = &configs[choice];
    if (!schemas[choice].count) {
        Error error;
        char *text = string_format("[data]\nmax_row_group = 16M\nmax_record = 64K\n[fields]\n%s",
                                   FIELDS[choice]);
        if (!config_read_text(config, "fuzz", text, strlen(text), &error) ||
            !config_resolve(config, &error) || !schema_build(&schemas[choice], config, &error) ||
            !arrow_load("fuzzing", &error))
            abort();
        free(text);
    }
    Slice file = {(const char *)data + 1, size - 1};
    Decoding decoding = {.config = config, .schema = &schemas[choice]};
    Bytes fast = {0}, slow = {0};
    transcribe(&decoding, file, &fast);
    decoding.observer = &(DecodeObserver){.key_text = ignore_text};
    transcribe(&decoding, file, &slow);
    assert(fast.size == slow.size && (!fast.size || !memcmp(fast.data, slow.data, fast.size)));
    bytes_free(&fast);
    bytes_free(&slow);
    return 0;
}
