/* Protobuf messages. The format's sample is not a record, but a description (protobuf_schema.h).
 * Each call of `decode` takes one message.
 *
 * A message is read in two passes. The first puts the elements of repeated fields as they come, and
 * notes the last value of each other field, since that is the one that counts. The second puts
 * those values, and the defaults of the fields that were absent. */
#include "readers/formats/formats.h"

#include "pipeline/base/memory.h"
#include "readers/formats/protobuf_schema.h"
#include "readers/formats/protobuf_wire.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct ProtoDecoder {
    WalkDecoder base;
    ProtoSchema schema;
} ProtoDecoder;

/* What the first pass has seen of a field or a oneof. These are on a stack, in SCRATCH_CELLS. */
typedef struct Seen {
    const char *text;
    uint64_t bits;   /* or the size of the text */
    uint32_t number; /* of the field; 0 if it is absent */
    uint8_t type;
    bool is_in_parts; /* it came more than once */
} Seen;

static const char MALFORMED[] = "is malformed, or runs past the end";
static const char EMPTY[BYTES_PADDING] = "";

static const WireType WIRE_TYPES[PROTO_NULL + 1] = {
    [PROTO_DOUBLE] = WIRE_FIXED64, [PROTO_FIXED64] = WIRE_FIXED64, [PROTO_SFIXED64] = WIRE_FIXED64,
    [PROTO_FLOAT] = WIRE_FIXED32,  [PROTO_FIXED32] = WIRE_FIXED32, [PROTO_SFIXED32] = WIRE_FIXED32,
    [PROTO_STRING] = WIRE_BYTES,   [PROTO_BYTES] = WIRE_BYTES,     [PROTO_MESSAGE] = WIRE_BYTES};

static WireValue zero_of(const ProtoField *field)
{
    return (WireValue){field->number, WIRE_TYPES[field->kind], 0, {EMPTY, 0}};
}

static bool is_unsigned(ProtoKind kind)
{
    return kind == PROTO_UINT64 || kind == PROTO_FIXED64;
}

static inline int64_t integer_of(ProtoKind kind, uint64_t bits)
{
    switch (kind) {
    case PROTO_INT32:
    case PROTO_SFIXED32:
    case PROTO_ENUM: return (int32_t)bits;
    case PROTO_UINT32: return (uint32_t)bits;
    case PROTO_SINT32: return zigzag_decode((uint32_t)bits);
    case PROTO_SINT64: return zigzag_decode(bits);
    default: return (int64_t)bits;
    }
}

static inline void put_number(Row *row, const Field *to, ProtoKind kind, uint64_t bits)
{
    union {
        uint64_t bits;
        double wide;
        float narrow;
    } real = {bits};
    if (kind == PROTO_DOUBLE)
        row_put_double(row, to, real.wide);
    else if (kind == PROTO_FLOAT)
        row_put_float(row, to, real.narrow);
    else if (kind == PROTO_BOOL)
        row_put_boolean(row, to, bits);
    else if (is_unsigned(kind))
        row_put_unsigned(row, to, bits);
    else
        row_put_integer(row, to, integer_of(kind, bits));
}

/* A Timestamp, or a Duration in seconds. */
static bool put_time(Walk *walk, ProtoShape shape, Slice message, Target target)
{
    const int64_t most_seconds = INT64_MAX / 2000000;
    if (!wire_is_message(message))
        return walk_fail(walk, MALFORMED);
    int64_t seconds = (int64_t)wire_find(message, 1).bits;
    int32_t nanoseconds = (int32_t)wire_find(message, 2).bits;
    if (!walk_wants(walk, target, 1))
        return true;
    if (shape == SHAPE_DURATION) {
        row_put_duration(walk->row, target.field, (__int128)seconds * 1000000000 + nanoseconds,
                         1000000000);
        return true;
    }
    seconds = MINIMUM(MAXIMUM(seconds, -most_seconds), most_seconds);
    row_put_timestamp(walk->row, target.field, seconds * 1000000 + nanoseconds / 1000, 1000000);
    return true;
}

static void refuse_undefined(Walk *walk, const ProtoField *field, Target target)
{
    const Schema *schema = walk->row->schema;
    bool has_name = target.prefix && target.prefix < WALK_LONGEST_NAME;
    bool is_parent = has_name && schema_has_parent(schema, walk->path, target.prefix - 1);
    if (is_parent || (target.field && field_is_read(target.field)))
        row_fail(walk->row, target.field, "the type %.*s is not defined in the descriptors",
                 (int)MINIMUM(field->type_name.size, 100), field->type_name.text);
}

static bool read_message(Walk *walk, const ProtoType *type, Slice message, Target target);

static inline bool put_value(Walk *walk, const ProtoField *field, WireValue value, Target target)
{
    ProtoKind kind = field->kind;
    if (kind == PROTO_UNDEFINED) {
        refuse_undefined(walk, field, target);
        return true;
    }
    if (!LIKELY(value.type == WIRE_TYPES[kind]) &&
        !(kind == PROTO_MESSAGE && value.type == WIRE_GROUP))
        return walk_fail(walk, "is not encoded as its type is");
    if (kind == PROTO_MESSAGE)
        return read_message(walk, field->type, value.bytes, target);
    const ProtoField *symbol =
        kind == PROTO_ENUM ? protobuf_find_field(field->type, (uint32_t)value.bits) : NULL;
    if (value.type == WIRE_BYTES)
        walk_put_string(walk, target, value.bytes);
    else if (symbol)
        walk_put_string(walk, target, symbol->name);
    else if (kind == PROTO_NULL)
        walk_put_null(walk, target, true);
    else if (walk_wants(walk, target, 1))
        put_number(walk->row, target.field, kind, value.bits);
    return !symbol || walk_spend(walk, symbol->name.size / 8);
}

/* A key that is no string is named as JSON names it. */
static bool read_map_entry(Walk *walk, const ProtoType *entry, Slice message, Target target)
{
    WireValue parts[] = {zero_of(&entry->fields[0]), zero_of(&entry->fields[1])};
    for (WireValue value; message.size;) {
        if (!wire_take(&message, &value))
            return walk_fail(walk, MALFORMED);
        if (value.number <= COUNT_OF(parts))
            parts[value.number - 1] = value;
    }
    ProtoKind kind = entry->fields[0].kind;
    char digits[24];
    Slice key = parts[0].bytes;
    if (kind != PROTO_STRING) {
        if (kind == PROTO_BOOL)
            snprintf(digits, sizeof digits, "%s", parts[0].bits ? "true" : "false");
        else if (is_unsigned(kind))
            snprintf(digits, sizeof digits, "%" PRIu64, parts[0].bits);
        else
            snprintf(digits, sizeof digits, "%" PRId64, integer_of(kind, parts[0].bits));
        key = (Slice){digits, strlen(digits)};
    }
    return put_value(walk, &entry->fields[1], parts[1],
                     walk_member(walk, walk_enter(walk, target), key));
}

/* One element, or many if they are packed. */
static bool read_elements(Walk *walk, const ProtoField *field, WireValue value, Target target)
{
    bool is_map = field->type && field->type->shape == SHAPE_MAP_ENTRY;
    bool explodes = !is_map && walk_open_list(walk, target), is_whole = true;
    bool is_packed = value.type == WIRE_BYTES && WIRE_TYPES[field->kind] != WIRE_BYTES &&
                     field->kind != PROTO_UNDEFINED;
    Slice packed = is_packed ? value.bytes : (Slice){0};
    target.in_list = true;
    for (bool has_more = !is_packed || packed.size; is_whole && has_more; has_more = packed.size) {
        if (is_packed) {
            value.type = WIRE_TYPES[field->kind];
            if (!wire_take_untagged(&packed, &value))
                return walk_fail(walk, MALFORMED);
        }
        if (explodes)
            row_next_element(walk->row);
        is_whole = put_value(walk, field, value, target);
    }
    if (explodes)
        row_close_list(walk->row);
    return is_whole;
}

/* The message that is being read. */
typedef struct Reading {
    const ProtoType *type;
    Slice message;
    Target target;
    uint32_t prefix;
    size_t seen; /* where its fields are in the stack, which may move */
} Reading;

static inline Seen *seen_of(const Walk *walk, const Reading *reading, const ProtoField *field)
{
    return (Seen *)(walk->row->block->scratch[SCRATCH_CELLS].data + reading->seen) + field->slot;
}

static inline bool is_unused(const Reading *reading, const ProtoField *field)
{
    return !reading->prefix && field->binding.is_unused;
}

static inline Target target_of(Walk *walk, const Reading *reading, const ProtoField *field)
{
    if (reading->type->shape == SHAPE_WRAPPER)
        return reading->target;
    return walk_bound_member(walk, reading->prefix, field->name, field->binding);
}

static bool blame(Walk *walk, const Reading *reading, const ProtoField *field)
{
    if (field && reading->type->shape != SHAPE_WRAPPER)
        walk_blame(walk, field->name);
    return false;
}

static bool scan_fields(Walk *walk, const Reading *reading)
{
    for (Slice rest = reading->message; rest.size;) {
        WireValue value;
        bool is_whole = wire_take(&rest, &value);
        const ProtoField *field = protobuf_find_field(reading->type, value.number);
        if (!LIKELY(is_whole)) {
            walk_fail(walk, MALFORMED);
            return blame(walk, reading, field);
        }
        if (!field || is_unused(reading, field))
            continue;
        if (field->is_repeated) {
            if (!read_elements(walk, field, value, target_of(walk, reading, field)))
                return blame(walk, reading, field);
            continue;
        }
        Seen *seen = seen_of(walk, reading, field);
        *seen = (Seen){value.bytes.text, value.type == WIRE_GROUP ? value.bytes.size : value.bits,
                       value.number, (uint8_t)value.type, seen->number == value.number};
    }
    return true;
}

/* A message that comes more than once is the merge of its parts. */
static bool read_parts(Walk *walk, const Reading *reading, const ProtoField *field, Target target)
{
    Bytes merged = {0};
    bytes_reserve(&merged, 0);
    Slice rest = reading->message;
    for (WireValue value; wire_take(&rest, &value);) {
        const ProtoField *other = protobuf_find_field(reading->type, value.number);
        if (other == field)
            bytes_append(&merged, value.bytes.text, value.bytes.size);
        else if (other && other->slot == field->slot)
            merged.size = 0;
    }
    bool is_whole = walk_spend(walk, reading->message.size) &&
                    read_message(walk, field->type, (Slice){merged.data, merged.size}, target);
    bytes_free(&merged);
    return is_whole;
}

static bool is_parent(const ProtoField *field)
{
    if (field->kind != PROTO_MESSAGE)
        return field->kind == PROTO_UNDEFINED;
    const ProtoType *type = field->type;
    if (type->shape == SHAPE_WRAPPER)
        return type->count > 1 || type->fields->type;
    return type->shape != SHAPE_TIMESTAMP && type->shape != SHAPE_DURATION;
}

static bool put_absent(Walk *walk, const Reading *reading, const ProtoField *field, Target target)
{
    if (field->is_repeated || !(field->is_implicit || field->fallback.text)) {
        if (!target.field && reading->type->shape != SHAPE_WRAPPER)
            walk_put_null(walk, target, is_parent(field));
        return true;
    }
    if (field->is_implicit)
        return put_value(walk, field, zero_of(field), target);
    walk_put_string(walk, target, field->fallback);
    return walk_spend(walk, field->fallback.size);
}

/* The usual fields: strings and integers of the record itself. False if this is none of them. */
static inline bool store_directly(Walk *walk, const ProtoField *field, const Seen *seen)
{
    bool is_present = seen->number;
    if (field->binding.direct_role == ROLE_CATEGORY && seen->type == WIRE_BYTES * is_present) {
        const char *const texts[] = {EMPTY, seen->text};
        walk_store_category(walk, field->binding.field, (Slice){texts[is_present], seen->bits});
        return true;
    }
    if (field->binding.direct_role != ROLE_NUMBER || seen->type != WIRE_VARINT)
        return false;
    walk_store_number(walk, field->binding.field, integer_of(field->kind, seen->bits),
                      is_present | field->is_implicit);
    return true;
}

static bool put_fields(Walk *walk, const Reading *reading)
{
    const ProtoType *type = reading->type;
    for (size_t i = 0; i < type->count; i++) {
        const ProtoField *field = &type->fields[i];
        if (is_unused(reading, field))
            continue;
        if (!reading->prefix && store_directly(walk, field, seen_of(walk, reading, field)))
            continue;
        Seen seen = *seen_of(walk, reading, field);
        Target target = target_of(walk, reading, field);
        WireValue value = {seen.number, seen.type, seen.bits, {seen.text, seen.bits}};
        bool is_whole;
        if (seen.number != field->number || !seen.number)
            is_whole = put_absent(walk, reading, field, target);
        else if (seen.is_in_parts && field->kind == PROTO_MESSAGE)
            is_whole = read_parts(walk, reading, field, target);
        else
            is_whole = put_value(walk, field, value, target);
        if (!is_whole)
            return blame(walk, reading, field);
    }
    return true;
}

static bool read_fields(Walk *walk, const ProtoType *type, Slice message, Target target)
{
    Bytes *stack = &walk->row->block->scratch[SCRATCH_CELLS];
    Reading reading = {type, message, target, target.prefix, stack->size};
    if (type->shape != SHAPE_WRAPPER) {
        reading.prefix = walk_enter(walk, target);
        if (reading.prefix == WALK_LONGEST_NAME)
            return true;
    }
    if (!walk_spend(walk, type->count))
        return false;
    size_t size = type->count * sizeof(Seen);
    memset(bytes_reserve(stack, size), 0, size);
    stack->size += size;
    bool is_whole = scan_fields(walk, &reading) && put_fields(walk, &reading);
    stack->size = reading.seen;
    return is_whole;
}

static bool read_message(Walk *walk, const ProtoType *type, Slice message, Target target)
{
    if (type->shape == SHAPE_TIMESTAMP || type->shape == SHAPE_DURATION)
        return put_time(walk, type->shape, message, target);
    if (!walk_descend(walk))
        return false;
    bool is_whole = type->shape == SHAPE_MAP_ENTRY ? read_map_entry(walk, type, message, target)
                                                   : read_fields(walk, type, message, target);
    walk->depth--;
    return is_whole;
}

static bool read_root(Walk *walk, const WalkDecoder *decoder, Slice record)
{
    walk->row->block->scratch[SCRATCH_CELLS].size = 0;
    return read_message(walk, ((const ProtoDecoder *)decoder)->schema.root, record, (Target){0});
}

static void decode_protobuf(const Decoder *decoder, const char *bytes, size_t size, Block *block)
{
    walk_decode(decoder, (Slice){bytes, size}, block, read_root);
}

static void close_protobuf(Decoder *decoder)
{
    protobuf_schema_free(&((ProtoDecoder *)decoder)->schema);
    walk_close(decoder);
}

/* A direct role is kept only for what store_directly can store. */
static void bind_field(WalkDecoder *decoder, ProtoField *field)
{
    ProtoKind kind = field->kind;
    bool is_integer = kind == PROTO_INT32 || kind == PROTO_INT64 || kind == PROTO_UINT32 ||
                      kind == PROTO_SINT32 || kind == PROTO_SINT64;
    field->binding = walk_bind(decoder, field->name);
    bool fits = field->binding.direct_role == ROLE_CATEGORY ? kind == PROTO_STRING : is_integer;
    if (!fits || field->is_repeated || field->is_in_choice || field->fallback.text)
        field->binding.direct_role = 0;
}

static bool prepare(ProtoDecoder *decoder, const Sample *sample, Error *error)
{
    if (!protobuf_schema_parse(&decoder->schema, (Slice){sample->bytes, sample->size}, error))
        return error_prefix(error, "%s: its Protobuf schema", sample->name);
    ProtoType *root = decoder->schema.root;
    decoder->base.has_wanted_member = root->shape == SHAPE_WRAPPER; /* a Struct has any keys */
    for (size_t i = 0; root->shape == SHAPE_MESSAGE && i < root->count; i++)
        bind_field(&decoder->base, &root->fields[i]);
    return walk_check_members(&decoder->base, sample->name, error);
}

static Decoder *open_protobuf(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (!sample->saved) {
        error_set(error, "%s is not Protobuf whose schema is known", sample->name);
        error_hint(error, "Set data.schema = FILE::MESSAGE, or data.registry.");
        return NULL;
    }
    ProtoDecoder *decoder = walk_open(sizeof *decoder, &format_protobuf, decoding);
    if (prepare(decoder, sample, error))
        return &decoder->base.base;
    close_protobuf(&decoder->base.base);
    return NULL;
}

const Format format_protobuf = {"protobuf",      NULL,           open_protobuf, NULL,
                                decode_protobuf, close_protobuf, NULL};
