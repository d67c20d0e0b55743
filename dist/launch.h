/* Finds this process's role and rank, from [dist] and from the environment that mpirun or
 * PaddlePaddle's launcher set, and connects it to the other processes. If only dist.trainers is
 * set, it forks them itself. */
#pragma once

#include "dist/backend.h"

/* Whether the job has several processes. */
bool launch_is_wanted(const Config *config);

/* Call it before any thread starts. `terms` holds the settings on which the processes must agree,
 * and this function adds to it. Call launch_close even if it fails. */
bool launch_open(Launch *launch, const Config *config, json_t *terms, Error *error);
void launch_close(Launch *launch);
