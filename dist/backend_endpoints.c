/* Processes at listed addresses. The list comes from [dist], or from the environment variables that
 * PaddlePaddle's launcher sets. */
#include "dist/backend.h"

#include <string.h>

/* The config's value, or else the variable's, or else NULL. */
static const char *setting_or_variable(const char *given, const char *variable)
{
    const char *value = given ? given : getenv(variable);
    return value && *value ? value : NULL;
}

/* The list of endpoints: the parameter servers' if the process has a role, and otherwise the
 * trainers'. */
static const char *find_endpoints(const Config *config, const char **role)
{
    const __typeof__(config->dist) *dist = &config->dist;
    const char *servers = setting_or_variable(dist->endpoints, "PADDLE_PSERVERS_IP_PORT_LIST");
    const char *stated = dist->role ? CHOICE_NAME(DIST_ROLE_CHOICES, dist->role) : NULL;
    *role = servers ? setting_or_variable(stated, "TRAINING_ROLE") : stated;
    if (!*role && servers && backend_wants_servers(config))
        *role = "pserver";
    return *role ? servers : setting_or_variable(dist->endpoints, "PADDLE_TRAINER_ENDPOINTS");
}

static bool is_wanted(const Config *config)
{
    const char *role;
    return find_endpoints(config, &role) || role;
}

static bool find_endpoint(Launch *launch, const char *own, Error *error)
{
    for (launch->rank = 0; own && launch->rank < launch->endpoints.count; launch->rank++)
        if (!strcmp(launch->endpoints.items[launch->rank], own))
            return true;
    return error_usage(error, "--current_endpoint, which is %s, is not among the endpoints",
                       own ? own : "not given");
}

static bool assign_rank(Launch *launch, const Config *config, const char *endpoints,
                        const char *role, Error *error)
{
    const char *id = setting_or_variable(config->dist.trainer_id, "PADDLE_TRAINER_ID");
    strings_split(&launch->endpoints, endpoints, ',');
    uint32_t listed = (uint32_t)launch->endpoints.count;
    launch->servers = role ? listed : 0;
    if (!role)
        launch->trainers = listed;
    else if (config->dist.trainers)
        launch->trainers = (uint32_t)config->dist.trainers;
    else
        launch->trainers = MAXIMUM(backend_number(getenv("PADDLE_TRAINERS_NUM")), 1);
    launch->rank = launch->servers + backend_number(id);
    launch->gpu = getenv("FLAGS_selected_gpus") ? backend_number(getenv("FLAGS_selected_gpus"))
                                                : backend_number(id);
    if (role && !strcasecmp(role, "pserver")) {
        const char *host = getenv("POD_IP"), *port = getenv("PADDLE_PORT");
        char *own = host && port ? string_format("%s:%s", host, port) : NULL;
        const char *current = config->dist.current_endpoint ? config->dist.current_endpoint : own;
        if (!current && listed <= 1)
            current = endpoints;
        bool found = find_endpoint(launch, current, error);
        free(own);
        return found;
    }
    if (role && strcasecmp(role, "trainer") != 0)
        return error_usage(error, "TRAINING_ROLE is %s, and not TRAINER or PSERVER", role);
    if (!role && !id)
        return find_endpoint(
            launch, setting_or_variable(config->dist.current_endpoint, "PADDLE_CURRENT_ENDPOINT"),
            error);
    if ((id && id[strspn(id, "0123456789")]) || backend_number(id) >= launch->trainers)
        return error_usage(error, "the trainer's id is %s, and must be from 0 to %u", id,
                           launch->trainers - 1);
    return true;
}

static Transport *open_endpoints(Launch *launch, const Config *config, Error *error)
{
    const char *role, *endpoints = find_endpoints(config, &role);
    if (!endpoints)
        return error_usage(error, "--role needs --endpoints"), NULL;
    if (!role && backend_wants_servers(config))
        return error_usage(error, "dist.mode = %s needs parameter servers",
                           CHOICE_NAME(MODE_CHOICES, config->dist.mode)),
               NULL;
    return assign_rank(launch, config, endpoints, role, error)
               ? backend_open_zmq(launch, config, error)
               : NULL;
}

const Backend backend_endpoints = {"ZeroMQ", is_wanted, open_endpoints};
