/* One reader thread's work on a text file: finding where records end, parsing and hashing.
 *
 *   decode FILE CONFIG
 *
 * Prints MB/s. The file is read beforehand, and decoded in chunks of the usual size. */
#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/loader/source.h"
#include "readers/formats/formats.h"

#include <stdio.h>

static bool time_decoding(const Decoder *decoder, const Bytes *file, Error *error)
{
    Block block;
    block_init(&block, decoder->decoding->schema);
    double start = clock_seconds();
    for (size_t at = decoder->preamble, size; at < file->size && !block.reject_count; at += size) {
        size = decoder->format->boundary(decoder, file->data + at,
                                         MINIMUM(CHUNK_SIZE, file->size - at));
        size = size ? size : file->size - at;
        block_reset(&block, file->data + at);
        decoder->format->decode(decoder, block.base, size, &block);
    }
    printf("%.0f\n", (double)file->size / 1e6 / (clock_seconds() - start));
    bool clean = !block.reject_count || error_set(error, "%s", block.reasons.data);
    block_free(&block);
    return clean;
}

static bool run(const char *path, const char *config_path, Error *error)
{
    Config config = {0};
    Schema schema = {0};
    Bytes file = {0};
    Decoding decoding = {.config = &config, .schema = &schema};
    Decoder *decoder = NULL;
    if (config_read_file(&config, config_path, error) && config_resolve(&config, error) &&
        schema_build(&schema, &config, error) && file_read(path, SIZE_MAX, &file, error))
        decoder = formats_open(
            &decoding,
            &(Sample){path, file.data, MINIMUM(file.size, SAMPLE_SIZE), false, false, NULL, NULL},
            error);
    bool timed = decoder && time_decoding(decoder, &file, error);
    if (decoder)
        decoder->format->close(decoder);
    bytes_free(&file);
    schema_free(&schema);
    config_free(&config);
    return timed;
}

int main(int count, char **words)
{
    Error error;
    if (count != 3)
        error_usage(&error, "usage: decode FILE CONFIG");
    else if (run(words[1], words[2], &error))
        return 0;
    log_error(&error);
    return 1;
}
