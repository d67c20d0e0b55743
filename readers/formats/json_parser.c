#include "readers/formats/json_parser.h"

#include "pipeline/base/memory.h"
#include "readers/formats/nested_cell.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_DEPTH = 64 };
enum { FEATURE_ROLES = ROLE_CATEGORY | ROLE_NUMBER | ROLE_TEXT };

bool json_expected(JsonParser *parser, const char *what)
{
    return row_fail(parser->row, NULL, "not JSON: expected %s at byte %td", what,
                    parser->at - parser->start + 1);
}

static bool take_hex(JsonParser *parser, uint32_t *code)
{
    *code = 0;
    for (int i = 0; i < 4; i++, parser->at++) {
        int c = parser->at < parser->end ? *parser->at : 0, lower = c | 0x20;
        if (!is_digit((char)c) && (lower < 'a' || lower > 'f'))
            return json_expected(parser, "four hex digits");
        *code = *code << 4 | (uint32_t)(is_digit((char)c) ? c - '0' : lower - 'a' + 10);
    }
    return true;
}

static bool take_escape(JsonParser *parser, Bytes *text)
{
    static const char WRITTEN[] = "\"\\/bfnrt", MEANT[] = "\"\\/\b\f\n\r\t";
    int c = ++parser->at < parser->end ? *parser->at++ : 0;
    const char *simple = c && c != 'u' ? strchr(WRITTEN, c) : NULL;
    uint32_t code = simple ? (uint32_t)MEANT[simple - WRITTEN] : 0, low;
    if (!simple && (c != 'u' || !take_hex(parser, &code)))
        return json_expected(parser, "an escape");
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

bool json_take_string(JsonParser *parser, Slice *string)
{
    Bytes *text = &parser->row->block->scratch[SCRATCH_STRING];
    for (bool escaped = false;; escaped = true) {
        const char *stop = scan_for(parser->at, parser->end, '"', '\\');
        *string = slice_between(parser->at, stop);
        parser->at = stop;
        if (stop == parser->end)
            return json_expected(parser, "a closing quote");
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

bool json_take_bare(JsonParser *parser, Slice *value)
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
        return json_expected(parser, "a value");
    parser->at = slice_end(*value);
    return true;
}

static bool parse_object(JsonParser *parser, size_t prefix);

/* After the opening brace. An ignored field hides the object's keys, unless some are fields. */
static bool parse_inner_object(JsonParser *parser, const Field *field, size_t prefix)
{
    static const char ANY_OBJECT[8 + BYTES_PADDING] = "{...}";
    const Schema *schema = parser->row->schema;
    if (!field || field_may_be_object(field))
        return parse_object(parser, prefix);
    if (field->roles)
        row_fail(parser->row, field, "it is an object; list its keys, as in %s.KEY", field->name);
    else if (field->conditions)
        row_put(parser->row, field, (Slice){ANY_OBJECT, strlen(ANY_OBJECT)});
    bool has_fields = (field->conditions || !schema->has_version_1_values) &&
                      schema_has_parent(schema, field->name, strlen(field->name));
    return parse_object(parser, has_fields ? prefix : JSON_LONGEST_NAME);
}

/* A null adds nothing to a text task's cells, nor does it start a list of data.explode. */
static bool passes_over_null(const Row *row, const Field *field)
{
    return row->decoding->codec || (field->is_exploded && !row->open_list);
}

/* `field` may be NULL. Keys within the value are looked up under the first `prefix` bytes of the
 * path; a prefix of JSON_LONGEST_NAME hides them. */
static bool parse_value(JsonParser *parser, const Field *field, size_t prefix, bool in_array)
{
    Slice value;
    char first = json_peek(parser);
    if (first == '"') {
        parser->at++;
        if (!json_take_string(parser, &value))
            return false;
        if (!field)
            return true;
        row_ensure_room(parser->row, value.size + 1);
        return (in_array ? row_put : row_put_cell)(parser->row, field, value);
    }
    if (first != '{' && first != '[') {
        if (!json_take_bare(parser, &value))
            return false;
        if (!field || (first == 'n' && passes_over_null(parser->row, field)))
            return true;
        row_ensure_room(parser->row, 1);
        return row_put(parser->row, field, value);
    }

    if (parser->depth++ == MOST_DEPTH)
        return row_fail(parser->row, NULL, "JSON is nested more than %d deep", MOST_DEPTH);
    parser->at++;
    if (first == '{' && !parse_inner_object(parser, field, prefix))
        return false;
    if (first == '[' && !json_take(parser, ']')) {
        bool explodes = prefix < JSON_LONGEST_NAME &&
                        row_open_list(parser->row, (Slice){parser->path, prefix - 1});
        do {
            if (explodes)
                row_next_element(parser->row);
            if (!parse_value(parser, field, prefix, true))
                return false;
        } while (json_take(parser, ','));
        if (explodes)
            row_close_list(parser->row);
        if (!json_take(parser, ']'))
            return json_expected(parser, "a comma or ]");
    }
    parser->depth--;
    return true;
}

/* A null or a list may stand where fields' keys usually are, as Debezium's `after` does. */
static void pass_unlisted(JsonParser *parser, Slice name, char first)
{
    if ((first == 'n' || first == '[') &&
        schema_has_parent(parser->row->schema, name.text, name.size)) {
        parser->keys.has_listed = true;
        parser->keys.roles |= FEATURE_ROLES;
    } else {
        names_skip_unlisted(parser->names, parser->row, name);
    }
}

static inline void list_member(JsonParser *parser, const Field *field)
{
    JsonMembers *members = parser->members;
    ARRAY_RESERVE(members->fields, members->capacity, members->count + 1);
    members->fields[members->count++] = field->index;
    if (field == members->watched)
        members->watched_value = parser->at;
}

static bool parse_member(JsonParser *parser, size_t prefix)
{
    Slice name;
    if (!json_take(parser, '"'))
        return json_expected(parser, "a key in double quotes");
    if (!json_take_string(parser, &name))
        return false;
    if (!json_take(parser, ':'))
        return json_expected(parser, "a colon");
    size_t size = prefix + name.size;
    if (size >= JSON_LONGEST_NAME)
        return parse_value(parser, NULL, JSON_LONGEST_NAME, false);

    char first = json_peek(parser);
    if (prefix || first == '{' || first == '[') {
        memcpy(parser->path + prefix, name.text, name.size);
        parser->path[size] = '.';
        name = (Slice){parser->path, size};
    }
    const Field *field = names_find(parser->names, name);
    parser->keys.has_listed |= field != NULL;
    parser->keys.roles |= field ? field->roles : 0;
    if (!field && first != '{')
        pass_unlisted(parser, name, first);
    if (parser->members && field)
        list_member(parser, field);
    return parse_value(parser, field, size + 1, false);
}

static bool parse_object(JsonParser *parser, size_t prefix)
{
    if (json_take(parser, '}'))
        return true;
    do {
        if (!parse_member(parser, prefix))
            return false;
    } while (json_take(parser, ','));
    return json_take(parser, '}') || json_expected(parser, "a comma or }");
}

/* Passes the next key and its colon, if that key is short, has no escape and names a field. Returns
 * the field, or else NULL. */
static inline const Field *take_known_key(JsonParser *parser)
{
    if (json_peek(parser) != '"')
        return NULL;
    const char *text = parser->at + 1;
    size_t size = (size_t)__builtin_ctz(scan_equal(text, '"') | scan_equal(text, '\\') | 1U << 15);
    if (parser->end - text < (ptrdiff_t)size + 2 || memcmp(text + size, "\":", 2) != 0)
        return NULL;
    size_t low = MINIMUM(size + 1, 8);
    uint64_t words[] = {scan_word(text, low), scan_word(text + 8, size + 1 - low)};
    JsonKnownKey *key =
        &parser->members->known[random_mix(words[0] + 31 * words[1]) % JSON_KNOWN_KEYS];
    if (!LIKELY(key->words[0] == words[0] && key->words[1] == words[1]))
        *key = (JsonKnownKey){{words[0], words[1]}, names_find(parser->names, (Slice){text, size})};
    if (key->field)
        parser->at = text + size + 2;
    return key->field;
}

/* As parse_member at the top of a record, and faster for a known key with a single value. */
static inline bool parse_known_member(JsonParser *parser)
{
    const char *start = parser->at;
    const Field *field = take_known_key(parser);
    char first = json_peek(parser);
    if (!field || first == '{' || first == '[') {
        parser->at = start;
        return parse_member(parser, 0);
    }
    parser->keys.has_listed = true;
    parser->keys.roles |= field->roles;
    list_member(parser, field);
    if (first == '"' && field->direct_roles == ROLE_CATEGORY && !field->many) {
        const char *stop = scan_for(parser->at + 1, parser->end, '"', '\\');
        if (stop < parser->end && *stop == '"') {
            row_ensure_room(parser->row, 1);
            row_put_category(parser->row, field, slice_between(parser->at + 1, stop), 1);
            parser->at = stop + 1;
            return true;
        }
    }
    return parse_value(parser, field, JSON_LONGEST_NAME, false);
}

static bool parse_known_object(JsonParser *parser)
{
    if (json_take(parser, '}'))
        return true;
    do {
        if (!parse_known_member(parser))
            return false;
    } while (json_take(parser, ','));
    return json_take(parser, '}') || json_expected(parser, "a comma or }");
}

void json_begin(JsonParser *parser, const Names *names, Slice text, Row *row)
{
    parser->at = parser->start = text.text;
    parser->end = slice_end(text);
    parser->names = names;
    parser->row = row;
    parser->depth = 0;
    parser->keys = (JsonKeys){0};
    parser->members = NULL;
}

bool json_parse_record(JsonParser *parser)
{
    parser->depth = 0;
    parser->keys = (JsonKeys){0};
    bool parsed = parser->members ? parse_known_object(parser) : parse_object(parser, 0);
    parser->keys.has_unlisted = parser->row->has_unlisted;
    parser->row->has_unlisted = false;
    return parsed;
}

bool json_skip_record(JsonParser *parser)
{
    parser->depth = 0;
    return parse_object(parser, JSON_LONGEST_NAME);
}

void json_put_nested(const Names *names, Row *row, const char *parent, Slice json)
{
    JsonParser parser;
    json_begin(&parser, names, json, row);
    int size = snprintf(parser.path, JSON_LONGEST_NAME, "%s.", parent);
    size_t prefix = (size_t)MINIMUM(size, JSON_LONGEST_NAME);
    const Field *field = names_find(names, (Slice){parser.path, prefix - 1});
    if (parse_value(&parser, field && field->conditions ? field : NULL, prefix, false) &&
        json_peek(&parser))
        json_expected(&parser, "the end of the cell");
    row->has_unlisted = false;
}

/* Some writers leave out nulls, so a record to be scored may have only its id or label. It needs a
 * feature if any of its keys is unknown. */
bool json_keys_are_wrong(JsonKeys keys, const Decoding *decoding)
{
    if (keys.roles & FEATURE_ROLES)
        return false;
    return !keys.has_listed || keys.has_unlisted || decoding->codec;
}

void json_refuse_keys(Row *row)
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
