/* What the environment says about the launcher that started this process. */
#pragma once

#include "pipeline/base/error.h"

/* For a process that has found no others to join. It fails if mpirun, Slurm or torchrun started
 * several, since each would then train the whole job alone. */
bool launcher_check_alone(Error *error);
