/* The scoring server, whose routes openapi.json describes.
 *
 * libmicrohttpd's threads read requests and send replies. When a body is complete, its connection
 * is suspended and the request enters a bounded queue, or is refused if that is full. A thread of
 * the queue scores it, in one batch with other waiting requests if the model is a text model (see
 * batch_policy.h), and resumes the connection. So a refusal or a health check never waits for
 * a long request. A tiny request is scored on the connection's own thread, as long as tiny requests
 * prove quick. */
#pragma once

#include "trainer/model/inference/hot_reload.h"

typedef struct Server Server;

/* Reads [serve] and job.threads. `config` and `reload` must outlive the server. */
Server *server_open(const Config *config, const char *address, HotReload *reload, Error *error);

/* Stops listening, and lets the requests that have begun finish. */
void server_close(Server *server);

/* Sets the chain_broken gauge of /metrics. */
void server_set_broken(Server *server, bool broken);
