#include "tools/cli/command.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/signals.h"
#include "trainer/serve/model_source.h"
#include "trainer/serve/server.h"
#include "trainer/tasks/facts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static const char DEFAULT_ADDRESS[] = "127.0.0.1:8080";

/* Polling slows down after a failure, since each poll may then read a whole base. */
enum { POLL_MICROSECONDS = 20000, POLLS_SKIPPED_AFTER_FAILURE = 25 };

static const double STORE_POLL_SECONDS = 0.5;

/* The model's source, and when a store is next asked for news. */
typedef struct Origin {
    ModelSource source;
    const char *name;
    uint64_t pin;
    double patience, due;
    bool is_broken;
    Reminder reminder;
} Origin;

/* While the store is away, the last version stays in use. Returns false for a usage error. */
static bool poll_store(Origin *origin, Error *error)
{
    if (clock_seconds() < origin->due)
        return true;
    origin->is_broken =
        !model_source_update(&origin->source, false, origin->pin, origin->patience, error);
    if (origin->is_broken && origin->due == 0 && error->kind == ERROR_USAGE)
        return false;
    if (!origin->is_broken)
        origin->reminder = (Reminder){0};
    else if (reminder_is_due(&origin->reminder))
        log_warning("%s", error->message);
    origin->due = clock_seconds() + STORE_POLL_SECONDS;
    return true;
}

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
static bool poll_versions(Server *server, HotReload *reload, Origin *origin, Error *error)
{
    uint64_t generation = 0;
    for (int skipped = 0, polls = 0; !signals_received(); usleep(POLL_MICROSECONDS)) {
        if (skipped-- > 0)
            continue;
        if (!poll_store(origin, error))
            return false;
        bool caught_up = hot_reload_poll(reload, false, error);
        if (!caught_up && !polls && error->kind == ERROR_USAGE)
            return false;
        announce_base(reload, &generation);
        if (!caught_up)
            log_once("warning: %s", error->message);
        else if (!polls && !generation)
            log_info("waiting for a model in %s", origin->name);
        server_set_broken(server, !caught_up || origin->is_broken);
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
    Origin origin = {.name = arguments->operands.items[0]};
    if (!model_source_open(&origin.source, origin.name, &arguments->overrides, error))
        return false;
    const char *path = origin.source.folder.text;
    Config config = {0};
    uint64_t pin = 0;
    bool valid = arguments_config(arguments, &config, error) && read_pin(&config, &pin, error);
    DeviceOptions device = model_device_options(&config, 0);
    signals_catch();
    LoadOptions loading = {.overrides = &arguments->overrides,
                           .single_thread = true,
                           .device = &device,
                           .is_int8 = config.score.precision == SCORE_PRECISION_INT8,
                           .ensemble = &config.answer.ensemble};
    HotReload *reload = hot_reload_create(path, loading, true, pin);
    Server *server =
        valid ? server_open(&config, address ? address : DEFAULT_ADDRESS, reload, error) : NULL;
    origin.pin = pin;
    origin.patience = config.job.store_timeout;
    bool served = server && poll_versions(server, reload, &origin, error);
    server_close(server);
    hot_reload_destroy(reload);
    model_source_close(&origin.source);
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
