#include "readers/formats/avro_schema.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

/* Each level of a record may be a union, too. */
enum { MOST_DEPTH = 2 * WALK_MOST_DEPTH + 1, MOST_SCALE = 1000 };

const char *const AVRO_KIND_NAMES[] = {"null",   "boolean", "int",    "long",   "float",
                                       "double", "bytes",   "string", "record", "enum",
                                       "fixed",  "array",   "map",    "union"};

/* A logical type on any other kind is ignored, as the specification asks. */
static const struct {
    const char *name;
    AvroKind kind;
    size_t size; /* that a fixed must have, or 0 */
    AvroLogical logical;
} LOGICAL_TYPES[] = {
    {"date", AVRO_INT, 0, {AVRO_DATE, 0}},
    {"time-millis", AVRO_INT, 0, {AVRO_TIME, 3}},
    {"time-micros", AVRO_LONG, 0, {AVRO_TIME, 6}},
    {"timestamp-millis", AVRO_LONG, 0, {AVRO_TIMESTAMP, 3}},
    {"timestamp-micros", AVRO_LONG, 0, {AVRO_TIMESTAMP, 6}},
    {"timestamp-nanos", AVRO_LONG, 0, {AVRO_TIMESTAMP, 9}},
    {"local-timestamp-millis", AVRO_LONG, 0, {AVRO_TIMESTAMP, 3}},
    {"local-timestamp-micros", AVRO_LONG, 0, {AVRO_TIMESTAMP, 6}},
    {"local-timestamp-nanos", AVRO_LONG, 0, {AVRO_TIMESTAMP, 9}},
    {"decimal", AVRO_BYTES, 0, {AVRO_DECIMAL, 0}},
    {"decimal", AVRO_FIXED, 0, {AVRO_DECIMAL, 0}},
    {"big-decimal", AVRO_BYTES, 0, {AVRO_BIG_DECIMAL, 0}},
    {"uuid", AVRO_FIXED, 16, {AVRO_UUID, 0}},
    {"duration", AVRO_FIXED, 12, {AVRO_DURATION, 0}},
};

typedef struct Parser {
    AvroSchema *schema;
    int depth;
    Error *error;
} Parser;

void *avro_schema_allocate(AvroSchema *schema, size_t count, size_t size)
{
    ARRAY_RESERVE(schema->allocations, schema->allocation_capacity, schema->allocation_count + 1);
    return schema->allocations[schema->allocation_count++] = memory_allocate(count, size);
}

Slice avro_schema_keep(AvroSchema *schema, const char *text, size_t size)
{
    return (Slice){memcpy(avro_schema_allocate(schema, size + BYTES_PADDING, 1), text, size), size};
}

void avro_schema_free(AvroSchema *schema)
{
    for (size_t i = 0; i < schema->named_count; i++)
        free(schema->named[i]->name);
    for (size_t i = 0; i < schema->allocation_count; i++)
        free(schema->allocations[i]);
    free((void *)schema->allocations);
    free((void *)schema->named);
    json_decref(schema->documents);
    json_decref(schema->indexes);
    *schema = (AvroSchema){0};
}

static char *qualify(const char *name, Slice space)
{
    if (strchr(name, '.') || !space.size)
        return string_copy(name);
    return string_format("%.*s.%s", (int)space.size, space.text, name);
}

static bool parse_name(Parser *parser, const char *name, Slice space, AvroType *type)
{
    for (AvroKind kind = AVRO_NULL; kind <= AVRO_STRING; kind++)
        if (!strcmp(name, AVRO_KIND_NAMES[kind])) {
            type->kind = type->read_as = kind;
            return true;
        }
    char *full = qualify(name, space);
    const json_t *index = json_object_get(parser->schema->indexes, full);
    free(full);
    if (!index)
        index = json_object_get(parser->schema->indexes, name);
    if (!index)
        return error_set(parser->error, "the type \"%.80s\" is not defined", name);
    *type = parser->schema->named[json_integer_value(index)]->type;
    return true;
}

static void parse_logical(const json_t *definition, AvroType *type)
{
    const char *name = json_get_string(definition, "logicalType");
    for (size_t i = 0; i < COUNT_OF(LOGICAL_TYPES); i++) {
        if (strcmp(name, LOGICAL_TYPES[i].name) != 0 || type->kind != LOGICAL_TYPES[i].kind ||
            (LOGICAL_TYPES[i].size && type->named->size != LOGICAL_TYPES[i].size))
            continue;
        type->logical = LOGICAL_TYPES[i].logical;
        if (type->logical.meaning == AVRO_DECIMAL)
            type->logical.scale = (int)MINIMUM(json_get_count(definition, "scale"), MOST_SCALE);
    }
}

static bool parse_type(Parser *parser, const json_t *definition, Slice space, AvroType *type);

static AvroSimple simple_form_of(const AvroType *type)
{
    AvroSimple simple = {0};
    for (uint8_t i = 0; type->kind == AVRO_UNION && type->count == 2 && i < 2; i++)
        if (type->children[!i].kind == AVRO_NULL) {
            simple = (AvroSimple){.tag_size = 1, .present_tag = (uint8_t)(2 * i)};
            type = &type->children[i];
        }
    simple.is_string = type->kind == AVRO_STRING;
    simple.is_integer = type->kind == AVRO_INT || type->kind == AVRO_LONG;
    return simple;
}

static bool parse_members(Parser *parser, AvroNamed *named)
{
    bool is_record = named->type.kind == AVRO_RECORD;
    const char *key = is_record ? "fields" : "symbols", *dot = strrchr(named->name, '.');
    const json_t *list = json_object_get(named->definition, key);
    if (!json_is_array(list))
        return error_set(parser->error, "%.80s has no list of %s", named->name, key);
    named->count = json_array_size(list);
    named->members = avro_schema_allocate(parser->schema, named->count, sizeof(AvroMember));
    for (size_t i = 0; i < named->count; i++) {
        AvroMember *member = &named->members[i];
        member->definition = json_array_get(list, i);
        const char *name = json_string_value(is_record ? json_object_get(member->definition, "name")
                                                       : member->definition);
        if (!name)
            return error_set(parser->error, "one of the %s of %.80s has no name", key, named->name);
        member->name = avro_schema_keep(parser->schema, name, strlen(name));
        if (is_record &&
            !parse_type(parser, json_object_get(member->definition, "type"),
                        slice_between(named->name, dot ? dot : named->name), &member->type))
            return parser->depth > 1 ? false : error_prefix(parser->error, "field %.80s", name);
        member->simple = simple_form_of(&member->type);
    }
    return true;
}

static bool parse_named(Parser *parser, const json_t *definition, Slice space, AvroType *type)
{
    AvroSchema *schema = parser->schema;
    const char *name = json_get_string(definition, "name");
    const char *own_space = json_string_value(json_object_get(definition, "namespace"));
    if (!*name)
        return error_set(parser->error, "a %s has no name", AVRO_KIND_NAMES[type->kind]);
    AvroNamed *named = type->named = avro_schema_allocate(schema, 1, sizeof *named);
    named->name = qualify(name, own_space ? (Slice){own_space, strlen(own_space)} : space);
    named->definition = definition;
    json_object_set_new(schema->indexes, named->name, json_count(schema->named_count));
    ARRAY_RESERVE(schema->named, schema->named_capacity, schema->named_count + 1);
    schema->named[schema->named_count++] = named;

    const json_t *size = json_object_get(definition, "size");
    named->size = (size_t)json_integer_value(size);
    type->has_members = type->kind == AVRO_RECORD;
    parse_logical(definition, type);
    named->type = *type;
    if (type->kind != AVRO_FIXED)
        return parse_members(parser, named);
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return error_set(parser->error, "%.80s has no size", named->name);
    return true;
}

/* `definition` is a union's list, or else the type within an array or a map. */
static bool parse_children(Parser *parser, const json_t *definition, Slice space, AvroType *type)
{
    bool is_union = type->kind == AVRO_UNION;
    type->count = is_union ? json_array_size(definition) : 1;
    type->children = avro_schema_allocate(parser->schema, type->count, sizeof *type);
    type->has_members = type->kind == AVRO_MAP;
    for (size_t i = 0; i < type->count; i++) {
        AvroType *child = &type->children[i];
        if (!parse_type(parser, is_union ? json_array_get(definition, i) : definition, space,
                        child))
            return false;
        if (is_union && child->kind == AVRO_UNION)
            return error_set(parser->error, "a union holds another union");
        type->has_members |= child->has_members;
    }
    return true;
}

static bool parse_definition(Parser *parser, const json_t *definition, Slice space, AvroType *type)
{
    if (json_is_string(definition))
        return parse_name(parser, json_string_value(definition), space, type);
    if (json_is_array(definition)) {
        type->kind = type->read_as = AVRO_UNION;
        return parse_children(parser, definition, space, type);
    }
    if (!json_object_get(definition, "type"))
        return error_set(parser->error, "a type is missing");
    const char *name = json_get_string(definition, "type");
    for (AvroKind kind = AVRO_RECORD; kind <= AVRO_MAP; kind++) {
        if (strcmp(strcmp(name, "error") ? name : "record", AVRO_KIND_NAMES[kind]) != 0)
            continue;
        type->kind = type->read_as = kind;
        if (kind < AVRO_ARRAY)
            return parse_named(parser, definition, space, type);
        const char *key = kind == AVRO_ARRAY ? "items" : "values";
        return parse_children(parser, json_object_get(definition, key), space, type);
    }
    if (!parse_type(parser, json_object_get(definition, "type"), space, type))
        return false;
    parse_logical(definition, type);
    return true;
}

static bool parse_type(Parser *parser, const json_t *definition, Slice space, AvroType *type)
{
    if (parser->depth == MOST_DEPTH)
        return error_set(parser->error, "it is nested more than %d deep", WALK_MOST_DEPTH);
    parser->depth++;
    bool is_valid = parse_definition(parser, definition, space, type);
    parser->depth--;
    return is_valid;
}

static Slice skip_spaces(Slice text)
{
    while (text.size && (is_blank(*text.text) || *text.text == '\n'))
        text = (Slice){text.text + 1, text.size - 1};
    return text;
}

bool avro_schema_parse(AvroSchema *schema, Slice text, Error *error)
{
    Parser parser = {.schema = schema, .error = error};
    schema->documents = json_array();
    schema->indexes = json_object();
    text = slice_between(text.text + bom_size(text.text, text.size), slice_end(text));
    do {
        json_error_t failure;
        json_t *document =
            json_loadb(text.text, text.size,
                       JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &failure);
        if (!document)
            return error_set(error, "it is not JSON: line %d: %s", failure.line, failure.text);
        json_array_append_new(schema->documents, document);
        schema->root = (AvroType){0};
        if (!parse_type(&parser, document, (Slice){0}, &schema->root))
            return false;
        text = skip_spaces(slice_between(text.text + failure.position, slice_end(text)));
    } while (text.size);
    return true;
}

static void append_canonical(Bytes *out, const AvroType *type, int depth);

static void append_named(Bytes *out, AvroNamed *named, int depth)
{
    AvroKind kind = named->type.kind;
    named->is_visited = true;
    bytes_print(out, "{\"name\":\"%s\",\"type\":\"%s\",", named->name, AVRO_KIND_NAMES[kind]);
    if (kind == AVRO_FIXED) {
        bytes_print(out, "\"size\":%zu}", named->size);
        return;
    }
    bytes_print(out, "\"%s\":[", kind == AVRO_RECORD ? "fields" : "symbols");
    for (size_t i = 0; i < named->count; i++) {
        const AvroMember *member = &named->members[i];
        bytes_print(out, "%s", i ? "," : "");
        if (kind == AVRO_ENUM) {
            bytes_print(out, "\"%s\"", member->name.text);
            continue;
        }
        bytes_print(out, "{\"name\":\"%s\",\"type\":", member->name.text);
        append_canonical(out, &member->type, depth + 1);
        bytes_print(out, "}");
    }
    bytes_print(out, "]}");
}

static void append_canonical(Bytes *out, const AvroType *type, int depth)
{
    if (type->named && !type->named->is_visited && depth <= MOST_DEPTH) {
        append_named(out, type->named, depth);
    } else if (type->named || !type->children) {
        bytes_print(out, "\"%s\"", type->named ? type->named->name : AVRO_KIND_NAMES[type->kind]);
    } else if (type->kind == AVRO_UNION) {
        bytes_print(out, "[");
        for (size_t i = 0; i < type->count; i++) {
            bytes_print(out, "%s", i ? "," : "");
            append_canonical(out, &type->children[i], depth + 1);
        }
        bytes_print(out, "]");
    } else {
        bytes_print(out, "{\"type\":\"%s\",\"%s\":", AVRO_KIND_NAMES[type->kind],
                    type->kind == AVRO_ARRAY ? "items" : "values");
        append_canonical(out, type->children, depth + 1);
        bytes_print(out, "}");
    }
}

uint64_t avro_schema_fingerprint(AvroSchema *schema)
{
    const uint64_t polynomial = 0xc15d213aa4d7a795;
    Bytes form = {0};
    append_canonical(&form, &schema->root, 0);
    uint64_t sum = polynomial;
    for (size_t i = 0; i < form.size; i++) {
        sum ^= (unsigned char)form.data[i];
        for (int bit = 0; bit < 8; bit++)
            sum = sum >> 1 ^ (polynomial & -(sum & 1));
    }
    bytes_free(&form);
    return sum;
}
