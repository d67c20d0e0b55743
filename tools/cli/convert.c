#include "tools/cli/command.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "readers/formats/converted.h"
#include "readers/containers/recordio.h"
#include "trainer/tasks/browse.h"
#include "tools/cli/texts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A record of about this size is decoded while it is still in the cache. */
enum { RECORD_BYTES = 96 << 10 };

typedef struct Conversion {
    const Schema *schema;
    char *draft;
    int descriptor;
    uint64_t size, examples, bad;
    Examples held;
    Bytes record, chunk;
} Conversion;

static bool write_record(void *context, const Bytes *record, size_t examples, Error *error)
{
    Conversion *conversion = context;
    Bytes *chunk = &conversion->chunk;
    chunk->size = 0;
    recordio_append(chunk, record->data, record->size);
    conversion->examples += examples;
    conversion->size += chunk->size;
    return file_write_at(conversion->descriptor, conversion->draft, chunk->data, chunk->size,
                         conversion->size - chunk->size, error);
}

static bool write_held(Conversion *conversion, Error *error)
{
    size_t count = conversion->held.count;
    if (!count)
        return true;
    conversion->record.size = 0;
    converted_encode(&conversion->record, conversion->schema, &conversion->held);
    conversion->held.count = 0;
    return write_record(conversion, &conversion->record, count, error);
}

static bool add_batch(void *context, const Batch *batch, Error *error)
{
    Conversion *conversion = context;
    Examples *held = &conversion->held;
    conversion->bad += batch->gap_count;
    for (size_t i = 0; i < batch->examples.count; i++) {
        examples_append(held, &batch->examples, i, 1);
        if (10 * examples_id_count(held) + held->count * (12 + 4 * (size_t)held->number_width) >=
                RECORD_BYTES &&
            !write_held(conversion, error))
            return false;
    }
    return true;
}

/* The file gets its name only once it is whole. */
static bool convert(const Config *config, const Schema *schema, const char *path, Error *error)
{
    Conversion conversion = {.schema = schema, .draft = string_format("%s.partial", path)};
    Browsing browsing = {.decoding = {.config = config, .schema = schema},
                         .names = &config->data.train,
                         .most = UINT64_MAX,
                         .as_training = config->data.clicks.count,
                         .each = add_batch,
                         .context = &conversion};
    examples_init(&conversion.held, schema);
    bool done =
        (conversion.descriptor = file_begin(conversion.draft, error)) >= 0 &&
        (config_is_text(config) ? texts_convert(config, path, write_record, &conversion, error)
                                : browse(&browsing, error) && write_held(&conversion, error));
    done = file_end(conversion.descriptor, path, done, error) &&
           file_move(conversion.draft, path, error);
    if (done && config_is_text(config))
        log_info("wrote %" PRIu64 " examples to %s", conversion.examples, path);
    else if (done)
        log_info("wrote %" PRIu64 "%s examples to %s, and skipped %" PRIu64 " bad records",
                 conversion.examples, browsing.synthetic ? " synthetic" : "", path, conversion.bad);
    else
        unlink(conversion.draft);
    strings_free(&browsing.columns);
    examples_free(&conversion.held);
    bytes_free(&conversion.record);
    bytes_free(&conversion.chunk);
    free(conversion.draft);
    return done;
}

/* So that a slip of the arguments cannot cost anyone their data. */
static bool may_replace(const char *path, Error *error)
{
    struct stat status;
    if (stat(path, &status) != 0 || (S_ISREG(status.st_mode) && !status.st_size))
        return true;
    Bytes start = {0};
    if (S_ISREG(status.st_mode))
        file_read(path, 4, &start, &(Error){0});
    bool is_free = recordio_recognise(start.data, start.size);
    bytes_free(&start);
    return is_free ||
           error_usage(error, "%s exists and is not recordio, so it is left alone", path);
}

static bool run(const Arguments *arguments, Error *error)
{
    const char *path = arguments->operands.items[0];
    Config config = {0};
    Schema schema = {0};
    bool done = arguments_data(arguments, &config, &schema, error) && may_replace(path, error) &&
                convert(&config, &schema, path, error);
    schema_free(&schema);
    config_free(&config);
    return done;
}

const Command command_convert = {"convert",
                                 "-c FILE OUT.recordio",
                                 "Writes the decoded training data as Fluid recordio.",
                                 {"-c="},
                                 1,
                                 1,
                                 run};
