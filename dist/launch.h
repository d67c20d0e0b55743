/* Works out what this process is to the job, from [dist] and from what mpirun or PaddlePaddle's
 * launcher put in the environment, and connects it to the others. With dist.trainers alone it
 * starts them itself. */
#pragma once

#include "dist/messaging.h"
#include "pipeline/config/config.h"

#include <sys/types.h>

/* The servers are the first ranks of the mesh, and the trainers follow. */
typedef struct Launch {
    Messenger *messenger; /* NULL if the job is this one process */
    const char *transport;
    uint32_t servers, trainers, rank;
    uint32_t gpu;  /* which of this machine's is its own */
    Strings names; /* by rank */
    Strings endpoints;
    bool is_child; /* its parent, the first trainer, speaks for it */
    pid_t *children;
    size_t child_count;
    char *folder; /* of their sockets, until all have met */
} Launch;

/* Before any thread is started. `terms` are what the processes must agree on, and are added to.
 * Close it even if it fails. */
bool launch_open(Launch *launch, const Config *config, json_t *terms, Error *error);
void launch_close(Launch *launch);
