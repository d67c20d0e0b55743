#include "trainer/serve/http.h"

#include <math.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int bind_first(const struct addrinfo *choice)
{
    for (; choice; choice = choice->ai_next) {
        int listener = socket(choice->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (listener < 0)
            continue;
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        if (!bind(listener, choice->ai_addr, choice->ai_addrlen) && !listen(listener, SOMAXCONN))
            return listener;
        close(listener);
    }
    return -1;
}

static void append_address(int listener, Bytes *out)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(listener, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    bytes_print(out, address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

int http_listen(const char *address, Bytes *bound, Error *error)
{
    const char *colon = strrchr(address, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")] ||
        strtoul(colon + 1, NULL, 10) > 65535) {
        error_usage(error, "\"%s\" is not HOST:PORT", address);
        return -1;
    }
    size_t bracket = *address == '[' && colon > address + 1 && colon[-1] == ']';
    char *host = string_slice(address + bracket, (size_t)(colon - address) - 2 * bracket);
    struct addrinfo *choices = NULL,
                    wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int unknown = getaddrinfo(*host ? host : "127.0.0.1", colon + 1, &wanted, &choices);
    int listener = unknown ? -1 : bind_first(choices);
    if (unknown)
        error_set(error, "cannot listen on %s: %s", address, gai_strerror(unknown));
    else if (listener < 0)
        error_system(error, "cannot listen on %s", address);
    else
        append_address(listener, bound);
    if (choices)
        freeaddrinfo(choices);
    free(host);
    return listener;
}

enum MHD_Result http_reply(struct MHD_Connection *connection, unsigned status, const char *text,
                           size_t size, const char *const *headers)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(size, (void *)text, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    for (; headers && *headers; headers += 2)
        MHD_add_response_header(response, headers[0], headers[1]);
    if (!MHD_get_response_header(response, "Content-Type"))
        MHD_add_response_header(response, "Content-Type", "text/plain; charset=utf-8");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

enum MHD_Result http_say(struct MHD_Connection *connection, unsigned status, const char *line)
{
    char text[sizeof(Error)];
    snprintf(text, sizeof text, "%s\n", line);
    return http_reply(connection, status, text, strlen(text), NULL);
}

static void describe_family(Bytes *out, const char *name, const char *help, const char *type)
{
    bytes_print(out, "# HELP pipeline_%s %s\n# TYPE pipeline_%s %s\n", name, help, name, type);
}

void prometheus_describe(Bytes *out, const char *name, const char *help)
{
    const char *last = strrchr(name, '_');
    describe_family(out, name, help, last && !strcmp(last, "_total") ? "counter" : "gauge");
}

void prometheus_describe_histogram(Bytes *out, const char *name, const char *help)
{
    describe_family(out, name, help, "histogram");
}

/* Prometheus escapes a quote, a backslash and a newline as JSON does. It has no other escapes, so
 * for JSON's others the backslash is doubled. */
static void append_label_text(Bytes *out, const char *text)
{
    Bytes json = {0};
    bytes_append_json(&json, text, strlen(text));
    for (const char *at = json.data; *at; at++) {
        bool is_escape = *at == '\\';
        if (is_escape && !strchr("\"\\n", at[1]))
            bytes_append(out, "\\", 1);
        bytes_append(out, at, 1 + (size_t)is_escape);
        at += is_escape;
    }
    bytes_free(&json);
}

void prometheus_sample(Bytes *out, const char *name, const char *label, const char *text,
                       double value)
{
    bytes_print(out, "pipeline_%s", name);
    if (label) {
        bytes_print(out, "{%s=", label);
        append_label_text(out, text);
        bytes_print(out, "}");
    }
    bytes_print(out, isfinite(value) ? " %.15g\n" : " NaN\n", value);
}

void prometheus_single(Bytes *out, const char *name, const char *help, double value)
{
    prometheus_describe(out, name, help);
    prometheus_sample(out, name, NULL, NULL, value);
}
