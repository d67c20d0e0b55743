#include "dist/launch.h"

#include "dist/launcher_variables.h"
#include "pipeline/base/files.h"
#include "pipeline/base/json.h"
#include "pipeline/base/log.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

/* A child that has not exited this many milliseconds after the Messenger closed is killed. */
enum { CHILD_EXIT_MILLISECONDS = 5000 };

#define LIST_BACKEND(name) &backend_##name,
static const Backend *const BACKENDS[] = {ALL_BACKENDS(LIST_BACKEND) NULL};

static void name_ranks(Launch *launch)
{
    for (uint32_t rank = 0; rank < launch->servers + launch->trainers; rank++) {
        Bytes name = {0};
        bool is_server = rank < launch->servers;
        bytes_print(&name, "%s %u", is_server ? "server" : "trainer",
                    is_server ? rank : rank - launch->servers);
        if (rank < launch->endpoints.count && *launch->endpoints.items[rank] != '/')
            bytes_print(&name, " (%s)", launch->endpoints.items[rank]);
        strings_add(&launch->names, name.data);
        bytes_free(&name);
    }
}

static bool join(Launch *launch, const Config *config, Transport *transport, json_t *terms,
                 Error *error)
{
    json_t *endpoints = json_array();
    for (size_t i = 0; i < launch->endpoints.count; i++)
        json_array_append_new(endpoints, json_text(launch->endpoints.items[i]));
    json_object_set_new(terms, "the endpoints and their order", endpoints);
    json_object_set_new(terms, "how many trainers there are", json_count(launch->trainers));
    json_object_set_new(terms, "how many servers there are", json_count(launch->servers));
    name_ranks(launch);
    if (launch->rank < launch->servers && !launch->children)
        log_info("%s is waiting for the others", launch->names.items[launch->rank]);
    bool is_ready = launch->rank >= launch->servers || !config->dist.ready_file ||
                    file_create(config->dist.ready_file, "", 0, error);
    /* The first trainer has no barrier timeout, because it evaluates alone and that may take
     * long. */
    MessengerSetup setup = {transport,
                            &launch->names,
                            terms,
                            is_ready ? config->dist.connect_timeout : 0,
                            config->dist.timeout,
                            launch->rank == launch->servers ? 0 : config->dist.barrier_timeout};
    launch->messenger = messenger_open(&setup);
    if (!is_ready)
        messenger_fail(launch->messenger, error);
    return is_ready && messenger_is_healthy(launch->messenger, error);
}

static const Backend *const *find_backend(const Config *config)
{
    const Backend *const *backend = BACKENDS;
    while (*backend && !(*backend)->is_wanted(config))
        backend++;
    return backend;
}

bool launch_is_wanted(const Config *config)
{
    return *find_backend(config) && config->dist.backend != BACKEND_LOCAL;
}

bool launch_open(Launch *launch, const Config *config, json_t *terms, Error *error)
{
    const Backend *const *backend = find_backend(config);
    *launch = (Launch){.trainers = 1};
    if (*backend && config->dist.backend == BACKEND_LOCAL)
        log_warning("dist.backend is local, so this process trains alone");
    if (config->dist.backend == BACKEND_LOCAL)
        return true;
    if (!*backend)
        return launcher_check_alone(error);
    launch->transport = (*backend)->transport;
    Transport *transport = (*backend)->open(launch, config, error);
    bool joined =
        transport && join(launch, config, transport, terms, error) &&
        (launch->trainers || error_usage(error, "parameter servers need at least two ranks"));
    Error ignored;
    if (launch->folder && !launch->is_child)
        path_remove(launch->folder, &ignored);
    return joined;
}

void launch_close(Launch *launch)
{
    int waited = launch->messenger ? 0 : CHILD_EXIT_MILLISECONDS;
    messenger_close(launch->messenger);
    for (size_t i = 0; i < launch->child_count; i++)
        for (; waitpid(launch->children[i], NULL, WNOHANG) == 0; usleep(1000))
            if (waited++ >= CHILD_EXIT_MILLISECONDS)
                kill(launch->children[i], SIGKILL);
    free(launch->children);
    free(launch->folder);
    strings_free(&launch->names);
    strings_free(&launch->endpoints);
}
