/* JSON Lines: one object to a line. A key is the field of that name, a nested key is OUTER.INNER,
 * and an array gives a field several values. A message may spread its object over lines.
 *
 * Values are taken as the text that was written, with no tree in between: an id keeps all its
 * digits, and hashes as it does in every other format. */
#include "readers/formats/formats.h"

#include "pipeline/base/memory.h"
#include "readers/formats/lines.h"
#include "readers/formats/nested_cell.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_DEPTH = 64, LONGEST_NAME = 256 };
enum { FEATURE_ROLES = ROLE_CATEGORY | ROLE_NUMBER | ROLE_TEXT };

typedef struct JsonDecoder {
    LineDecoder lines;
    bool framed;
} JsonDecoder;

typedef struct Parser {
    const char *at, *end, *start;
    const Names *names;
    Row *row;
    int depth;
    unsigned roles;  /* of the fields that its keys named */
    bool has_listed; /* some key was a field, perhaps an ignored one */
    char path[LONGEST_NAME + BYTES_PADDING];
} Parser;

static bool expected(Parser *parser, const char *what)
{
    return row_fail(parser->row, NULL, "not JSON: expected %s at byte %td", what,
                    parser->at - parser->start + 1);
}

/* The next byte that is not a space, or 0 at the end. */
static char peek(Parser *parser)
{
    for (; parser->at < parser->end; parser->at++)
        if (*parser->at > ' ' || !(is_blank(*parser->at) || *parser->at == '\n'))
            return *parser->at;
    return 0;
}

static bool take(Parser *parser, char byte)
{
    bool found = peek(parser) == byte;
    parser->at += found;
    return found;
}

static bool take_hex(Parser *parser, uint32_t *code)
{
    *code = 0;
    for (int i = 0; i < 4; i++, parser->at++) {
        int c = parser->at < parser->end ? *parser->at : 0, lower = c | 0x20;
        if (!is_digit((char)c) && (lower < 'a' || lower > 'f'))
            return expected(parser, "four hex digits");
        *code = *code << 4 | (uint32_t)(is_digit((char)c) ? c - '0' : lower - 'a' + 10);
    }
    return true;
}

static bool take_escape(Parser *parser, Bytes *text)
{
    static const char WRITTEN[] = "\"\\/bfnrt", MEANT[] = "\"\\/\b\f\n\r\t";
    int c = ++parser->at < parser->end ? *parser->at++ : 0;
    const char *simple = c && c != 'u' ? strchr(WRITTEN, c) : NULL;
    uint32_t code = simple ? (uint32_t)MEANT[simple - WRITTEN] : 0, low;
    if (!simple && (c != 'u' || !take_hex(parser, &code)))
        return expected(parser, "an escape");
    if (code >> 10 == 0xd800 >> 10 && parser->end - parser->at >= 6 &&
        !memcmp(parser->at, "\\u", 2)) {
        parser->at += 2;
        if (!take_hex(parser, &low))
            return false;
        if (low >> 10 == 0xdc00 >> 10)
            code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
        else
            parser->at -= 6;
    }
    bytes_append_code_point(text, code);
    return true;
}

/* After the opening quote. The result lasts until the next string. */
static bool take_string(Parser *parser, Slice *string)
{
    Bytes *text = &parser->row->block->scratch[SCRATCH_STRING];
    for (bool escaped = false;; escaped = true) {
        const char *stop = scan_for(parser->at, parser->end, '"', '\\');
        *string = slice_between(parser->at, stop);
        parser->at = stop;
        if (stop == parser->end)
            return expected(parser, "a closing quote");
        if (escaped || *stop == '\\') {
            text->size = escaped ? text->size : 0;
            bytes_append(text, string->text, string->size);
            *string = (Slice){text->data, text->size};
        }
        if (*stop == '"') {
            parser->at++;
            return true;
        }
        if (!take_escape(parser, text))
            return false;
    }
}

/* A number, true, false or null; or NaN or Infinity, as Python writes them. */
static bool take_bare(Parser *parser, Slice *value)
{
    const char *at = parser->at;
    uint32_t stops = 0;
    for (; !stops && at < parser->end; at += stops ? __builtin_ctz(stops) : 16)
        stops = scan_equal(at, ',') | scan_equal(at, '}') | scan_equal(at, ']') |
                scan_equal(at, ' ') | scan_equal(at, '\n');
    *value = slice_trim(slice_between(parser->at, MINIMUM(at, parser->end)));
    float unused;
    if (!value->size || !(number_parse_short(*value, &unused) || number_parse(*value, &unused) ||
                          slice_is(*value, "null") || slice_is(*value, "true") ||
                          slice_is(*value, "false") || number_is_undefined(*value)))
        return expected(parser, "a value");
    parser->at = slice_end(*value);
    return true;
}

static bool parse_object(Parser *parser, size_t prefix);

/* After the opening brace. An ignored field hides the object's keys, unless some are fields. */
static bool parse_inner_object(Parser *parser, const Field *field, size_t prefix)
{
    static const char ANY_OBJECT[8 + BYTES_PADDING] = "{...}";
    const Schema *schema = parser->row->schema;
    if (!field || field->roles == ROLE_ANSWER) /* its text and offset are fields of their own */
        return parse_object(parser, prefix);
    if (field->roles)
        row_fail(parser->row, field, "it is an object; list its keys, as in %s.KEY", field->name);
    else if (field->conditions)
        row_put(parser->row, field, (Slice){ANY_OBJECT, strlen(ANY_OBJECT)});
    bool has_fields = (field->conditions || !schema->has_version_1_values) &&
                      schema_has_parent(schema, field->name, strlen(field->name));
    return parse_object(parser, has_fields ? prefix : LONGEST_NAME);
}

/* A null adds nothing to a text task's cells, nor does it start a list of data.explode. */
static bool passes_over_null(const Row *row, const Field *field)
{
    return row->decoding->codec || (field->is_exploded && !row->open_list);
}

/* `field` may be NULL. Keys within the value are looked up under the first `prefix` bytes of the
 * path; a prefix of LONGEST_NAME hides them. */
static bool parse_value(Parser *parser, const Field *field, size_t prefix, bool in_array)
{
    Slice value;
    char first = peek(parser);
    if (first == '"') {
        parser->at++;
        return take_string(parser, &value) &&
               (!field || (in_array ? row_put : row_put_cell)(parser->row, field, value));
    }
    if (first != '{' && first != '[')
        return take_bare(parser, &value) &&
               (!field || (first == 'n' && passes_over_null(parser->row, field)) ||
                row_put(parser->row, field, value));

    if (parser->depth++ == MOST_DEPTH)
        return row_fail(parser->row, NULL, "JSON is nested more than %d deep", MOST_DEPTH);
    parser->at++;
    if (first == '{' && !parse_inner_object(parser, field, prefix))
        return false;
    if (first == '[' && !take(parser, ']')) {
        bool explodes =
            prefix < LONGEST_NAME && row_open_list(parser->row, (Slice){parser->path, prefix - 1});
        do {
            if (explodes)
                row_next_element(parser->row);
            if (!parse_value(parser, field, prefix, true))
                return false;
        } while (take(parser, ','));
        if (explodes)
            row_close_list(parser->row);
        if (!take(parser, ']'))
            return expected(parser, "a comma or ]");
    }
    parser->depth--;
    return true;
}

/* A null or a list may stand where fields' keys usually are, as Debezium's `after` does. */
static void pass_unlisted(Parser *parser, Slice name, char first)
{
    if ((first == 'n' || first == '[') &&
        schema_has_parent(parser->row->schema, name.text, name.size)) {
        parser->has_listed = true;
        parser->roles |= FEATURE_ROLES;
    } else {
        names_skip_unlisted(parser->names, parser->row, name);
    }
}

static bool parse_member(Parser *parser, size_t prefix)
{
    Slice name;
    if (!take(parser, '"'))
        return expected(parser, "a key in double quotes");
    if (!take_string(parser, &name))
        return false;
    if (!take(parser, ':'))
        return expected(parser, "a colon");
    size_t size = prefix + name.size;
    if (size >= LONGEST_NAME)
        return parse_value(parser, NULL, LONGEST_NAME, false);

    char first = peek(parser);
    if (prefix || first == '{' || first == '[') {
        memcpy(parser->path + prefix, name.text, name.size);
        parser->path[size] = '.';
        name = (Slice){parser->path, size};
    }
    const Field *field = names_find(parser->names, name);
    parser->has_listed |= field != NULL;
    parser->roles |= field ? field->roles : 0;
    if (!field && first != '{')
        pass_unlisted(parser, name, first);
    return parse_value(parser, field, size + 1, false);
}

static bool parse_object(Parser *parser, size_t prefix)
{
    if (take(parser, '}'))
        return true;
    do {
        if (!parse_member(parser, prefix))
            return false;
    } while (take(parser, ','));
    return take(parser, '}') || expected(parser, "a comma or }");
}

static void begin_parsing(Parser *parser, const Names *names, Slice text, Row *row)
{
    parser->at = parser->start = text.text;
    parser->end = slice_end(text);
    parser->names = names;
    parser->row = row;
    parser->depth = 0;
    parser->roles = 0;
    parser->has_listed = false;
}

void json_put_nested(const Names *names, Row *row, const char *parent, Slice json)
{
    Parser parser;
    begin_parsing(&parser, names, json, row);
    int size = snprintf(parser.path, LONGEST_NAME, "%s.", parent);
    size_t prefix = (size_t)MINIMUM(size, LONGEST_NAME);
    const Field *field = names_find(names, (Slice){parser.path, prefix - 1});
    if (parse_value(&parser, field && field->conditions ? field : NULL, prefix, false) &&
        peek(&parser))
        expected(&parser, "the end of the cell");
    row->has_unlisted = false;
}

static void refuse_keys(Row *row)
{
    enum { MOST_SHOWN = 5 };
    Bytes names = {0};
    size_t count = 0;
    for (size_t i = 0; i < row->schema->count; i++)
        if ((row->schema->fields[i].roles & FEATURE_ROLES) && count++ < MOST_SHOWN)
            bytes_print(&names, "%s%.30s", names.size ? ", " : "", row->schema->fields[i].name);
    bool is_usual = row->schema->has_default_names;
    row_fail(row, NULL, "none of its keys is %s: %s%s%s",
             is_usual ? "a usual name" : "listed in [fields]", names.size ? names.data : "",
             count > MOST_SHOWN ? ", ..." : "",
             is_usual && !row->decoding->is_scored
                 ? "; `pipeline init` writes [fields] for other names"
                 : "");
    bytes_free(&names);
}

/* Some writers leave out nulls, so a record to be scored may have only its id or label. It needs a
 * feature if any of its keys is unknown. */
static bool has_wrong_keys(const Parser *parser, Slice text)
{
    const Row *row = parser->row;
    if (!row->labels_optional)
        return !parser->has_listed && text.size > 2;
    if (parser->roles & FEATURE_ROLES)
        return false;
    return !parser->has_listed || row->has_unlisted || row->decoding->codec;
}

static bool is_comment(Slice line)
{
    return *line.text == '#' || (line.size > 1 && !memcmp(line.text, "//", 2));
}

static bool parse_json(const LineDecoder *decoder, Slice text, Row *row)
{
    Parser parser;
    begin_parsing(&parser, &decoder->names, text, row);
    if (!take(&parser, '{')) {
        if (is_comment(text))
            return false;
        expected(&parser, "{");
    } else if (parse_object(&parser, 0) && (peek(&parser), parser.at < parser.end)) {
        expected(&parser, "the end of the line");
    } else if (row->schema->count && has_wrong_keys(&parser, text)) {
        refuse_keys(row);
    }
    row->has_unlisted = false;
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
