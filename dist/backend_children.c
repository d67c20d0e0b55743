/* Processes that the first trainer forks itself. They connect through Unix sockets, in a folder
 * that only this user can enter. */
#include "dist/backend.h"

#include "dist/launcher_variables.h"
#include "pipeline/base/machine.h"

#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

static bool is_wanted(const Config *config)
{
    return config->dist.trainers > 1 || backend_wants_servers(config) ||
           config->dist.backend == BACKEND_NCCL;
}

static bool start_children(Launch *launch, const Config *config, Error *error)
{
    launch->trainers = (uint32_t)MAXIMUM(config->dist.trainers, 1);
    launch->rank = launch->servers =
        backend_wants_servers(config) ? (uint32_t)config->dist.servers : 0;
    uint32_t size = launch->servers + launch->trainers;
    char folder[] = "/tmp/pipeline-XXXXXX";
    if (!mkdtemp(folder))
        return error_system(error, "cannot create %s", folder);
    launch->folder = string_copy(folder);
    for (uint32_t rank = 0; rank < size; rank++) {
        char *path = string_format("%s/%u", folder, rank);
        strings_add(&launch->endpoints, path);
        free(path);
    }
    machine_share_with(size);
    launch->children = memory_allocate(size, sizeof(pid_t));
    for (uint32_t rank = 0; rank < size; rank++) {
        if (rank == launch->servers)
            continue;
        pid_t parent = getpid(), child = fork();
        if (child < 0)
            return error_system(error, "cannot start another process");
        if (child) {
            launch->children[launch->child_count++] = child;
            continue;
        }
        launch->is_child = true;
        launch->child_count = 0;
        launch->rank = rank;
        launch->gpu = rank - MINIMUM(rank, launch->servers);
        return !prctl(PR_SET_PDEATHSIG, SIGKILL) &&
               (getppid() == parent || error_set(error, "stopped"));
    }
    return true;
}

static Transport *open_children(Launch *launch, const Config *config, Error *error)
{
    if (!launcher_check_alone(error) || !start_children(launch, config, error))
        return NULL;
    return backend_open_zmq(launch, config, error);
}

const Backend backend_children = {"ZeroMQ", is_wanted, open_children};
