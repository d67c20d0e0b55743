/* The scoring server: POST /score, /metrics and /healthz. Each of its threads reads, scores and
 * answers its own connections, so a request is never handed from one to another. */
#pragma once

#include "trainer/model/inference/hot_reload.h"

typedef struct Server Server;

/* Reads [serve] and job.threads. `config` and `reload` must outlive the server. */
Server *server_open(const Config *config, const char *address, HotReload *reload, Error *error);

/* Stops listening, and lets the requests that have begun finish. */
void server_close(Server *server);

/* Sets the chain_broken gauge of /metrics. */
void server_set_broken(Server *server, bool broken);
