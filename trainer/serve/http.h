/* Helpers over libmicrohttpd for the scoring server and the training monitor, and for writing
 * Prometheus's text format. */
#pragma once

#include "pipeline/base/bytes.h"

#include <microhttpd.h>

/* Binds HOST:PORT, [V6]:PORT or :PORT, where no host means loopback. Port 0 takes a free port.
 * Returns the socket, or -1, and appends the bound address to `bound`. */
int http_listen(const char *address, Bytes *bound, Error *error);

/* `headers` is names and values in turn, ending with NULL; or NULL. Unless it has a Content-Type,
 * the reply is plain text. */
enum MHD_Result http_reply(struct MHD_Connection *connection, unsigned status, const char *text,
                           size_t size, const char *const *headers);
enum MHD_Result http_say(struct MHD_Connection *connection, unsigned status, const char *line);

/* Starts a metric family. A name that ends in _total is a counter, and any other is a gauge. */
void prometheus_describe(Bytes *out, const char *name, const char *help);

/* Starts a histogram, whose samples' names end in _bucket, _sum and _count. */
void prometheus_describe_histogram(Bytes *out, const char *name, const char *help);

/* Writes one sample. `label` may be NULL. The label's value, `text`, is escaped. */
void prometheus_sample(Bytes *out, const char *name, const char *label, const char *text,
                       double value);

/* Writes a metric family that has one sample. */
void prometheus_single(Bytes *out, const char *name, const char *help, double value);
