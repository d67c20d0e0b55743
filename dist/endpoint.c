#include "dist/endpoint.h"

#include "pipeline/base/bytes.h"
#include "pipeline/base/memory.h"

#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void look_up(Endpoint *endpoint, const char *host, const char *port)
{
    struct addrinfo *found;
    int outcome = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (outcome == EAI_MEMORY)
        memory_exhausted(sizeof *found);
    endpoint->is_named = true;
    if (outcome)
        return;
    char number[128] = "";
    getnameinfo(found->ai_addr, found->ai_addrlen, number, sizeof number, NULL, 0, NI_NUMERICHOST);
    endpoint->is_resolved = true;
    endpoint->is_named = !strchr(host, ':') && host[strspn(host, "0123456789.")];
    endpoint->is_ipv4 = found->ai_family == AF_INET;
    endpoint->is_local = !strncmp(number, "127.", 4) || !strcmp(number, "::1");
    snprintf(endpoint->address, sizeof endpoint->address,
             endpoint->is_ipv4 ? "tcp://%s:%lu" : "tcp://[%s]:%lu", number,
             strtoul(port, NULL, 10));
    freeaddrinfo(found);
}

bool endpoint_resolve(Endpoint *endpoint, const char *text, Error *error)
{
    if (*text == '/') {
        *endpoint = (Endpoint){text, .is_resolved = true, .is_local = true};
        snprintf(endpoint->address, sizeof endpoint->address, "ipc://%s", text);
        return true;
    }
    const char *colon = strrchr(text, ':');
    if (!colon || colon == text || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
        return error_usage(error, "the endpoint \"%s\" is not HOST:PORT", text);
    if (strtoul(colon + 1, NULL, 10) - 1 >= UINT16_MAX) /* ZeroMQ would take it modulo 65536 */
        return error_usage(error, "the port of \"%s\" is not from 1 to 65535", text);
    size_t bracket = *text == '[' && colon[-1] == ']';
    char *host = string_slice(text + bracket, (size_t)(colon - text) - 2 * bracket);
    *endpoint = (Endpoint){.text = text};
    look_up(endpoint, host, colon + 1);
    free(host);
    return true;
}
