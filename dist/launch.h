/* Finds this process's role and rank, from [dist] and from the environment that mpirun or
 * PaddlePaddle's launcher set, and connects it to the other processes. If only dist.trainers is
 * set, it forks them itself. */
#pragma once

#include "dist/messaging.h"
#include "pipeline/config/config.h"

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

/* Call it before any thread starts. `terms` holds the settings on which the processes must agree,
 * and this function adds to it. Call launch_close even if it fails. */
bool launch_open(Launch *launch, const Config *config, json_t *terms, Error *error);
void launch_close(Launch *launch);
