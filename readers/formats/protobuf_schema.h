/* The messages and enums of a Protobuf schema, parsed from its descriptors.
 *
 * A description, which is the format's sample, is a FileDescriptorSet with one more value that
 * chooses the records' message. */
#pragma once

#include "pipeline/base/json.h"
#include "readers/formats/walk.h"

/* The numbers are those of FieldDescriptorProto.Type. */
typedef enum ProtoKind {
    PROTO_UNDEFINED, /* its type is in a file that the description lacks */
    PROTO_DOUBLE,
    PROTO_FLOAT,
    PROTO_INT64,
    PROTO_UINT64,
    PROTO_INT32,
    PROTO_FIXED64,
    PROTO_FIXED32,
    PROTO_BOOL,
    PROTO_STRING,
    PROTO_GROUP,
    PROTO_MESSAGE,
    PROTO_BYTES,
    PROTO_UINT32,
    PROTO_ENUM,
    PROTO_SFIXED32,
    PROTO_SFIXED64,
    PROTO_SINT32,
    PROTO_SINT64,
    PROTO_NULL, /* google.protobuf.NullValue */
} ProtoKind;

typedef enum ProtoShape {
    SHAPE_MESSAGE,
    SHAPE_ENUM,
    SHAPE_MAP_ENTRY,
    SHAPE_TIMESTAMP,
    SHAPE_DURATION,
    SHAPE_WRAPPER, /* it stands for the value of its field, as it does in JSON */
} ProtoShape;

/* A message's field, or an enum's value. */
typedef struct ProtoField {
    uint32_t number;
    uint32_t slot; /* its index, or that of the first field of its oneof */
    ProtoKind kind;
    bool is_repeated;
    bool is_in_choice; /* its oneof has other fields */
    bool is_implicit;  /* if it is absent, it is zero and not null */
    MemberBinding binding;
    const struct ProtoType *type;
    Slice name;     /* padded like Bytes, if it is an enum's value */
    Slice fallback; /* proto2's default as text, padded like Bytes; or no text */
    Slice type_name;
    uint32_t oneof; /* one more than its index, or 0 */
    uint32_t order; /* of declaration */
} ProtoField;

typedef struct ProtoType {
    char *name; /* with its package */
    ProtoShape shape;
    ProtoField *fields; /* in order of number */
    size_t count, capacity;
} ProtoType;

/* Start from a zeroed one. */
typedef struct ProtoSchema {
    Bytes description; /* the names point into it */
    ProtoType *root;
    ProtoType **types;
    size_t count, capacity;
    json_t *indexes; /* from each name to its place in `types` */
} ProtoSchema;

/* These three build a description. The indexes lead from the last file to one of its messages, and
 * are as Schema Registry's framing has them. */
void protobuf_add_file(Bytes *description, Slice file);
void protobuf_choose_by_name(Bytes *description, const char *name);
void protobuf_choose_by_indexes(Bytes *description, Slice indexes);

/* Takes such indexes from the start of a message. */
bool protobuf_take_indexes(Slice *rest, Slice *indexes);

/* Free the schema even if this fails. */
bool protobuf_schema_parse(ProtoSchema *schema, Slice description, Error *error);
void protobuf_schema_free(ProtoSchema *schema);

const ProtoField *protobuf_search_field(const ProtoType *type, uint32_t number);

/* NULL if there is none. Of an enum's aliases, it is the first. */
static inline const ProtoField *protobuf_find_field(const ProtoType *type, uint32_t number)
{
    if (number - 1 < type->count && type->fields[number - 1].number == number &&
        type->shape != SHAPE_ENUM)
        return &type->fields[number - 1];
    return protobuf_search_field(type, number);
}
