/* JSON Lines: one object to a line. A message may spread its object over lines. */
#include "readers/formats/formats.h"

#include "readers/formats/json_parser.h"
#include "readers/formats/lines.h"

#include <stdlib.h>

typedef struct JsonDecoder {
    LineDecoder lines;
    bool framed;
} JsonDecoder;

static bool has_wrong_keys(const JsonParser *parser, Slice text)
{
    if (!parser->row->labels_optional)
        return !parser->keys.has_listed && text.size > 2;
    return json_keys_are_wrong(parser->keys, parser->row->decoding);
}

static bool is_comment(Slice line)
{
    return *line.text == '#' || (line.size > 1 && !memcmp(line.text, "//", 2));
}

static bool parse_json(const LineDecoder *decoder, Slice text, Row *row)
{
    JsonParser parser;
    json_begin(&parser, &decoder->names, text, row);
    if (!json_take(&parser, '{')) {
        if (is_comment(text))
            return false;
        json_expected(&parser, "{");
    } else if (json_parse_record(&parser) && (json_peek(&parser), parser.at < parser.end)) {
        json_expected(&parser, "the end of the line");
    } else if (row->schema->count && has_wrong_keys(&parser, text)) {
        json_refuse_keys(row);
    }
    return true;
}

/* In a message, a first line that leaves its object open makes the whole message one record. */
static void decode_json(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const JsonDecoder *decoder = (const JsonDecoder *)base;
    Slice rest = {bytes, size}, line = decoder->framed ? lines_next(&rest) : rest;
    if (!decoder->framed || !rest.size || *line.text != '{' || slice_end(line)[-1] == '}') {
        lines_decode(base, bytes, size, block);
        return;
    }
    Row row;
    row_init(&row, base->decoding, block);
    row_begin(&row, size);
    parse_json(&decoder->lines, slice_between(line.text, bytes + size), &row);
    Place start = place_at(block, bytes);
    block->lines++;
    row_finish(&row, start, place_at(block, bytes + size));
}

static bool is_object(Slice line)
{
    return *line.text == '{';
}

static Slice first_line(Slice *rest)
{
    Slice line = lines_next(rest);
    while (line.size && is_comment(line))
        line = lines_next(rest);
    return line;
}

static bool is_array_of_objects(const Sample *sample)
{
    Slice rest = lines_of(sample), line = first_line(&rest);
    if (!line.size || *line.text != '[')
        return false;
    line = line.size > 1 ? slice_trim((Slice){line.text + 1, line.size - 1}) : lines_next(&rest);
    return line.size && is_object(line);
}

static Fit fit_json(const Decoding *decoding, const Sample *sample)
{
    (void)decoding;
    Slice rest = lines_of(sample), line = first_line(&rest);
    return (line.size && is_object(line)) || lines_mostly(sample, is_object) ||
                   is_array_of_objects(sample)
               ? FIT_CERTAIN
               : FIT_NO;
}

/* Lists the text fields whose key the first record has. */
static void find_texts(const Schema *schema, const Sample *sample, Strings *texts)
{
    Slice rest = lines_of(sample), line = first_line(&rest);
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (!(field->roles & ROLE_TEXT))
            continue;
        char *key = string_format("\"%s\":", field->name);
        if (memmem(line.text, line.size, key, strlen(key)))
            strings_add(texts, field->name);
        free(key);
    }
}

static Decoder *open_json(const Decoding *decoding, const Sample *sample, Error *error)
{
    /* An array in a file has already been turned into lines, so this array is in a message. */
    if (is_array_of_objects(sample))
        return error_set(error,
                         "%s holds a JSON array, and not an object to a message or to a line",
                         sample->name),
               NULL;
    JsonDecoder *decoder = lines_open(sizeof *decoder, &format_jsonl, decoding, parse_json);
    decoder->framed = sample->framed;
    if (decoding->codec && !decoding->is_scored)
        find_texts(decoding->schema, sample, &decoder->lines.base.layout.texts);
    return &decoder->lines.base;
}

const Format format_jsonl = {"jsonl",     fit_json,    open_json, lines_boundary,
                             decode_json, lines_close, lines_suit};
