/* Keeps slow clients from holding an HTTP server's connections. libmicrohttpd closes only a
 * connection that is silent. A thread here also closes one that has taken too long to send a
 * request or to take the reply. And while all connections are in use and a client waits to connect,
 * it closes those that have kept the server waiting longest. */
#pragma once

#include "pipeline/base/error.h"

#include <microhttpd.h>

typedef struct Deadlines Deadlines;

/* `seconds` is the time for each of: a request's headers, its body, and the reply. */
Deadlines *deadlines_start(int listener, size_t most_connections, double seconds, Error *error);

/* Call it after the daemon has stopped. NULL is accepted. */
void deadlines_stop(Deadlines *deadlines);

/* For MHD_OPTION_NOTIFY_CONNECTION, with the Deadlines as its context. */
void deadlines_track(void *deadlines, struct MHD_Connection *connection, void **state,
                     enum MHD_ConnectionNotificationCode code);

/* Gives the connection its time anew. */
void deadlines_renew(Deadlines *deadlines, struct MHD_Connection *connection);

/* Exempts the connection while the server works for it, until it is renewed. */
void deadlines_suspend(Deadlines *deadlines, struct MHD_Connection *connection);

/* Whether all connections were in use a moment ago, while a client waited to connect. */
bool deadlines_is_crowded(const Deadlines *deadlines);
