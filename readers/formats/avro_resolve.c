#include "readers/formats/avro_resolve.h"

#include "readers/formats/varint.h"

/* A default may use the defaults of its own fields, and so grow without bound. */
enum { MOST_DEFAULT_VALUES = 1 << 16 };

typedef struct Encoder {
    Bytes out;
    int depth;
    size_t values;
} Encoder;

static bool encode(Encoder *encoder, const AvroType *type, const json_t *value);

/* In a default of bytes, each code point up to 255 stands for one byte. */
static bool encode_bytes(Bytes *out, const AvroType *type, const json_t *value)
{
    const unsigned char *text = (const unsigned char *)json_string_value(value);
    size_t size = json_string_length(value), count = 0;
    for (size_t i = 0; i < size; i++) {
        if (text[i] > 0xc3)
            return false;
        count += (text[i] & 0xc0) != 0x80;
    }
    if (type->kind == AVRO_BYTES)
        zigzag_append(out, (int64_t)count);
    for (size_t i = 0; i < size; i++) {
        unsigned byte = text[i];
        if (byte >= 0x80)
            byte = byte << 6 | (text[++i] & 0x3fU);
        bytes_append(out, &(unsigned char){(unsigned char)byte}, 1);
    }
    return type->kind == AVRO_BYTES || count == type->named->size;
}

static void encode_string(Bytes *out, const char *text, size_t size)
{
    zigzag_append(out, (int64_t)size);
    bytes_append(out, text, size);
}

static const AvroMember *find_member(const AvroNamed *named, const char *name)
{
    for (size_t i = 0; name && i < named->count; i++)
        if (!strcmp(named->members[i].name.text, name))
            return &named->members[i];
    return NULL;
}

static bool encode_record(Encoder *encoder, const AvroNamed *record, const json_t *value)
{
    for (size_t i = 0; i < record->count; i++) {
        const AvroMember *member = &record->members[i];
        const json_t *own = json_object_get(value, member->name.text);
        if (!encode(encoder, &member->type,
                    own ? own : json_object_get(member->definition, "default")))
            return false;
    }
    return json_is_object(value);
}

static bool encode_items(Encoder *encoder, const AvroType *type, const json_t *value)
{
    size_t count = json_array_size(value) + json_object_size(value);
    if (type->kind == AVRO_MAP ? !json_is_object(value) : !json_is_array(value))
        return false;
    if (count)
        zigzag_append(&encoder->out, (int64_t)count);
    void *entry = json_object_iter((json_t *)value);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(value, i);
        if (entry) {
            encode_string(&encoder->out, json_object_iter_key(entry),
                          json_object_iter_key_len(entry));
            item = json_object_iter_value(entry);
            entry = json_object_iter_next((json_t *)value, entry);
        }
        if (!encode(encoder, type->children, item))
            return false;
    }
    zigzag_append(&encoder->out, 0);
    return true;
}

/* The default is of the first branch that it fits. */
static bool encode_union(Encoder *encoder, const AvroType *type, const json_t *value)
{
    size_t start = encoder->out.size;
    for (size_t i = 0; i < type->count; i++) {
        encoder->out.size = start;
        zigzag_append(&encoder->out, (int64_t)i);
        if (encode(encoder, &type->children[i], value))
            return true;
    }
    return false;
}

static bool encode_value(Encoder *encoder, const AvroType *type, const json_t *value)
{
    Bytes *out = &encoder->out;
    const AvroMember *symbol;
    switch (type->kind) {
    case AVRO_NULL: return json_is_null(value);
    case AVRO_BOOLEAN: varint_append(out, json_is_true(value)); return json_is_boolean(value);
    case AVRO_INT:
    case AVRO_LONG: zigzag_append(out, json_integer_value(value)); return json_is_integer(value);
    case AVRO_FLOAT:
        bytes_append(out, &(float){(float)json_number_value(value)}, sizeof(float));
        return json_is_number(value);
    case AVRO_DOUBLE:
        bytes_append(out, &(double){json_number_value(value)}, sizeof(double));
        return json_is_number(value);
    case AVRO_STRING:
        if (json_is_string(value))
            encode_string(out, json_string_value(value), json_string_length(value));
        return json_is_string(value);
    case AVRO_BYTES:
    case AVRO_FIXED: return json_is_string(value) && encode_bytes(out, type, value);
    case AVRO_ENUM:
        symbol = find_member(type->named, json_string_value(value));
        if (symbol)
            zigzag_append(out, symbol - type->named->members);
        return symbol;
    case AVRO_RECORD: return encode_record(encoder, type->named, value);
    case AVRO_ARRAY:
    case AVRO_MAP: return encode_items(encoder, type, value);
    case AVRO_UNION: break;
    }
    return encode_union(encoder, type, value);
}

static bool encode(Encoder *encoder, const AvroType *type, const json_t *value)
{
    encoder->values += 1 + json_string_length(value);
    if (!value || encoder->depth == WALK_MOST_DEPTH || encoder->values > MOST_DEFAULT_VALUES)
        return false;
    encoder->depth++;
    bool fits = encode_value(encoder, type, value);
    encoder->depth--;
    return fits;
}

static const char *without_namespace(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool has_alias(const json_t *definition, const char *name)
{
    const json_t *aliases = json_object_get(definition, "aliases");
    for (size_t i = 0; i < json_array_size(aliases); i++) {
        const char *alias = json_string_value(json_array_get(aliases, i));
        if (alias && !strcmp(without_namespace(alias), name))
            return true;
    }
    return false;
}

/* From the worst to the best. Tools name a file's record as they please, so named types match
 * under any name, unless a union has one of the same name. */
typedef enum Match { MATCH_NONE, MATCH_PROMOTED, MATCH_KIND, MATCH_NAME } Match;

static Match match(const AvroType *writer, const AvroType *reader)
{
    AvroKind from = writer->kind, to = reader->kind;
    if (from != to) {
        bool widens = from >= AVRO_INT && from < to && to <= AVRO_DOUBLE;
        bool is_text =
            (from == AVRO_BYTES && to == AVRO_STRING) || (from == AVRO_STRING && to == AVRO_BYTES);
        return widens || is_text ? MATCH_PROMOTED : MATCH_NONE;
    }
    if (!writer->named)
        return MATCH_NAME;
    if (from == AVRO_FIXED && writer->named->size != reader->named->size)
        return MATCH_NONE;
    const char *name = without_namespace(writer->named->name);
    if (!strcmp(name, without_namespace(reader->named->name)) ||
        has_alias(reader->named->definition, name))
        return MATCH_NAME;
    return MATCH_KIND;
}

/* The members of named types are left to avro_resolve's loop, which keeps the stack short. */
static void resolve_type(AvroType *writer, const AvroType *reader)
{
    if (writer->kind == AVRO_UNION) {
        for (size_t i = 0; i < writer->count; i++)
            resolve_type(&writer->children[i], reader);
        return;
    }
    bool is_union = reader->kind == AVRO_UNION;
    const AvroType *choices = is_union ? reader->children : reader, *best = NULL;
    Match best_match = MATCH_NONE;
    for (size_t i = 0; i < (is_union ? reader->count : 1); i++) {
        Match found = match(writer, &choices[i]);
        if (found > best_match) {
            best = &choices[i];
            best_match = found;
        }
    }
    writer->is_mismatched = !best;
    if (!best)
        return;
    writer->read_as = best->kind;
    if (!writer->logical.meaning && (best->kind == writer->kind || best->kind == AVRO_LONG))
        writer->logical = best->logical;
    if (writer->named && !writer->named->reader)
        writer->named->reader = best->named;
    if (writer->children)
        resolve_type(writer->children, best->children);
}

static void resolve_enum(AvroNamed *writer)
{
    const AvroNamed *reader = writer->reader;
    const AvroMember *fallback =
        find_member(reader, json_string_value(json_object_get(reader->definition, "default")));
    for (AvroMember *symbol = writer->members; symbol < writer->members + writer->count; symbol++) {
        if (find_member(reader, symbol->name.text))
            continue;
        symbol->is_dropped = !fallback;
        if (fallback)
            symbol->name = fallback->name;
    }
}

/* The writer's field of this one's name, or else of one of its aliases. */
static AvroMember *find_written(AvroNamed *writer, const AvroMember *wanted)
{
    AvroMember *aliased = NULL;
    for (AvroMember *member = writer->members; member < writer->members + writer->count; member++) {
        if (!member->is_dropped) /* another of the reader's fields has taken it */
            continue;
        if (!strcmp(member->name.text, wanted->name.text))
            return member;
        if (!aliased && has_alias(wanted->definition, member->name.text) &&
            !find_member(writer->reader, member->name.text))
            aliased = member;
    }
    return aliased;
}

static bool add_default(AvroSchema *schema, AvroNamed *writer, const AvroMember *wanted,
                        Error *error)
{
    const json_t *value = json_object_get(wanted->definition, "default");
    if (!value)
        return error_set(error, "field %.80s of data.schema has no default, and %.80s lacks it",
                         wanted->name.text, writer->name);
    Encoder encoder = {0};
    bytes_reserve(&encoder.out, 0);
    bool fits = encode(&encoder, &wanted->type, value);
    AvroMember *added = &writer->defaults[writer->default_count++];
    *added = *wanted;
    added->fallback = avro_schema_keep(schema, encoder.out.data, encoder.out.size);
    bytes_free(&encoder.out);
    if (!fits)
        return error_usage(error,
                           "field %.80s of data.schema has a default that does not fit its "
                           "type, or is larger than 64 KB",
                           wanted->name.text);
    return true;
}

static bool resolve_record(AvroSchema *schema, AvroNamed *writer, Error *error)
{
    const AvroNamed *reader = writer->reader;
    writer->defaults = avro_schema_allocate(schema, reader->count, sizeof(AvroMember));
    for (size_t i = 0; i < writer->count; i++)
        writer->members[i].is_dropped = true;
    for (size_t i = 0; i < reader->count; i++) {
        const AvroMember *wanted = &reader->members[i];
        AvroMember *written = find_written(writer, wanted);
        if (written) {
            written->is_dropped = false;
            written->name = wanted->name;
            resolve_type(&written->type, &wanted->type);
        } else if (!add_default(schema, writer, wanted, error)) {
            return false;
        }
    }
    return true;
}

bool avro_resolve(AvroSchema *writer, const AvroSchema *reader, Error *error)
{
    resolve_type(&writer->root, &reader->root);
    if (writer->root.is_mismatched)
        return error_set(error, "its records are of another type than data.schema");
    for (bool has_progressed = true; has_progressed;) {
        has_progressed = false;
        for (size_t i = 0; i < writer->named_count; i++) {
            AvroNamed *named = writer->named[i];
            if (!named->reader || named->is_visited)
                continue;
            named->is_visited = has_progressed = true;
            if (named->type.kind == AVRO_ENUM)
                resolve_enum(named);
            else if (named->type.kind == AVRO_RECORD && !resolve_record(writer, named, error))
                return false;
        }
    }
    return true;
}
