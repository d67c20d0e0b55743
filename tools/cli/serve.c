#include "tools/cli/command.h"

#include "pipeline/base/log.h"
#include "pipeline/base/signals.h"
#include "readers/sources/hf_hub.h"
#include "trainer/serve/server.h"
#include "trainer/tasks/facts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static const char DEFAULT_ADDRESS[] = "127.0.0.1:8080";

/* Polling slows down after a failure, since each poll may then read a whole base. */
enum { POLL_MICROSECONDS = 20000, POLLS_SKIPPED_AFTER_FAILURE = 25 };

static void announce_base(HotReload *reload, uint64_t *known)
{
    uint64_t generation;
    const LoadedModel *loaded = hot_reload_acquire(reload, &generation);
    if (loaded && generation != *known) {
        const Model *model = loaded->model;
        Facts facts = facts_of_scoring("serve", model, NULL);
        if (!*known)
            scope_warn_overrides(model->config, &facts);
        bool has_ids = model_has_sparse_features(model), is_host = model->device->is_host;
        log_info("loaded version %" PRIu64 ", with %zu %s%s%s", loaded->version,
                 has_ids ? model_id_count(model) : model->parameter_count,
                 has_ids ? "ids" : "tensors", is_host ? "" : ", on ",
                 is_host ? "" : model->device->description);
    }
    *known = generation;
    hot_reload_release(reload);
}

/* Loads new versions until a signal arrives. Only a usage error on the first poll ends the server,
 * because a broken delta chain may still be repaired. */
static bool poll_versions(Server *server, HotReload *reload, const char *path, Error *error)
{
    uint64_t generation = 0;
    for (int skipped = 0, polls = 0; !signals_received(); usleep(POLL_MICROSECONDS)) {
        if (skipped-- > 0)
            continue;
        bool caught_up = hot_reload_poll(reload, false, error);
        if (!caught_up && !polls && error->kind == ERROR_USAGE)
            return false;
        announce_base(reload, &generation);
        if (!caught_up)
            log_once("warning: %s", error->message);
        else if (!polls && !generation)
            log_info("waiting for a model in %s", path);
        server_set_broken(server, !caught_up);
        skipped = caught_up ? 0 : POLLS_SKIPPED_AFTER_FAILURE;
        polls = 1;
    }
    return true;
}

static bool read_pin(const Config *config, uint64_t *pin, Error *error)
{
    const char *text = config->serve.pin;
    if (!text)
        return true;
    char *end;
    *pin = strtoull(text, &end, 10);
    if (!*pin || *end)
        return error_usage(error, "serve.pin: \"%s\" is not a version", text);
    return true;
}

static bool run(const Arguments *arguments, Error *error)
{
    const char *address = arguments_flag(arguments, "--listen");
    Path folder;
    if (!hf_hub_resolve(arguments->operands.items[0], true, &folder, error))
        return false;
    const char *path = folder.text;
    Config config = {0};
    uint64_t pin = 0;
    bool valid = arguments_config(arguments, &config, error) && read_pin(&config, &pin, error);
    DeviceOptions device = model_device_options(&config, 0);
    signals_catch();
    HotReload *reload =
        hot_reload_create(path, (LoadOptions){&arguments->overrides, true, &device}, true, pin);
    Server *server =
        valid ? server_open(&config, address ? address : DEFAULT_ADDRESS, reload, error) : NULL;
    bool served = server && poll_versions(server, reload, path, error);
    server_close(server);
    hot_reload_destroy(reload);
    config_free(&config);
    return served;
}

const Command command_serve = {
    "serve",
    "MODEL [--listen HOST:PORT] [-c FILE]",
    "Scores over HTTP, and follows what the job publishes. It listens on 127.0.0.1:8080.",
    {"--listen=", "-c="},
    1,
    1,
    run};
