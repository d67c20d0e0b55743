#include "dist/launcher_variables.h"

#include "dist/backend.h"
#include "pipeline/base/log.h"

static const char ALONE[] = "To run each process as a job of its own, set dist.backend = local.";

/* A batch script has the allocation's SLURM_NTASKS, but only srun starts that many processes. */
static bool is_batch_script(void)
{
    return getenv("SLURM_JOB_ID") && !backend_number(getenv("SLURM_PROCID"));
}

static bool check_slurm(Error *error)
{
    const char *variable = getenv("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS";
    uint32_t tasks = backend_number(getenv(variable));
    if (tasks < 2)
        return true;
    if (!getenv("SLURM_STEP_NUM_TASKS") && is_batch_script()) {
        log_warning("Slurm has allocated %u tasks, and only this one is running; to use them all, "
                    "start the program with srun --mpi=pmix",
                    tasks);
        return true;
    }
    error_usage(error, "%s is %u, but MPI does not connect this process to the others", variable,
                tasks);
    return error_hint(error, "Use srun --mpi=pmix, or give --endpoints and --trainer_id. %s",
                      ALONE);
}

bool launcher_check_alone(Error *error)
{
    static const char *const SIZES[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE"};
    if (backend_number(getenv("OMPI_COMM_WORLD_SIZE")) == 1)
        return true; /* mpirun -n 1 inherits the variables of a larger allocation */
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        uint32_t size = backend_number(getenv(SIZES[i]));
        if (size < 2)
            continue;
        error_usage(error, "%s is %u, but MPI does not connect this process to the others",
                    SIZES[i], size);
        return error_hint(error,
                          "Use the mpirun that the MPI plugin was built with, or give --endpoints "
                          "and --trainer_id. %s",
                          ALONE);
    }
    return check_slurm(error);
}
