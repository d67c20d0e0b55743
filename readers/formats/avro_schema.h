/* An Avro schema, parsed from its JSON into a graph of types. */
#pragma once

#include "pipeline/base/json.h"
#include "readers/formats/walk.h"

typedef enum AvroKind {
    AVRO_NULL,
    AVRO_BOOLEAN,
    AVRO_INT,
    AVRO_LONG,
    AVRO_FLOAT,
    AVRO_DOUBLE,
    AVRO_BYTES,
    AVRO_STRING,
    AVRO_RECORD,
    AVRO_ENUM,
    AVRO_FIXED,
    AVRO_ARRAY,
    AVRO_MAP,
    AVRO_UNION,
} AvroKind;

extern const char *const AVRO_KIND_NAMES[];

typedef enum AvroMeaning {
    AVRO_PLAIN,
    AVRO_DATE,
    AVRO_TIME,
    AVRO_TIMESTAMP,
    AVRO_DECIMAL,
    AVRO_BIG_DECIMAL,
    AVRO_UUID,
    AVRO_DURATION,
} AvroMeaning;

typedef struct AvroLogical {
    AvroMeaning meaning;
    int scale; /* the digits after the point, of a decimal or of a time in seconds */
} AvroLogical;

/* One use of a type. The uses of a record, an enum or a fixed share an AvroNamed. */
typedef struct AvroType {
    AvroKind kind;
    AvroKind read_as; /* differs from `kind` if the reader's schema promotes the value */
    AvroLogical logical;
    bool is_mismatched; /* the reader's schema has no type for it */
    bool has_members;   /* it is a record or a map, or a union or an array with one */
    size_t count;
    struct AvroType *children; /* a union's branches, or the one type in an array or a map */
    struct AvroNamed *named;
} AvroType;

/* How a field is written, if it is a string or an integer, alone or in a union with null. Most
 * fields are, and they are read on a shorter path. */
typedef struct AvroSimple {
    bool is_string, is_integer;
    uint8_t tag_size;    /* 1 in a union, and else 0 */
    uint8_t present_tag; /* the encoded index of the branch that is not null */
} AvroSimple;

/* A record's field, or an enum's symbol. */
typedef struct AvroMember {
    AvroType type;
    AvroSimple simple;
    Slice name;      /* padded like Bytes */
    bool is_dropped; /* the reader's schema lacks it */
    MemberBinding binding;
    const json_t *definition;
    Slice fallback; /* the encoded default of a field that only the reader has */
} AvroMember;

typedef struct AvroNamed {
    char *name; /* with its namespace */
    const json_t *definition;
    AvroType type;
    size_t size; /* of a fixed */
    AvroMember *members;
    size_t count;
    AvroMember *defaults; /* the fields that only the reader has */
    size_t default_count;
    const struct AvroNamed *reader; /* its match in the reader's schema */
    bool is_visited;
} AvroNamed;

/* Start from a zeroed one. */
typedef struct AvroSchema {
    AvroType root;
    AvroNamed **named;
    size_t named_count, named_capacity;
    json_t *documents, *indexes; /* the latter from each full name to its place in `named` */
    void **allocations;
    size_t allocation_count, allocation_capacity;
} AvroSchema;

/* The text is one or more schemas in a row. The last is the root, and may use the names that the
 * others define. Free the schema even if this fails. */
bool avro_schema_parse(AvroSchema *schema, Slice text, Error *error);
void avro_schema_free(AvroSchema *schema);

/* Zeroed memory that is freed with the schema. */
void *avro_schema_allocate(AvroSchema *schema, size_t count, size_t size);

/* A copy that is padded like Bytes, and is freed with the schema. */
Slice avro_schema_keep(AvroSchema *schema, const char *text, size_t size);

/* The CRC-64-AVRO of the Parsing Canonical Form, by which a single-object message names its schema.
 * Call it at most once, before the schema is resolved. */
uint64_t avro_schema_fingerprint(AvroSchema *schema);
