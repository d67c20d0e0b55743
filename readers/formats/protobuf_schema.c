#include "readers/formats/protobuf_schema.h"

#include "pipeline/base/memory.h"
#include "readers/formats/protobuf_wire.h"

#include <stdlib.h>

/* The numbers of the fields of descriptor.proto. Every descriptor has its name first. */
enum { ANY_NAME = 1 };
enum { SET_FILE = 1, SET_CHOSEN_NAME = 19001, SET_CHOSEN_INDEXES = 19002 };
enum { FILE_PACKAGE = 2, FILE_MESSAGE = 4, FILE_ENUM = 5, FILE_OPTIONS = 8, FILE_SYNTAX = 12 };
enum { MESSAGE_FIELD = 2, MESSAGE_MESSAGE = 3, MESSAGE_ENUM = 4, MESSAGE_OPTIONS = 7 };
enum { FIELD_NUMBER = 3, FIELD_LABEL, FIELD_TYPE, FIELD_TYPE_NAME, FIELD_DEFAULT, FIELD_OPTIONS };
enum { FIELD_ONEOF = 9, FIELD_PROTO3_OPTIONAL = 17, LABEL_REPEATED = 3 };
enum { ENUM_VALUE = 2, VALUE_NUMBER = 2, OPTION_MAP_ENTRY = 7 };
enum { FILE_FEATURES = 50, FIELD_FEATURES = 21, FEATURE_PRESENCE = 1, PRESENCE_IMPLICIT = 2 };

enum { LONGEST_TYPE_NAME = 1024 };

/* A registry does not hold Google's own files, so the types with a meaning are built in. Each line
 * is a field, and a type's lines are in order of number from 1. */
#define KNOWN(name) "google.protobuf." name
static const struct {
    const char *name;
    ProtoShape shape;
    ProtoKind kind;
    const char *type_name;
    bool is_repeated, is_in_oneof;
} WELL_KNOWN[] = {
    {KNOWN("Timestamp"), SHAPE_TIMESTAMP, .kind = PROTO_INT64},
    {KNOWN("Duration"), SHAPE_DURATION, .kind = PROTO_INT64},
    {KNOWN("DoubleValue"), SHAPE_WRAPPER, .kind = PROTO_DOUBLE},
    {KNOWN("FloatValue"), SHAPE_WRAPPER, .kind = PROTO_FLOAT},
    {KNOWN("Int64Value"), SHAPE_WRAPPER, .kind = PROTO_INT64},
    {KNOWN("UInt64Value"), SHAPE_WRAPPER, .kind = PROTO_UINT64},
    {KNOWN("Int32Value"), SHAPE_WRAPPER, .kind = PROTO_INT32},
    {KNOWN("UInt32Value"), SHAPE_WRAPPER, .kind = PROTO_UINT32},
    {KNOWN("BoolValue"), SHAPE_WRAPPER, .kind = PROTO_BOOL},
    {KNOWN("StringValue"), SHAPE_WRAPPER, .kind = PROTO_STRING},
    {KNOWN("BytesValue"), SHAPE_WRAPPER, .kind = PROTO_BYTES},
    {KNOWN("Struct"), SHAPE_WRAPPER, .type_name = "FieldsEntry", .is_repeated = true},
    {KNOWN("Struct.FieldsEntry"), SHAPE_MAP_ENTRY, .kind = PROTO_STRING},
    {KNOWN("Struct.FieldsEntry"), SHAPE_MAP_ENTRY, .type_name = "Value"},
    {KNOWN("ListValue"), SHAPE_WRAPPER, .type_name = "Value", .is_repeated = true},
    {KNOWN("Value"), SHAPE_WRAPPER, .kind = PROTO_NULL, .is_in_oneof = true},
    {KNOWN("Value"), SHAPE_WRAPPER, .kind = PROTO_DOUBLE, .is_in_oneof = true},
    {KNOWN("Value"), SHAPE_WRAPPER, .kind = PROTO_STRING, .is_in_oneof = true},
    {KNOWN("Value"), SHAPE_WRAPPER, .kind = PROTO_BOOL, .is_in_oneof = true},
    {KNOWN("Value"), SHAPE_WRAPPER, .type_name = "Struct", .is_in_oneof = true},
    {KNOWN("Value"), SHAPE_WRAPPER, .type_name = "ListValue", .is_in_oneof = true},
};

void protobuf_add_file(Bytes *description, Slice file)
{
    wire_append_bytes(description, SET_FILE, file);
}

void protobuf_choose_by_name(Bytes *description, const char *name)
{
    name += *name == '.';
    wire_append_bytes(description, SET_CHOSEN_NAME, (Slice){name, strlen(name)});
}

void protobuf_choose_by_indexes(Bytes *description, Slice indexes)
{
    wire_append_bytes(description, SET_CHOSEN_INDEXES, indexes);
}

bool protobuf_take_indexes(Slice *rest, Slice *indexes)
{
    Slice after = *rest;
    int64_t count, index;
    if (!zigzag_take(&after, &count) || count < 0 || count > WALK_MOST_DEPTH)
        return false;
    for (; count; count--)
        if (!zigzag_take(&after, &index) || index < 0)
            return false;
    return slice_take_bytes(rest, rest->size - after.size, indexes);
}

void protobuf_schema_free(ProtoSchema *schema)
{
    for (size_t i = 0; i < schema->count; i++) {
        free(schema->types[i]->name);
        free(schema->types[i]->fields);
        free(schema->types[i]);
    }
    free((void *)schema->types);
    json_decref(schema->indexes);
    bytes_free(&schema->description);
    *schema = (ProtoSchema){0};
}

static ProtoType *find_type(const ProtoSchema *schema, Slice name)
{
    const json_t *index = json_object_getn(schema->indexes, name.text, name.size);
    return index ? schema->types[json_integer_value(index)] : NULL;
}

static char *qualify(Slice scope, Slice name)
{
    return string_format("%.*s%s%.*s", (int)MINIMUM(scope.size, LONGEST_TYPE_NAME), scope.text,
                         scope.size ? "." : "", (int)MINIMUM(name.size, LONGEST_TYPE_NAME),
                         name.text);
}

static Slice slice_of(const char *text)
{
    return (Slice){text, strlen(text)};
}

/* Owns the name. The first definition of a name is the one that is found. */
static ProtoType *add_type(ProtoSchema *schema, char *name, ProtoShape shape)
{
    ProtoType *type = memory_allocate(1, sizeof *type);
    *type = (ProtoType){.name = name, .shape = shape};
    if (!find_type(schema, slice_of(name)))
        json_object_set_new_nocheck(schema->indexes, name, json_count(schema->count));
    ARRAY_RESERVE(schema->types, schema->capacity, schema->count + 1);
    return schema->types[schema->count++] = type;
}

static void add_field(ProtoType *type, ProtoField field)
{
    field.order = (uint32_t)type->count;
    ARRAY_RESERVE(type->fields, type->capacity, type->count + 1);
    type->fields[type->count++] = field;
}

static void add_well_known(ProtoSchema *schema)
{
    for (size_t i = 0; i < COUNT_OF(WELL_KNOWN); i++) {
        ProtoType *type = find_type(schema, slice_of(WELL_KNOWN[i].name));
        const char *type_name = WELL_KNOWN[i].type_name;
        if (!type)
            type = add_type(schema, string_copy(WELL_KNOWN[i].name), WELL_KNOWN[i].shape);
        add_field(type, (ProtoField){.number = (uint32_t)type->count + 1,
                                     .kind = WELL_KNOWN[i].kind,
                                     .is_repeated = WELL_KNOWN[i].is_repeated,
                                     .is_implicit = !WELL_KNOWN[i].is_in_oneof,
                                     .name = slice_of("value"),
                                     .type_name = slice_of(type_name ? type_name : ""),
                                     .oneof = WELL_KNOWN[i].is_in_oneof});
    }
}

/* Whether the fields are implicit, by an edition's features or else as `usually`. */
static bool is_implicit_by(Slice options, uint32_t features, bool usually)
{
    WireValue presence = wire_find(wire_find(options, features).bytes, FEATURE_PRESENCE);
    return presence.number ? presence.bits == PRESENCE_IMPLICIT : usually;
}

static ProtoField parse_field(Slice descriptor, bool is_implicit)
{
    WireValue oneof = wire_find(descriptor, FIELD_ONEOF);
    WireValue fallback = wire_find(descriptor, FIELD_DEFAULT);
    uint64_t kind = wire_find(descriptor, FIELD_TYPE).bits;
    if (oneof.number || wire_find(descriptor, FIELD_PROTO3_OPTIONAL).bits)
        is_implicit = false;
    return (ProtoField){.number = (uint32_t)wire_find(descriptor, FIELD_NUMBER).bits,
                        .kind = kind < PROTO_NULL ? (ProtoKind)kind : PROTO_UNDEFINED,
                        .is_repeated = wire_find(descriptor, FIELD_LABEL).bits == LABEL_REPEATED,
                        .is_implicit = is_implicit_by(wire_find(descriptor, FIELD_OPTIONS).bytes,
                                                      FIELD_FEATURES, is_implicit),
                        .name = wire_find(descriptor, ANY_NAME).bytes,
                        .fallback = fallback.number && !oneof.number ? fallback.bytes : (Slice){0},
                        .type_name = wire_find(descriptor, FIELD_TYPE_NAME).bytes,
                        .oneof = oneof.number ? (uint32_t)oneof.bits + 1 : 0};
}

static void parse_enum(ProtoSchema *schema, Slice scope, Slice descriptor)
{
    ProtoType *type =
        add_type(schema, qualify(scope, wire_find(descriptor, ANY_NAME).bytes), SHAPE_ENUM);
    for (WireValue value; wire_take(&descriptor, &value);)
        if (value.number == ENUM_VALUE)
            add_field(type,
                      (ProtoField){.number = (uint32_t)wire_find(value.bytes, VALUE_NUMBER).bits,
                                   .name = wire_find(value.bytes, ANY_NAME).bytes});
}

static bool parse_message(ProtoSchema *schema, Slice scope, Slice descriptor, bool is_implicit,
                          int depth)
{
    if (depth == WALK_MOST_DEPTH || !wire_is_message(descriptor))
        return false;
    bool is_entry = wire_find(wire_find(descriptor, MESSAGE_OPTIONS).bytes, OPTION_MAP_ENTRY).bits;
    ProtoType *type = add_type(schema, qualify(scope, wire_find(descriptor, ANY_NAME).bytes),
                               is_entry ? SHAPE_MAP_ENTRY : SHAPE_MESSAGE);
    for (WireValue value; wire_take(&descriptor, &value);) {
        if (value.number == MESSAGE_FIELD)
            add_field(type, parse_field(value.bytes, is_implicit));
        else if (value.number == MESSAGE_ENUM)
            parse_enum(schema, slice_of(type->name), value.bytes);
        else if (value.number == MESSAGE_MESSAGE &&
                 !parse_message(schema, slice_of(type->name), value.bytes, is_implicit, depth + 1))
            return false;
    }
    return true;
}

static bool parse_file(ProtoSchema *schema, Slice file)
{
    Slice package = wire_find(file, FILE_PACKAGE).bytes;
    bool is_implicit = is_implicit_by(wire_find(file, FILE_OPTIONS).bytes, FILE_FEATURES,
                                      slice_is(wire_find(file, FILE_SYNTAX).bytes, "proto3"));
    for (WireValue value; file.size;) {
        if (!wire_take(&file, &value))
            return false;
        if (value.number == FILE_ENUM)
            parse_enum(schema, package, value.bytes);
        if (value.number == FILE_MESSAGE &&
            !parse_message(schema, package, value.bytes, is_implicit, 0))
            return false;
    }
    return true;
}

/* protoc writes full names, after a dot. A registry may keep a name as the source has it, which is
 * then looked for from the innermost scope outward. */
static const ProtoType *resolve_name(const ProtoSchema *schema, Slice scope, Slice name)
{
    if (*name.text == '.')
        return find_type(schema, slice_after(name, 1));
    for (;;) {
        char *full = qualify(scope, name);
        const ProtoType *type = find_type(schema, slice_of(full));
        free(full);
        if (type || !scope.size)
            return type;
        const char *dot = memrchr(scope.text, '.', scope.size);
        scope.size = dot ? (size_t)(dot - scope.text) : 0;
    }
}

static void link_field(const ProtoSchema *schema, const ProtoType *owner, ProtoField *field)
{
    bool is_named = field->kind == PROTO_UNDEFINED || field->kind == PROTO_MESSAGE ||
                    field->kind == PROTO_GROUP || field->kind == PROTO_ENUM;
    if (!is_named)
        return;
    if (field->type_name.size)
        field->type = resolve_name(schema, slice_of(owner->name), field->type_name);
    if (!field->type)
        field->kind = PROTO_UNDEFINED;
    else
        field->kind = field->type->shape == SHAPE_ENUM ? PROTO_ENUM : PROTO_MESSAGE;
    field->is_implicit &= field->kind == PROTO_ENUM;
}

static int compare_fields(const void *one, const void *other)
{
    const ProtoField *a = one, *b = other;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static void link_type(const ProtoSchema *schema, ProtoType *type)
{
    if (type->count)
        qsort(type->fields, type->count, sizeof *type->fields, compare_fields);
    uint32_t *firsts = memory_allocate(type->count + 1, sizeof *firsts); /* one more, by oneof */
    for (uint32_t i = 0; type->shape != SHAPE_ENUM && i < type->count; i++) {
        ProtoField *field = &type->fields[i];
        link_field(schema, type, field);
        field->slot = i;
        if (!field->oneof || field->oneof > type->count)
            continue;
        if (!firsts[field->oneof])
            firsts[field->oneof] = i + 1;
        field->slot = firsts[field->oneof] - 1;
        if (field->slot != i)
            field->is_in_choice = type->fields[field->slot].is_in_choice = true;
    }
    free(firsts);
    if (type->shape == SHAPE_MAP_ENTRY && type->count != 2)
        type->shape = SHAPE_MESSAGE;
}

/* Replaces a file or a message by its message of this index. */
static bool enter_message(Slice *descriptor, uint32_t number, int64_t index)
{
    Slice rest = *descriptor;
    for (WireValue value; wire_take(&rest, &value);)
        if (value.number == number && !index--) {
            *descriptor = value.bytes;
            return true;
        }
    return false;
}

/* No indexes stand for the first message. */
static bool choose_by_indexes(ProtoSchema *schema, Slice descriptor, Slice indexes, Error *error)
{
    char *name = qualify((Slice){"", 0}, wire_find(descriptor, FILE_PACKAGE).bytes);
    int64_t count = 0, index = 0;
    zigzag_take(&indexes, &count);
    bool is_found = true;
    for (int64_t i = 0; is_found && i < MINIMUM(MAXIMUM(count, 1), WALK_MOST_DEPTH); i++) {
        zigzag_take(&indexes, &index);
        is_found =
            index >= 0 && enter_message(&descriptor, i ? MESSAGE_MESSAGE : FILE_MESSAGE, index);
        char *outer = name;
        name = qualify(slice_of(outer), wire_find(descriptor, ANY_NAME).bytes);
        free(outer);
    }
    schema->root = is_found ? find_type(schema, slice_of(name)) : NULL;
    free(name);
    if (!schema->root || schema->root->shape == SHAPE_ENUM)
        return error_set(error, "it has no message at the index that the record gives");
    return true;
}

/* The package may be left out, if only one message has that name. */
static bool choose_by_name(ProtoSchema *schema, Slice name, Error *error)
{
    ProtoType *exact = find_type(schema, name);
    size_t matches = 0;
    Bytes others = {0};
    for (size_t i = 0; i < schema->count; i++) {
        ProtoType *type = schema->types[i];
        size_t size = strlen(type->name);
        if (type->shape != SHAPE_MESSAGE)
            continue;
        if (size > name.size && type->name[size - name.size - 1] == '.' &&
            !memcmp(type->name + size - name.size, name.text, name.size)) {
            schema->root = type;
            matches++;
        }
        if (others.size < 300 && strncmp(type->name, KNOWN(""), strlen(KNOWN(""))) != 0)
            bytes_print(&others, "%s%.100s", others.size ? ", " : "", type->name);
    }
    if (exact && exact->shape != SHAPE_ENUM) {
        schema->root = exact;
        matches = 1;
    }
    if (matches != 1) {
        error_set(error, "it has %s named \"%.*s\"", matches ? "several messages" : "no message",
                  (int)MINIMUM(name.size, 100), name.text);
        if (others.size)
            error_hint(error, "It has: %s", others.data);
    }
    bytes_free(&others);
    return matches == 1;
}

bool protobuf_schema_parse(ProtoSchema *schema, Slice description, Error *error)
{
    bytes_append(&schema->description, description.text, description.size);
    description.text = schema->description.data;
    schema->indexes = json_object();
    add_well_known(schema);
    Slice rest = description;
    for (WireValue value; rest.size;)
        if (!wire_take(&rest, &value) ||
            (value.number == SET_FILE && !parse_file(schema, value.bytes)))
            return error_set(error, "it is not a set of Protobuf descriptors");
    for (size_t i = 0; i < schema->count; i++)
        link_type(schema, schema->types[i]);
    WireValue indexes = wire_find(description, SET_CHOSEN_INDEXES);
    if (indexes.number)
        return choose_by_indexes(schema, wire_find(description, SET_FILE).bytes, indexes.bytes,
                                 error);
    return choose_by_name(schema, wire_find(description, SET_CHOSEN_NAME).bytes, error);
}

const ProtoField *protobuf_search_field(const ProtoType *type, uint32_t number)
{
    size_t first = 0;
    for (size_t end = type->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (type->fields[middle].number < number)
            first = middle + 1;
        else
            end = middle;
    }
    return first < type->count && type->fields[first].number == number ? &type->fields[first]
                                                                       : NULL;
}
