#include "readers/formats/lines.h"

#include "pipeline/base/memory.h"
#include "readers/formats/lod_tensor.h"

#include <stdio.h>
#include <stdlib.h>

enum { LINES_TESTED = 50 };

void *lines_open(size_t size, const Format *format, const Decoding *decoding, LineParser *parse)
{
    LineDecoder *decoder = memory_allocate(1, size);
    decoder->base = (Decoder){.format = format, .decoding = decoding};
    snprintf(decoder->base.layout.format, sizeof decoder->base.layout.format, "%s", format->name);
    decoder->parse = parse;
    decoder->label = field_with_role(decoding->schema, ROLE_LABEL);
    names_init(&decoder->names, decoding);
    return decoder;
}

void lines_close(Decoder *decoder)
{
    names_free(&((LineDecoder *)decoder)->names);
    input_layout_free(&decoder->layout);
    free(decoder);
}

/* These formats learn nothing from the sample, so a decoder suits any sample whose first line is in
 * its format. */
bool lines_suit(const Decoder *decoder, const Sample *sample)
{
    Sample first = *sample;
    const char *newline = memchr(sample->bytes, '\n', sample->size);
    first.size = newline ? (size_t)(newline - sample->bytes) : sample->size;
    return decoder->format->fit(decoder->decoding, &first) >= FIT_LIKELY;
}

static Slice take_line(Slice *rest)
{
    Slice line = slice_take(rest, '\n');
    return slice_trim(slice_between(line.text + bom_size(line.text, line.size), slice_end(line)));
}

void lines_decode(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const LineDecoder *decoder = (const LineDecoder *)base;
    Row row;
    row_init(&row, base->decoding, block);
    row.skips_unlabelled |= decoder->skips_unlabelled;
    for (Slice rest = {bytes, size}; rest.size;) {
        Place start = place_at(block, rest.text);
        Slice line = take_line(&rest);
        block->lines++;
        if (!line.size)
            continue;
        row_begin(&row, line.size);
        if (decoder->parse(decoder, line, &row))
            row_finish(&row, start, place_at(block, rest.text));
    }
}

void lines_decode_texts(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const LineDecoder *decoder = (const LineDecoder *)base;
    Row row;
    row_init(&row, base->decoding, block);
    for (Slice rest = {bytes, size}; rest.size;) {
        Place start = place_at(block, rest.text);
        Slice line = slice_take(&rest, '\n');
        line = slice_between(line.text + bom_size(line.text, line.size), slice_end(line));
        block->lines++;
        if (!slice_trim(line).size && !base->decoding->labels_optional)
            continue;
        row_begin(&row, 0);
        decoder->put_text(decoder, line, &row);
        row_finish(&row, start, place_at(block, rest.text));
    }
}

Slice lines_next(Slice *rest)
{
    while (rest->size) {
        Slice line = take_line(rest);
        if (line.size && *line.text != '#')
            return line;
    }
    return *rest;
}

Slice lines_of(const Sample *sample)
{
    size_t whole = sample->whole ? 0 : lines_boundary(NULL, sample->bytes, sample->size);
    bool has_line = lines_next(&(Slice){sample->bytes, whole}).size;
    return (Slice){sample->bytes, has_line ? whole : sample->size};
}

bool lines_prepare_conversion(const Sample *sample, Error *error)
{
    Slice text = lines_of(sample);
    if (!text.size || (sample->framed && lod_tensor_is_record(text)))
        return true;
    Bytes scratch = {0};
    bool converted = text_to_utf8(text, &scratch).text;
    bytes_free(&scratch);
    return converted || error_set(error, "%s: " CONVERSION_FAILED, sample->name);
}

bool lines_mostly(const Sample *sample, bool (*test)(Slice line))
{
    Slice rest = lines_of(sample), line;
    size_t tested = 0, passed = 0;
    for (; tested < LINES_TESTED && (line = lines_next(&rest)).size; tested++) {
        /* A line longer than the sample is judged without its last, cut token. */
        const char *space = memrchr(line.text, ' ', line.size);
        if (!sample->whole && slice_end(line) == sample->bytes + sample->size && space)
            line = slice_between(line.text, space);
        passed += test(line);
    }
    return passed && 2 * passed >= tested;
}
