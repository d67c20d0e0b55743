#include "readers/containers/file_splits.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/memory.h"
#include "readers/containers/deliver.h"
#include "readers/containers/table_file.h"
#include "readers/formats/conll_columns.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* Each piece of a columnar file reads the footer again, so a piece may be several row groups. */
enum { FEWEST_TABLE_PIECES = 16, LARGEST_WHOLE_TABLE = 8 << 20 };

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

/* The start of the first sentence of CoNLL after a line's start, or 0 if the file cannot be read.
 */
static uint64_t sentence_after(Stream *stream, char separator)
{
    enum { LONGEST_BLANK_LINE = 4096 };
    Error ignored;
    while (stream_peek(stream, LONGEST_BLANK_LINE, &ignored)) {
        Slice ahead = {stream_ahead(stream), stream_ahead_size(stream)}, rest = ahead;
        if (!ahead.size)
            return stream->offset;
        bool is_last = conll_is_blank(conll_take_line(&rest), separator);
        if (rest.text[-1] == '\n')
            stream_drop(stream, ahead.size - rest.size);
        else if (!line_at(stream, stream->offset + ahead.size))
            return 0;
        if (is_last)
            return stream->offset;
    }
    return 0;
}

/* The separator of CoNLL's columns, if blank lines may end this sample's records; or else 0. */
static char find_conll_separator(const Config *config, Slice sample)
{
    if (!config->reads_conll)
        return 0;
    char separator = conll_separator(sample);
    bool has_blank = string_equals(config->data.format, "conll");
    for (Slice rest = sample; rest.size && !has_blank;)
        has_blank = conll_is_blank(conll_take_line(&rest), separator);
    return (char)(has_blank ? separator : 0);
}

static bool can_be_split(Stream *stream, const Config *config, char *conll)
{
    if (config->data.encoding && !encoding_is_splittable(config->data.encoding))
        return false;
    Error ignored;
    if (stream->file < 0 || !is_plain_text(stream, config) || !stream_seek(stream, 0, &ignored) ||
        !stream_peek(stream, SAMPLE_SIZE, &ignored))
        return false;
    const char *sample = stream_ahead(stream);
    const char *last = memrchr(sample, '\n', MINIMUM(stream_ahead_size(stream), SAMPLE_SIZE));
    if (!last || (config->reads_conll && conll_has_sentence_ids(slice_between(sample, last + 1))))
        return false;
    *conll = find_conll_separator(config, slice_between(sample, last + 1));
    return string_equals(config->data.format, "conll") ||
           !has_open_quote(sample, (size_t)(last - sample));
}

/* The first piece keeps the file's identity, so a checkpoint still recognises a file that has grown
 * from one piece to several. */
static Input *add_piece(const Input *input, uint64_t number, uint64_t first, uint64_t end,
                        Inputs *pieces)
{
    char *identity =
        number ? string_format("%s" PIECE_SUFFIX "%zu", input->identity, (size_t)number) : NULL;
    Input *piece =
        inputs_add(pieces, input->source, input->name, number ? identity : input->identity);
    piece->first = first;
    piece->end = end;
    piece->written_at = input->written_at;
    piece->stamp = random_at(input->stamp, number) | 1;
    piece->file = number && input->file ? random_at(input->file, number) : input->file;
    piece->may_be_empty = true;
    free(identity);
    return piece;
}

static void divide_text(const Input *input, Stream *stream, const Config *config, uint64_t size,
                        Inputs *pieces)
{
    size_t count = divide_up(input->size, size);
    uint64_t *starts = memory_allocate(count + 1, sizeof *starts);
    char conll = 0;
    bool is_split = can_be_split(stream, config, &conll);
    for (size_t i = 1; is_split && i < count; i++) {
        starts[i] = line_at(stream, i * size);
        if (starts[i] && conll)
            starts[i] = sentence_after(stream, conll);
        is_split = starts[i] != 0;
    }
    for (size_t i = 0; is_split && i < count; i++) {
        uint64_t end = starts[i + 1] ? starts[i + 1] : input->size;
        add_piece(input, i, starts[i], starts[i + 1], pieces)->size = end - starts[i];
    }
    free(starts);
}

bool table_may_be_divided(const Input *input, const Config *config, uint64_t size)
{
    return input->size > MINIMUM(size, LARGEST_WHOLE_TABLE) && !config->data.pipe_command;
}

bool divide_table(const Input *input, Stream *stream, const Config *config, uint64_t size,
                  Inputs *pieces, Error *error)
{
    TableKind kind;
    if (!stream_peek(stream, SAMPLE_SIZE, error))
        return false;
    if (!table_recognise(stream_ahead(stream), stream_ahead_size(stream), &kind) ||
        kind == TABLE_ARROW_STREAM)
        return true;
    TableFile table;
    bool is_open = table_file_open(&table, stream, config, error);
    uint64_t wanted = MAXIMUM(divide_up(input->size, size), FEWEST_TABLE_PIECES);
    uint64_t count = is_open ? MINIMUM(wanted, table.groups) : 0;
    for (uint64_t i = 0; count > 1 && i < count; i++) {
        uint64_t end = i + 1 < count ? table.groups * (i + 1) / count : 0;
        add_piece(input, i, table.groups * i / count, end, pieces)->size = input->size / count;
    }
    table_file_close(&table);
    return is_open;
}

bool divide_file(const Input *input, const Config *config, uint64_t size, Inputs *pieces,
                 Error *error)
{
    if (!table_may_be_divided(input, config, size))
        return true;
    int descriptor = open(input->name, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return true;
    Stream *stream = stream_of_descriptor(descriptor, -1);
    bool is_examined = divide_table(input, stream, config, size, pieces, error);
    if (is_examined && input->size > size)
        divide_text(input, stream, config, size, pieces);
    stream_close(stream);
    return is_examined || error_prefix(error, "%s", input->name);
}
