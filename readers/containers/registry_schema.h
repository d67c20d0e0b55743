/* A registry's schema, put together with those that it refers to. */
#pragma once

#include "readers/containers/registry_client.h"
#include "readers/formats/scan.h"
#include "readers/formats/stated_schema.h"

/* The bytes by which a message names its schema: 0 and an id of 4 bytes, or 1 and a GUID of 16.
 * The result is empty if the message does not start so. */
Slice schema_id_of(Slice message);

/* The id as a number, or the GUID. */
typedef struct SchemaName {
    char text[40];
} SchemaName;
SchemaName schema_id_name(Slice id);

/* Both wait as registry_get does. */
bool registry_schema_kind(const RegistryClient *client, Slice id, SchemaKind *kind, Error *error);

/* Appends an Avro or a Protobuf schema as its format takes it, the references first. */
bool registry_schema_describe(const RegistryClient *client, Slice id, SchemaKind kind,
                              Bytes *description, Error *error);
