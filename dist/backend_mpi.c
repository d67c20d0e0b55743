/* The ranks that mpirun or srun started. */
#include "dist/backend.h"

#include "dist/launcher_variables.h"
#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/plugin.h"

#include <unistd.h>

static bool is_wanted(const Config *config)
{
    return config->dist.backend == BACKEND_MPI ||
           backend_number(getenv("OMPI_COMM_WORLD_SIZE")) > 1 ||
           backend_number(getenv("PMI_SIZE")) > 1 ||
           (getenv("PMIX_RANK") && backend_number(getenv("SLURM_STEP_NUM_TASKS")) > 1);
}

static Transport *open_mpi(Launch *launch, const Config *config, Error *error)
{
    MpiPluginOpen *open =
        (MpiPluginOpen *)plugin_load(plugin_path("pipeline-mpi.so").text, MPI_PLUGIN_ENTRY, error);
    if (!open)
        return error_hint(error, "Build it with mpicc on the path."), NULL;
    bool has_servers = backend_wants_servers(config);
    uint32_t local_ranks = 1;
    Transport *transport =
        open(DIST_PLUGIN_VERSION, has_servers, &launch->gpu, &local_ranks, error);
    if (!transport)
        return NULL;
    if (transport->size == 1 && !launcher_check_alone(error)) {
        transport->close(transport, true);
        return NULL;
    }
    launch->rank = transport->rank;
    if (config->dist.backend == BACKEND_ZMQ && !launch->rank)
        log_warning("dist.backend = zmq needs --endpoints here, so MPI carries the messages");
    launch->servers = has_servers ? (transport->size + 1) / 2 : 0;
    launch->trainers = transport->size - launch->servers;
    launch->gpu /= has_servers ? 2 : 1;

    uint64_t cores_per_rank = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) / local_ranks;
    if (machine_cores() == 1 && MAXIMUM(cores_per_rank, config->job.threads) > 1 && !launch->rank)
        log_warning("the launcher has bound all of each rank's threads to one core; give mpirun "
                    "--bind-to none, or srun --cpus-per-task");
    machine_share_with(local_ranks);
    return transport;
}

const Backend backend_mpi = {"MPI", is_wanted, open_mpi};
