#include "readers/containers/registry_schema.h"

#include "pipeline/base/base64.h"
#include "readers/formats/protobuf_schema.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { ID_SIZE = 5, GUID_SIZE = 17, MOST_REFERENCES = 1024 };

typedef struct Assembly {
    const RegistryClient *client;
    SchemaKind kind;
    Bytes *description;
    json_t *visited; /* has a member for each path */
} Assembly;

Slice schema_id_of(Slice message)
{
    if (message.size >= ID_SIZE && *message.text == 0)
        return (Slice){message.text, ID_SIZE};
    if (message.size >= GUID_SIZE && *message.text == 1)
        return (Slice){message.text, GUID_SIZE};
    return (Slice){message.text, 0};
}

SchemaName schema_id_name(Slice id)
{
    SchemaName name = {""};
    const unsigned char *bytes = (const unsigned char *)id.text + 1;
    if (id.size == ID_SIZE) {
        uint32_t number;
        memcpy(&number, bytes, sizeof number);
        snprintf(name.text, sizeof name.text, "%" PRIu32, __builtin_bswap32(number));
    } else {
        uuid_format(name.text, bytes);
    }
    return name;
}

static char *path_of_id(Slice id)
{
    return string_format("schemas/%s/%s", id.size == ID_SIZE ? "ids" : "guids",
                         schema_id_name(id).text);
}

/* A schema stays in use after its subject has been deleted. */
static char *path_of_reference(const json_t *reference)
{
    Bytes path = {0};
    bytes_print(&path, "subjects/");
    for (const char *at = json_get_string(reference, "subject"); *at; at++)
        bytes_print(&path, isalnum((unsigned char)*at) || strchr("-_.", *at) ? "%c" : "%%%02X",
                    (unsigned char)*at);
    json_int_t version = json_integer_value(json_object_get(reference, "version"));
    bytes_print(&path, "/versions/%" JSON_INTEGER_FORMAT "?deleted=true", version);
    return path.data;
}

bool registry_schema_kind(const RegistryClient *client, Slice id, SchemaKind *kind, Error *error)
{
    char *path = path_of_id(id);
    json_t *answer = registry_get(client, path, error);
    free(path);
    if (!answer)
        return false;
    const char *type = json_get_string(answer, "schemaType");
    *kind = SCHEMA_NONE;
    if (!*type || !strcmp(type, "AVRO"))
        *kind = SCHEMA_AVRO;
    else if (!strcmp(type, "PROTOBUF"))
        *kind = SCHEMA_PROTOBUF;
    else if (!strcmp(type, "JSON"))
        *kind = SCHEMA_JSON;
    else
        error_usage(error, "%s is of the type %.40s, which cannot be read", client->subject, type);
    json_decref(answer);
    return *kind != SCHEMA_NONE;
}

static bool append_schema(const Assembly *assembly, const char *text, Error *error)
{
    if (assembly->description->size > LARGEST_SCHEMA)
        return error_usage(error, "%s is larger than 16 MB with its references",
                           assembly->client->subject);
    if (assembly->kind == SCHEMA_AVRO) {
        bytes_print(assembly->description, "%s\n", text);
        return true;
    }
    Bytes file = {0};
    bool is_descriptor = base64_decode(text, &file);
    if (is_descriptor)
        protobuf_add_file(assembly->description, (Slice){file.data, file.size});
    bytes_free(&file);
    if (is_descriptor)
        return true;
    error_usage(error,
                "%s: the registry gives its source, and not the descriptor that "
                "format=serialized asks for",
                assembly->client->subject);
    return error_hint(error, "Set data.schema = FILE::MESSAGE.");
}

static bool assemble(const Assembly *assembly, const char *path, Error *error)
{
    if (json_object_get(assembly->visited, path))
        return true;
    if (json_object_size(assembly->visited) > MOST_REFERENCES)
        return error_usage(error, "%s refers to more than %d others", assembly->client->subject,
                           MOST_REFERENCES);
    json_object_set_new(assembly->visited, path, json_true());
    char *asked = assembly->kind == SCHEMA_AVRO
                      ? string_copy(path)
                      : string_format("%s%cformat=serialized", path, strchr(path, '?') ? '&' : '?');
    json_t *answer = registry_get(assembly->client, asked, error);
    free(asked);
    const json_t *references = json_object_get(answer, "references");
    bool is_whole = answer;
    for (size_t i = 0; is_whole && i < json_array_size(references); i++) {
        char *other = path_of_reference(json_array_get(references, i));
        is_whole = assemble(assembly, other, error);
        free(other);
    }
    if (is_whole)
        is_whole = append_schema(assembly, json_get_string(answer, "schema"), error);
    json_decref(answer);
    return is_whole;
}

bool registry_schema_describe(const RegistryClient *client, Slice id, SchemaKind kind,
                              Bytes *description, Error *error)
{
    Assembly assembly = {client, kind, description, json_object()};
    char *path = path_of_id(id);
    bool is_whole = assemble(&assembly, path, error);
    free(path);
    json_decref(assembly.visited);
    return is_whole;
}
