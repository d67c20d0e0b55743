/* A way for the processes of a job to find one another. */
#pragma once

#include "dist/messaging.h"
#include "pipeline/base/memory.h"
#include "pipeline/config/config.h"

#include <stdlib.h>
#include <sys/types.h>

/* The parameter servers have the first ranks, and the trainers follow. */
typedef struct Launch {
    Messenger *messenger; /* NULL if the job is this one process */
    const char *transport;
    uint32_t servers, trainers, rank;
    uint32_t gpu;  /* the index of this process's GPU on its machine */
    Strings names; /* by rank */
    Strings endpoints;
    bool is_child; /* it was forked by the first trainer, which reports its errors */
    pid_t *children;
    size_t child_count;
    char *folder; /* of the children's sockets; removed once all have connected */
} Launch;

typedef struct Backend {
    const char *transport; /* the transport's name, for the log */
    bool (*is_wanted)(const Config *config);

    /* Sets the launch's rank, its counts of servers and trainers, and its GPU. */
    Transport *(*open)(Launch *launch, const Config *config, Error *error);
} Backend;

#define DECLARE_BACKEND(name) extern const Backend backend_##name;
ALL_BACKENDS(DECLARE_BACKEND)

static inline bool backend_wants_servers(const Config *config)
{
    return config->dist.backend == BACKEND_PS || config->dist.mode != MODE_SYNC;
}

/* Parses the value of a launcher's environment variable. NULL gives 0. */
static inline uint32_t backend_number(const char *text)
{
    return text ? (uint32_t)MINIMUM(strtoul(text, NULL, 10), UINT16_MAX) : 0;
}

/* Opens a ZeroMQ transport on the launch's endpoints. */
static inline Transport *backend_open_zmq(const Launch *launch, const Config *config, Error *error)
{
    return zmq_open(&(ZmqSetup){launch->rank, launch->servers + launch->trainers,
                                &launch->endpoints, config->dist.key_file, config->dist.insecure,
                                config->dist.connect_timeout},
                    error);
}
