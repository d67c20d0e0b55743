#include "readers/formats/avro.h"

#include "readers/formats/avro_resolve.h"
#include "readers/formats/formats.h"
#include "readers/formats/stated_schema.h"
#include "readers/formats/varint.h"

typedef struct AvroDecoder {
    WalkDecoder base;
    AvroSchema writer, reader;
} AvroDecoder;

static const char CUT_SHORT[] = "runs past the end";

static inline bool take_long(Walk *walk, Slice *rest, int64_t *value)
{
    if (LIKELY(zigzag_take(rest, value)))
        return true;
    walk_fail(walk, CUT_SHORT);
    return false;
}

static inline bool take_fixed(Walk *walk, Slice *rest, uint64_t size, Slice *bytes)
{
    if (LIKELY(slice_take_bytes(rest, size, bytes)))
        return true;
    walk_fail(walk, CUT_SHORT);
    return false;
}

static inline bool take_string(Walk *walk, Slice *rest, Slice *text)
{
    int64_t size;
    return take_long(walk, rest, &size) && take_fixed(walk, rest, (uint64_t)size, text);
}

/* A union's branch, or an enum's symbol. */
static inline bool take_index(Walk *walk, Slice *rest, size_t count, size_t *index)
{
    int64_t value;
    if (!take_long(walk, rest, &value))
        return false;
    *index = (size_t)value;
    return LIKELY(*index < count) ||
           walk_fail(walk, "names a branch or a symbol that its type lacks");
}

/* Replaces a union by the branch that the value has. */
static inline bool take_branch(Walk *walk, Slice *rest, const AvroType **type)
{
    size_t index;
    if ((*type)->kind != AVRO_UNION)
        return true;
    if (!take_index(walk, rest, (*type)->count, &index))
        return false;
    *type = &(*type)->children[index];
    return true;
}

/* The items of an array or a map come in blocks. A negative count has the block's size after it. */
static bool take_item_count(Walk *walk, Slice *rest, uint64_t *count)
{
    int64_t written, size;
    if (!take_long(walk, rest, &written) || (written < 0 && !take_long(walk, rest, &size)))
        return false;
    *count = written < 0 ? -(uint64_t)written : (uint64_t)written;
    return walk_spend(walk, *count);
}

/* These take a simple field with no branch that depends on its value, and read into the padding.
 * They return false, and take nothing, if the value is long or damaged. A null is an empty text. */
static inline bool take_simple_string(AvroSimple simple, Slice *rest, Slice *text)
{
    const unsigned char *at = (const unsigned char *)rest->text;
    size_t tag = simple.tag_size ? *at : 0, is_present = tag == simple.present_tag;
    size_t length = at[simple.tag_size] & -is_present, start = simple.tag_size + is_present;
    if (!LIKELY(!((tag & ~2U) | (length & 0x81)) && start + length / 2 <= rest->size))
        return false;
    *text = (Slice){rest->text + start, length / 2};
    *rest = slice_after(*rest, start + length / 2);
    return true;
}

static inline bool take_simple_integer(AvroSimple simple, Slice *rest, int64_t *value,
                                       bool *is_present)
{
    size_t tag = simple.tag_size ? (unsigned char)*rest->text : 0;
    *is_present = tag == simple.present_tag;
    uint64_t bits = scan_word(rest->text + simple.tag_size, 8) & -(uint64_t)*is_present;
    uint64_t ends = ~bits & EACH_BYTE(0x80);
    if (!LIKELY(ends && !(tag & ~2U)))
        return false;
    size_t size = simple.tag_size + (size_t)__builtin_ctzll(ends) / 8 + *is_present;
    if (!LIKELY(size <= rest->size))
        return false;
    bits &= (ends ^ (ends - 1)) & EACH_BYTE(0x7f);
    bits = (bits & 0x007f007f007f007f) | (bits & 0x7f007f007f007f00) >> 1;
    bits = (bits & 0x00003fff00003fff) | (bits & 0x3fff00003fff0000) >> 2;
    *value = zigzag_decode((bits & 0x0fffffff) | bits >> 32 << 28);
    *rest = slice_after(*rest, size);
    return true;
}

static bool skip_nested(Walk *walk, const AvroType *type, Slice *rest);

static inline __attribute__((always_inline)) bool skip_value(Walk *walk, const AvroType *type,
                                                             Slice *rest)
{
    Slice bytes;
    int64_t number;
    size_t index;
    if (!take_branch(walk, rest, &type))
        return false;
    switch (type->kind) {
    case AVRO_NULL: return true;
    case AVRO_BOOLEAN: return take_fixed(walk, rest, 1, &bytes);
    case AVRO_INT:
    case AVRO_LONG: return take_long(walk, rest, &number);
    case AVRO_FLOAT: return take_fixed(walk, rest, sizeof(float), &bytes);
    case AVRO_DOUBLE: return take_fixed(walk, rest, sizeof(double), &bytes);
    case AVRO_BYTES:
    case AVRO_STRING: return take_string(walk, rest, &bytes);
    case AVRO_ENUM: return take_index(walk, rest, type->named->count, &index);
    case AVRO_FIXED: return take_fixed(walk, rest, type->named->size, &bytes);
    default: break;
    }
    Slice inner = *rest; /* a copy lets the caller keep its slice in registers */
    bool is_whole = skip_nested(walk, type, &inner);
    *rest = inner;
    return is_whole;
}

static bool skip_record(Walk *walk, const AvroNamed *record, Slice *from)
{
    Slice rest = *from;
    for (size_t i = 0; i < record->count; i++) {
        const AvroMember *member = &record->members[i];
        if (member->simple.is_string && take_simple_string(member->simple, &rest, &(Slice){0}))
            continue;
        if (member->simple.is_integer &&
            take_simple_integer(member->simple, &rest, &(int64_t){0}, &(bool){0}))
            continue;
        if (!skip_value(walk, &member->type, &rest))
            return walk_blame(walk, member->name);
    }
    *from = rest;
    return walk_spend(walk, record->count);
}

static bool skip_items(Walk *walk, const AvroType *type, Slice *rest)
{
    for (uint64_t count; take_item_count(walk, rest, &count);) {
        if (!count)
            return true;
        for (Slice key; count; count--)
            if ((type->kind == AVRO_MAP && !take_string(walk, rest, &key)) ||
                !skip_value(walk, type->children, rest))
                return false;
    }
    return false;
}

static bool skip_nested(Walk *walk, const AvroType *type, Slice *rest)
{
    if (!walk_descend(walk))
        return false;
    bool is_whole = type->kind == AVRO_RECORD ? skip_record(walk, type->named, rest)
                                              : skip_items(walk, type, rest);
    walk->depth--;
    return is_whole;
}

bool avro_skip(Walk *walk, const AvroType *type, Slice *rest)
{
    return skip_value(walk, type, rest);
}

static void put_long(Row *row, const Field *field, const AvroType *type, int64_t value)
{
    static const int64_t TICKS[] = {[3] = 1000, [6] = 1000000, [9] = 1000000000};
    AvroLogical logical = type->logical;
    if (type->read_as == AVRO_FLOAT)
        row_put_float(row, field, (float)value);
    else if (type->read_as == AVRO_DOUBLE)
        row_put_double(row, field, (double)value);
    else if (logical.meaning == AVRO_DATE)
        row_put_date(row, field, value);
    else if (logical.meaning == AVRO_TIMESTAMP)
        row_put_timestamp(row, field, value, TICKS[logical.scale]);
    else if (logical.meaning == AVRO_TIME)
        row_put_time_of_day(row, field, value, TICKS[logical.scale]);
    else
        row_put_integer(row, field, value);
}

static void put_real(Row *row, const Field *field, const AvroType *type, Slice bytes)
{
    float narrow;
    double wide;
    if (type->kind == AVRO_DOUBLE) {
        memcpy(&wide, bytes.text, sizeof wide);
        row_put_double(row, field, wide);
        return;
    }
    memcpy(&narrow, bytes.text, sizeof narrow);
    if (type->read_as == AVRO_DOUBLE)
        row_put_double(row, field, narrow);
    else
        row_put_float(row, field, narrow);
}

/* The bytes are big-endian, in two's complement. */
static void put_decimal(Walk *walk, Target target, Slice bytes, int64_t scale)
{
    __int128 unscaled = bytes.size && (signed char)*bytes.text < 0 ? -1 : 0;
    for (size_t i = 0; i < bytes.size; i++) {
        if (unscaled >> 119 != unscaled >> 127) {
            walk_refuse_type(walk, target, "a decimal of more than 128 bits");
            return;
        }
        unscaled = unscaled * 256 + (unsigned char)bytes.text[i];
    }
    row_put_decimal(walk->row, target.field, unscaled,
                    scale < -INT16_MAX || scale > INT16_MAX ? INT16_MAX : (int)scale);
}

/* For bytes or a fixed with a logical type. */
static bool put_logical(Walk *walk, const AvroType *type, Slice bytes, Target target)
{
    int64_t scale = type->logical.scale;
    Slice digits = bytes;
    if (type->logical.meaning == AVRO_DURATION) {
        walk_refuse_type(walk, target, "a duration in months, days and milliseconds");
        return true;
    }
    if (!walk_wants(walk, target, 1))
        return true;
    if (type->logical.meaning == AVRO_UUID) {
        char text[36 + BYTES_PADDING] = "";
        uuid_format(text, (const unsigned char *)bytes.text);
        row_put(walk->row, target.field, (Slice){text, strlen(text)});
        return true;
    }
    if (type->logical.meaning == AVRO_BIG_DECIMAL &&
        !(take_string(walk, &bytes, &digits) && take_long(walk, &bytes, &scale)))
        return false;
    put_decimal(walk, target, digits, scale);
    return true;
}

static bool read_enum(Walk *walk, const AvroNamed *symbols, Slice *rest, Target target)
{
    size_t index;
    if (!take_index(walk, rest, symbols->count, &index))
        return false;
    const AvroMember *symbol = &symbols->members[index];
    if (symbol->is_dropped && target.field)
        row_refuse(walk->row, target.field, symbol->name,
                   "is not a symbol of the enum in data.schema, which has no default");
    else
        walk_put_string(walk, target, symbol->name);
    return walk_spend(walk, symbol->name.size / 8);
}

static bool read_record(Walk *walk, const AvroNamed *record, Slice *rest, Target target);
static bool read_items(Walk *walk, const AvroType *type, Slice *rest, Target target);

/* All but the usual cases of read_value. The type is no union. */
static bool read_other(Walk *walk, const AvroType *type, Slice *rest, Target target)
{
    Slice bytes;
    if (type->is_mismatched) {
        row_fail(walk->row, target.field,
                 "%s%.*s was written as %s, which its type in data.schema cannot hold",
                 target.field ? "it" : "field ",
                 target.field || target.prefix >= WALK_LONGEST_NAME ? 0 : (int)target.prefix - 1,
                 walk->path, AVRO_KIND_NAMES[type->kind]);
        return avro_skip(walk, type, rest);
    }
    switch (type->kind) {
    case AVRO_BOOLEAN:
        if (!take_fixed(walk, rest, 1, &bytes))
            return false;
        if (walk_wants(walk, target, 1))
            row_put_boolean(walk->row, target.field, *bytes.text);
        return (unsigned char)*bytes.text <= 1 || walk_fail(walk, "is neither true nor false");
    case AVRO_FLOAT:
    case AVRO_DOUBLE:
        if (!take_fixed(walk, rest, type->kind == AVRO_FLOAT ? 4 : 8, &bytes))
            return false;
        if (walk_wants(walk, target, 1))
            put_real(walk->row, target.field, type, bytes);
        return true;
    case AVRO_BYTES:
    case AVRO_FIXED:
        if (type->named ? !take_fixed(walk, rest, type->named->size, &bytes)
                        : !take_string(walk, rest, &bytes))
            return false;
        if (type->logical.meaning)
            return put_logical(walk, type, bytes, target);
        walk_put_string(walk, target, bytes);
        return true;
    case AVRO_ENUM: return read_enum(walk, type->named, rest, target);
    default: break;
    }
    if (!walk_descend(walk))
        return false;
    bool is_whole = type->kind == AVRO_RECORD ? read_record(walk, type->named, rest, target)
                                              : read_items(walk, type, rest, target);
    walk->depth--;
    return is_whole;
}

static inline __attribute__((always_inline)) bool read_value(Walk *walk, const AvroType *type,
                                                             Slice *rest, Target target)
{
    bool has_members = type->has_members;
    int64_t number;
    Slice text;
    if (!take_branch(walk, rest, &type))
        return false;
    switch (type->is_mismatched ? AVRO_UNION : type->kind) {
    case AVRO_NULL:
        if (!target.field || target.in_list)
            walk_put_null(walk, target, has_members);
        return true;
    case AVRO_INT:
    case AVRO_LONG:
        if (!take_long(walk, rest, &number))
            return false;
        if (walk_wants(walk, target, 1))
            put_long(walk->row, target.field, type, number);
        return true;
    case AVRO_STRING:
        if (!take_string(walk, rest, &text))
            return false;
        walk_put_string(walk, target, text);
        return true;
    default: break;
    }
    Slice inner = *rest;
    bool is_whole = read_other(walk, type, &inner, target);
    *rest = inner;
    return is_whole;
}

static inline __attribute__((always_inline)) bool read_member(Walk *walk, const AvroMember *member,
                                                              uint32_t prefix, Slice *rest)
{
    if (member->is_dropped || (prefix ? prefix == WALK_LONGEST_NAME : member->binding.is_unused))
        return skip_value(walk, &member->type, rest);
    return read_value(walk, &member->type, rest,
                      walk_bound_member(walk, prefix, member->name, member->binding));
}

static bool read_record(Walk *walk, const AvroNamed *record, Slice *from, Target target)
{
    uint32_t prefix = walk_enter(walk, target);
    Slice rest = *from;
    for (const AvroMember *member = record->members, *end = member + record->count; member < end;
         member++) {
        unsigned role = prefix ? 0 : member->binding.direct_role;
        Slice text;
        int64_t number;
        bool is_present;
        if (role == ROLE_CATEGORY && take_simple_string(member->simple, &rest, &text))
            walk_store_category(walk, member->binding.field, text);
        else if (role == ROLE_NUMBER &&
                 take_simple_integer(member->simple, &rest, &number, &is_present))
            walk_store_number(walk, member->binding.field, number, is_present);
        else if (!read_member(walk, member, prefix, &rest))
            return walk_blame(walk, member->name);
    }
    *from = rest;
    for (size_t i = 0; i < record->default_count; i++) {
        const AvroMember *member = &record->defaults[i];
        Slice fallback = member->fallback;
        if (!walk_spend(walk, 1 + fallback.size) || !read_member(walk, member, prefix, &fallback))
            return walk_blame(walk, member->name);
    }
    return walk_spend(walk, record->count);
}

static bool read_items(Walk *walk, const AvroType *type, Slice *rest, Target target)
{
    bool is_map = type->kind == AVRO_MAP, explodes = !is_map && walk_open_list(walk, target);
    uint32_t prefix = is_map ? walk_enter(walk, target) : 0;
    target.in_list = true;
    for (uint64_t count; take_item_count(walk, rest, &count);) {
        if (!count && explodes)
            row_close_list(walk->row);
        if (!count)
            return true;
        for (Slice key; count; count--) {
            if (is_map && !take_string(walk, rest, &key))
                return false;
            if (explodes)
                row_next_element(walk->row);
            if (!read_value(walk, type->children, rest,
                            is_map ? walk_member(walk, prefix, key) : target))
                return false;
        }
    }
    return false;
}

static bool read_root(Walk *walk, const WalkDecoder *base, Slice record)
{
    const AvroType *type = &((const AvroDecoder *)base)->writer.root;
    if (!take_branch(walk, &record, &type))
        return false;
    if (type->is_mismatched || (type->kind != AVRO_RECORD && type->kind != AVRO_MAP)) {
        row_fail(walk->row, NULL, "it is of the type %s, and not a record that can be read",
                 AVRO_KIND_NAMES[type->kind]);
        return true;
    }
    if (!read_other(walk, type, &record, (Target){0}))
        return false;
    return !record.size || walk_fail(walk, "has bytes after its last field");
}

/* Nothing tells a bare message from one in a registry's frame, except that the latter does not
 * parse. */
static bool read_message(Walk *walk, const WalkDecoder *decoder, Slice record)
{
    if (read_root(walk, decoder, record))
        return true;
    if (decoder->base.decoding->config->data.registry || record.size < 5 || record.text[0] ||
        record.text[1])
        return false;
    *walk->culprit = '\0';
    return walk_fail(walk, "may start with a Schema Registry's id, which needs data.registry");
}

static void decode_avro(const Decoder *decoder, const char *bytes, size_t size, Block *block)
{
    walk_decode(decoder, (Slice){bytes, size}, block, read_message);
}

static void close_avro(Decoder *base)
{
    AvroDecoder *decoder = (AvroDecoder *)base;
    avro_schema_free(&decoder->writer);
    avro_schema_free(&decoder->reader);
    walk_close(base);
}

/* A direct role is kept only for a simple field that needs no conversion. */
static void bind_written(WalkDecoder *decoder, AvroMember *member)
{
    const AvroType *type = &member->type;
    bool is_plain = !type->logical.meaning && !type->is_mismatched;
    for (size_t i = 0; i < type->count; i++)
        is_plain &= !type->children[i].logical.meaning && !type->children[i].is_mismatched;
    member->binding = walk_bind(decoder, member->name);
    bool is_category = member->binding.direct_role == ROLE_CATEGORY;
    if (!is_plain || !(is_category ? member->simple.is_string : member->simple.is_integer))
        member->binding.direct_role = 0;
}

static void bind_members(WalkDecoder *decoder, const AvroType *type)
{
    decoder->has_wanted_member |= type->kind == AVRO_MAP;
    for (size_t i = 0; type->kind == AVRO_UNION && i < type->count; i++)
        bind_members(decoder, &type->children[i]);
    if (type->kind != AVRO_RECORD)
        return;
    AvroNamed *record = type->named;
    for (size_t i = 0; i < record->count; i++)
        if (!record->members[i].is_dropped)
            bind_written(decoder, &record->members[i]);
    for (size_t i = 0; i < record->default_count; i++)
        record->defaults[i].binding = walk_bind(decoder, record->defaults[i].name);
}

static bool apply_reader_schema(AvroDecoder *decoder, const Config *config, Error *error)
{
    if (stated_schema_kind(config) != SCHEMA_AVRO)
        return true;
    Bytes text = {0};
    bool is_read = stated_schema_read(config, &text, error) &&
                   avro_schema_parse(&decoder->reader, (Slice){text.data, text.size}, error);
    bytes_free(&text);
    return is_read && avro_resolve(&decoder->writer, &decoder->reader, error);
}

static bool prepare(AvroDecoder *decoder, const Sample *sample, Error *error)
{
    const AvroType *root = &decoder->writer.root;
    if (!avro_schema_parse(&decoder->writer, (Slice){sample->bytes, sample->size}, error))
        return error_prefix(error, "%s: its Avro schema", sample->name);
    if (root->kind == AVRO_ARRAY || !root->has_members)
        return error_set(error, "%s: its Avro schema is of the type %s, and not a record",
                         sample->name, AVRO_KIND_NAMES[root->kind]);
    if (!apply_reader_schema(decoder, decoder->base.base.decoding->config, error))
        return error_prefix(error, "%s", sample->name);
    bind_members(&decoder->base, root);
    return walk_check_members(&decoder->base, sample->name, error);
}

static Decoder *open_avro(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (!sample->saved) {
        error_set(error, "%s is not an Avro file, nor a message whose schema is known",
                  sample->name);
        error_hint(error, "Messages need data.registry or data.schema.");
        return NULL;
    }
    AvroDecoder *decoder = walk_open(sizeof *decoder, &format_avro, decoding);
    if (prepare(decoder, sample, error))
        return &decoder->base.base;
    close_avro(&decoder->base.base);
    return NULL;
}

const Format format_avro = {"avro", NULL, open_avro, NULL, decode_avro, close_avro, NULL};
