#include "readers/containers/file_splits.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/memory.h"
#include "readers/containers/deliver.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* A line with an odd number of quotes suggests cells with line breaks, which a split could cut in
 * two. */
static bool has_open_quote(const char *text, size_t size)
{
    bool is_open = false;
    for (size_t i = 0; i < size && !(is_open && text[i] == '\n'); i++)
        is_open ^= text[i] == '"';
    return is_open;
}

/* The start of the first line at or after this offset, or 0 if the file cannot be read. */
static uint64_t line_at(Stream *stream, uint64_t offset)
{
    Error ignored;
    if (!stream_seek(stream, offset - 1, &ignored))
        return 0;
    while (stream_peek(stream, 1, &ignored)) {
        const char *newline = memchr(stream_ahead(stream), '\n', stream_ahead_size(stream));
        stream_drop(stream, newline ? (size_t)(newline + 1 - stream_ahead(stream))
                                    : stream_ahead_size(stream));
        if (newline || stream->ended)
            return stream->offset;
    }
    return 0;
}

static bool can_be_split(Stream *stream, const Config *config)
{
    if (config->data.encoding && !encoding_is_splittable(config->data.encoding))
        return false;
    Error ignored;
    if (stream->file < 0 || !is_plain_text(stream, config) || !stream_seek(stream, 0, &ignored) ||
        !stream_peek(stream, SAMPLE_SIZE, &ignored))
        return false;
    const char *sample = stream_ahead(stream);
    const char *last = memrchr(sample, '\n', MINIMUM(stream_ahead_size(stream), SAMPLE_SIZE));
    return last && !has_open_quote(sample, (size_t)(last - sample));
}

/* The first piece keeps the file's identity, so a checkpoint still recognises a file that has grown
 * from one piece to several. */
static void add_piece(const Input *input, uint64_t number, uint64_t first, uint64_t end,
                      Inputs *pieces)
{
    char *identity =
        number ? string_format("%s" PIECE_SUFFIX "%zu", input->identity, (size_t)number) : NULL;
    Input *piece =
        inputs_add(pieces, input->source, input->name, number ? identity : input->identity);
    piece->first = first;
    piece->end = end;
    piece->size = (end ? end : input->size) - first;
    piece->stamp = random_at(input->stamp, number) | 1;
    piece->file = number && input->file ? random_at(input->file, number) : input->file;
    piece->may_be_empty = true;
    free(identity);
}

bool divide_file(const Input *input, const Config *config, uint64_t size, Inputs *pieces)
{
    int descriptor = input->size > size && !config->data.pipe_command
                         ? open(input->name, O_RDONLY | O_CLOEXEC)
                         : -1;
    if (descriptor < 0)
        return false;
    Stream *stream = stream_of_descriptor(descriptor, -1);
    size_t count = divide_up(input->size, size);
    uint64_t *starts = memory_allocate(count + 1, sizeof *starts);
    bool is_split = can_be_split(stream, config);
    for (size_t i = 1; is_split && i < count; i++)
        is_split = (starts[i] = line_at(stream, i * size)) != 0;
    for (size_t i = 0; is_split && i < count; i++)
        add_piece(input, i, starts[i], starts[i + 1], pieces);
    free(starts);
    stream_close(stream);
    return is_split;
}
