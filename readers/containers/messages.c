#include "readers/containers/messages.h"

#include "pipeline/base/memory.h"
#include "pipeline/loader/known_schemas.h"
#include "readers/containers/registry_schema.h"
#include "readers/formats/avro_schema.h"
#include "readers/formats/formats.h"
#include "readers/formats/lod_tensor.h"
#include "readers/formats/protobuf_schema.h"
#include "readers/formats/varint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_SCHEMAS = 4096 };

static const char NEEDS_REGISTRY[] =
    "it starts with a Schema Registry's id, and data.registry is not set";
static const char LACKS_INDEXES[] = "its schema is Protobuf, but no message indexes follow the id";

Slice message_never_empty(Slice body)
{
    /* Field 19000 is 0. No schema may use that number. */
    static const char UNKNOWN_FIELD[BYTES_PADDING] = "\xc0\xa3\x09";
    return body.size ? body : (Slice){UNKNOWN_FIELD, 4};
}

bool message_object_marker(Slice schema, Bytes *marker, Error *error)
{
    AvroSchema parsed = {0};
    bool is_valid = avro_schema_parse(&parsed, schema, error);
    if (is_valid) {
        bytes_append(marker, "\xc3\x01", 2);
        bytes_append(marker, &(uint64_t){avro_schema_fingerprint(&parsed)}, sizeof(uint64_t));
    }
    avro_schema_free(&parsed);
    return is_valid;
}

const Decoder *message_open_decoder(Sink *sink, Part *part, const Format *format, Slice description,
                                    Error *error)
{
    SavedFormat chosen = {0};
    snprintf(chosen.name, sizeof chosen.name, "%s", format->name);
    Sample sample = {.name = part->label,
                     .bytes = description.text,
                     .size = description.size,
                     .whole = true,
                     .saved = &chosen};
    return sink->learn(sink, part, &sample, error) ? part->decoder : NULL;
}

static void free_schema(MessageSchema *schema)
{
    bytes_free(&schema->frame);
    free(schema->problem);
}

void message_reader_free(MessageReader *reader)
{
    for (size_t i = 0; i < reader->count; i++)
        free_schema(&reader->schemas[i]);
    free(reader->schemas);
    free_schema(&reader->unframed);
    bytes_free(&reader->stated);
    bytes_free(&reader->object_marker);
}

static bool prepare(MessageReader *reader, Error *error)
{
    const Config *config = reader->sink->config;
    reader->is_ready = true;
    reader->stated_kind = stated_schema_kind(config);
    if (reader->stated_kind && !stated_schema_read(config, &reader->stated, error))
        return false;
    return reader->stated_kind != SCHEMA_AVRO ||
           message_object_marker((Slice){reader->stated.data, reader->stated.size},
                                 &reader->object_marker, error);
}

static bool starts_with(Slice text, const Bytes *start)
{
    return start->size && text.size >= start->size && !memcmp(text.text, start->data, start->size);
}

/* A schema that does not suit the job makes its own messages bad, since a topic may have several
 * kinds of event. Only a mistake in the config stops the input. */
static bool open_schema(MessageReader *reader, Part *part, SchemaKind kind,
                        const Bytes *description, MessageSchema *schema, Error *error)
{
    schema->kind = kind;
    schema->decoder = message_open_decoder(reader->sink, part,
                                           kind == SCHEMA_AVRO ? &format_avro : &format_protobuf,
                                           (Slice){description->data, description->size}, error);
    if (schema->decoder)
        return true;
    size_t label = strlen(part->label);
    bool has_label = !strncmp(error->message, part->label, label) && error->message[label] == ':';
    schema->problem = string_copy(error->message + (has_label ? label + 2 : 0));
    return error->kind != ERROR_USAGE;
}

static Unwrapped unwrap_with(const MessageSchema *schema, Slice value, Slice body)
{
    if (schema->problem)
        return (Unwrapped){value, NULL, schema->problem};
    if (schema->kind == SCHEMA_PROTOBUF)
        body = message_never_empty(body);
    if (schema->decoder && !body.size)
        return (Unwrapped){value, NULL, "nothing follows the id of its schema"};
    return (Unwrapped){body, schema->decoder, NULL};
}

/* Reads the body by data.schema. A failure to open it is a mistake in the config. */
static bool unwrap_stated(MessageReader *reader, const Envelope *envelope, Slice body,
                          Unwrapped *message, Error *error)
{
    MessageSchema *schema = &reader->unframed;
    if (!schema->decoder) {
        open_schema(reader, envelope->part, reader->stated_kind, &reader->stated, schema, error);
        if (!schema->decoder)
            return false;
    }
    *message = unwrap_with(schema, envelope->value, body);
    return true;
}

/* Leaves `schema->frame` empty if the frame is malformed. */
static bool fetch_schema(MessageReader *reader, const Envelope *envelope, Slice frame,
                         const RegistryClient *client, MessageSchema *schema, Error *error)
{
    Slice id = schema_id_of(frame), rest = slice_after(frame, id.size), indexes = {0};
    SchemaKind kind;
    if (!registry_schema_kind(client, id, &kind, error))
        return false;
    if (kind == SCHEMA_PROTOBUF && !protobuf_take_indexes(&rest, &indexes))
        return true;
    bytes_append(&schema->frame, frame.text, frame.size - rest.size);
    if (kind == SCHEMA_JSON)
        return true;
    if (kind == SCHEMA_PROTOBUF && reader->stated_kind == SCHEMA_PROTOBUF)
        return open_schema(reader, envelope->part, kind, &reader->stated, schema, error);

    Bytes description = {0};
    bool is_usable = registry_schema_describe(client, id, kind, &description, error);
    if (is_usable && kind == SCHEMA_PROTOBUF)
        protobuf_choose_by_indexes(&description, indexes);
    if (is_usable)
        is_usable = open_schema(reader, envelope->part, kind, &description, schema, error);
    bytes_free(&description);
    return is_usable;
}

static bool add_schema(MessageReader *reader, const Envelope *envelope, Slice frame, Error *error)
{
    if (reader->count == MOST_SCHEMAS)
        return error_set(error, "%s has messages of more than %d schemas", envelope->part->label,
                         MOST_SCHEMAS);
    SchemaName name = schema_id_name(schema_id_of(frame));
    char *subject = string_format("%s: %s %" PRIu64 ": schema %s", envelope->part->label,
                                  envelope->part->unit == UNIT_OFFSET ? "offset" : "byte",
                                  envelope->place, name.text);
    RegistryClient client = {reader->sink->config, reader->sink->stop, subject};
    MessageSchema schema = {0};
    reader->flush(reader->context);
    bool is_fetched = fetch_schema(reader, envelope, frame, &client, &schema, error);
    free(subject);
    if (!is_fetched || !schema.frame.size) {
        free_schema(&schema);
        return is_fetched;
    }
    if (schema.problem) {
        char *problem = string_format("schema %s: %s", name.text, schema.problem);
        free(schema.problem);
        schema.problem = problem;
    }
    ARRAY_RESERVE(reader->schemas, reader->capacity, reader->count + 1);
    reader->schemas[reader->count++] = schema;
    return true;
}

/* The newest schema is the likeliest. */
static const MessageSchema *find_schema(const MessageReader *reader, Slice frame)
{
    for (size_t i = reader->count; i-- > 0;)
        if (starts_with(frame, &reader->schemas[i].frame))
            return &reader->schemas[i];
    return NULL;
}

static Slice body_after(const Envelope *envelope, size_t frame_size)
{
    return slice_after(envelope->value, envelope->header.size ? 0 : frame_size);
}

static bool is_json(Slice body)
{
    return body.size > 1 && *body.text == '{' &&
           (body.text[1] == '"' || body.text[1] == '}' || is_blank(body.text[1]) ||
            body.text[1] == '\n');
}

/* `pipeline convert` writes such records, and the same config must read them. */
static bool is_converted(Slice value)
{
    return lod_tensor_is_record(value) ||
           (is_json(value) && !memcmp(slice_end(value) - 2, "}\n", 2));
}

static bool asks_registry(const Config *config, Slice body)
{
    if (string_equals(config->data.format, "jsonl") && is_json(body))
        return false;
    if (config->data.registry)
        return true;
    return !is_json(body) && known_schemas_exist();
}

/* Without a registry, the schema's id says nothing. But JSON shows itself, and Protobuf can be read
 * by any version of its schema. */
static bool unwrap_without_registry(MessageReader *reader, const Envelope *envelope, Slice frame,
                                    Unwrapped *message, Error *error)
{
    const Config *config = reader->sink->config;
    Slice id = schema_id_of(frame), rest = slice_after(frame, id.size), indexes;
    if (is_json(body_after(envelope, id.size))) {
        message->body = body_after(envelope, id.size);
        return true;
    }
    if (reader->stated_kind == SCHEMA_PROTOBUF) {
        if (protobuf_take_indexes(&rest, &indexes))
            return unwrap_stated(reader, envelope, body_after(envelope, frame.size - rest.size),
                                 message, error);
        message->problem = LACKS_INDEXES;
        return true;
    }
    if (reader->stated_kind == SCHEMA_AVRO) /* whose records may well start with a zero */
        return unwrap_stated(reader, envelope, envelope->value, message, error);

    /* Hive's text may start with the byte 1, and UTF-16 with a zero. */
    if (!envelope->header.size && (frame.text[0] || frame.text[1] || config->data.encoding))
        return true;
    message->problem = NEEDS_REGISTRY;
    if (reader->has_seen_text || config->data.max_bad.count || config->data.max_bad.share > 0)
        return true;
    return error_usage(error, "%s: %s", envelope->part->label, NEEDS_REGISTRY);
}

static bool unwrap_framed(MessageReader *reader, const Envelope *envelope, Slice frame,
                          Unwrapped *message, Error *error)
{
    const MessageSchema *schema = find_schema(reader, frame);
    if (!schema) {
        if (!asks_registry(reader->sink->config, body_after(envelope, schema_id_of(frame).size)))
            return unwrap_without_registry(reader, envelope, frame, message, error);
        if (!add_schema(reader, envelope, frame, error))
            return false;
        schema = find_schema(reader, frame);
    }
    if (schema)
        *message = unwrap_with(schema, envelope->value, body_after(envelope, schema->frame.size));
    else
        message->problem = LACKS_INDEXES;
    return true;
}

bool message_unwrap(MessageReader *reader, const Envelope *envelope, Unwrapped *message,
                    Error *error)
{
    if (!reader->is_ready && !prepare(reader, error))
        return false;
    Slice value = envelope->value, frame = envelope->header.size ? envelope->header : value;
    *message = (Unwrapped){.body = value};
    bool is_framed = schema_id_of(frame).size;
    if ((is_framed || reader->stated_kind) && is_converted(value))
        return true;
    if (is_framed)
        return unwrap_framed(reader, envelope, frame, message, error);
    if (starts_with(value, &reader->object_marker))
        return unwrap_stated(reader, envelope, slice_after(value, reader->object_marker.size),
                             message, error);

    /* With a registry, an Avro data.schema is only the reader's. */
    bool is_stated = reader->stated_kind == SCHEMA_PROTOBUF ||
                     (reader->stated_kind && value.size && !reader->sink->config->data.registry);
    if (is_stated)
        return unwrap_stated(reader, envelope, value, message, error);
    reader->has_seen_text = true;
    return true;
}
