#include "readers/formats/stated_schema.h"

#include "pipeline/base/files.h"
#include "readers/formats/avro_schema.h"
#include "readers/formats/protobuf_schema.h"

#include <stdlib.h>

SchemaKind stated_schema_kind(const Config *config)
{
    if (!config->data.schema)
        return SCHEMA_NONE;
    return strstr(config->data.schema, "::") ? SCHEMA_PROTOBUF : SCHEMA_AVRO;
}

static bool is_schema(SchemaKind kind, Slice description, Error *error)
{
    AvroSchema avro = {0};
    ProtoSchema protobuf = {0};
    bool is_valid = kind == SCHEMA_AVRO ? avro_schema_parse(&avro, description, error)
                                        : protobuf_schema_parse(&protobuf, description, error);
    avro_schema_free(&avro);
    protobuf_schema_free(&protobuf);
    if (!is_valid && !*error->hint)
        error_hint(error, "It takes an Avro schema, or FILE::MESSAGE with a file from `protoc "
                          "--include_imports --descriptor_set_out=FILE`.");
    return is_valid;
}

bool stated_schema_read(const Config *config, Bytes *description, Error *error)
{
    const char *setting = config->data.schema, *colons = strstr(setting, "::");
    char *path = string_slice(setting, colons ? (size_t)(colons - setting) : strlen(setting));
    bool is_read = file_read(path, LARGEST_SCHEMA, description, error);
    if (is_read && colons)
        protobuf_choose_by_name(description, colons + 2);
    if (is_read && !is_schema(stated_schema_kind(config),
                              (Slice){description->data, description->size}, error))
        is_read = error_prefix(error, "%s", path);
    free(path);
    if (is_read)
        return true;
    error->kind = ERROR_USAGE;
    return error_prefix(error, "data.schema");
}

bool stated_schema_check(const Config *config, Error *error)
{
    Bytes description = {0};
    bool is_valid = !config->data.schema || stated_schema_read(config, &description, error);
    bytes_free(&description);
    return is_valid;
}
