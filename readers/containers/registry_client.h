/* Requests to a Schema Registry, by Confluent's REST API. */
#pragma once

#include "pipeline/loader/source.h"

typedef struct RegistryClient {
    const Config *config;
    int stop;            /* as Sink.stop */
    const char *subject; /* what needs the answer, for messages: "clicks/0: offset 7: schema 3" */
} RegistryClient;

/* Returns the answer for a path such as schemas/ids/3, for the caller to release. It has "schema",
 * and may have "schemaType" and "references". A known answer comes at once. Otherwise this asks
 * until it gets one, and logs why it waits. It fails when told to stop, after registry.timeout, and
 * if the settings are wrong. */
json_t *registry_get(const RegistryClient *client, const char *path, Error *error);
