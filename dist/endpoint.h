/* Turns an endpoint, which is HOST:PORT or the path of a Unix socket, into a ZeroMQ address. */
#pragma once

#include "pipeline/base/error.h"

typedef struct Endpoint {
    const char *text;
    char address[160]; /* empty unless it is resolved */
    bool is_named;     /* the host is a name, and not a number */
    bool is_resolved, is_ipv4;
    bool is_local; /* on loopback, or a Unix socket */
} Endpoint;

/* Fails only if the text is malformed. A name that does not resolve is no error, since it may
 * resolve later. `text` must outlive the endpoint. */
bool endpoint_resolve(Endpoint *endpoint, const char *text, Error *error);
