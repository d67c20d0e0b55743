/* data.schema: an Avro schema's file, or a Protobuf descriptor set as FILE::MESSAGE. */
#pragma once

#include "pipeline/config/config.h"

enum { LARGEST_SCHEMA = 16 << 20 };

typedef enum SchemaKind { SCHEMA_NONE, SCHEMA_AVRO, SCHEMA_PROTOBUF, SCHEMA_JSON } SchemaKind;

SchemaKind stated_schema_kind(const Config *config);

/* Appends the schema, as its format takes it for a sample. A failure is a usage error. */
bool stated_schema_read(const Config *config, Bytes *description, Error *error);

/* Whether the file can be read and is a schema. True if the key is not set. */
bool stated_schema_check(const Config *config, Error *error);
