#include "trainer/loop/challenger_setup.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/distributed/startup.h"
#include "trainer/distributed/worker_step.h"
#include "trainer/model/io/metadata.h"
#include "trainer/tasks/facts.h"

#include <inttypes.h>
#include <stdlib.h>

/* An automatic table.max_memory must come to at least this. */
enum { SMALLEST_TABLE = 1 << 20 };

static bool has_feature_state(const Config *config)
{
    Schema schema = {0};
    bool has_state = false, is_built = schema_build(&schema, config, &(Error){0});
    for (size_t i = 0; is_built && i < schema.count; i++)
        has_state |= schema.fields[i].derived && derived_has_state(schema.fields[i].derived);
    schema_free(&schema);
    return has_state;
}

static bool derive(const Config *config, const char *name, Config *derived, Error *error)
{
    challenger_config_derive(config, name, derived);
    derived->frames = config->frames;
    return task_resolve_config(derived, error) &&
           challenger_config_check(config, derived, name, has_feature_state(config), error);
}

static bool add_challenger(Challengers *challengers, const Config *config, const char *name,
                           JobFlags flags, Error *error)
{
    Challenger *challenger = memory_allocate(1, sizeof *challenger);
    bool is_derived = derive(config, name, &challenger->config, error);
    if (!is_derived || !challenger->config.challenger.enabled) {
        config_free(&challenger->config);
        free(challenger);
        return is_derived;
    }
    challenger->name = name;
    challenger->settings = job_settings(&challenger->config, flags);
    challenger_config_mark_own(&challenger->config, name);
    challengers->items[challengers->count++] = challenger;
    return true;
}

static bool find_champion(Challengers *challengers, const Config *config, Error *error)
{
    const char *wanted = config->job.champion ? config->job.champion : BASE_MODEL;
    for (size_t i = 0; i < challengers->names.count; i++)
        if (!strcmp(challengers->names.items[i], wanted))
            challengers->champion_name = challengers->names.items[i];
    if (challengers->champion_name)
        return derive(config, wanted, &challengers->champion_config, error);
    error_usage(error, "job.champion is %s, and the config has no [challenger %s]", wanted, wanted);
    return error_hint(error, "Keep that section for as long as job.champion names it.");
}

/* The tables whose limit is auto have equal shares of what the others leave. */
static bool divide_memory(Challengers *challengers, Error *error)
{
    double limited = 0, automatic = 0, machine = (double)machine_memory();
    for (size_t i = 0; i <= challengers->count; i++) {
        const Config *config =
            i ? &challengers->items[i - 1]->config : &challengers->champion_config;
        limited += (double)config->table.max_memory;
        automatic += !config->table.max_memory;
    }
    double usual = (double)learner_usual_table_memory(), left = usual - limited;
    challengers->table_share = automatic > 0 ? left / automatic / usual : 1;
    if (!challengers->count ||
        (automatic > 0 ? left >= automatic * SMALLEST_TABLE : limited <= machine))
        return true;
    error_usage(
        error,
        "table.max_memory is for each of the %zu models, and comes to %.0f MB, which leaves "
        "too little of the %.0f MB that this process may use",
        challengers->count + 1, limited / (1 << 20), machine / (1 << 20));
    return error_hint(error, "Lower table.max_memory, for the job or in a [challenger NAME].");
}

static bool has_shared_keys(const Config *config)
{
    for (size_t i = 0; i < config->setting_count; i++)
        if (!strcmp(config->settings[i].section, CHALLENGER_SECTION) && *config->settings[i].value)
            return true;
    return false;
}

bool challengers_configure(Challengers **result, const Config *config, JobFlags flags, Error *error)
{
    Challengers *challengers = *result = memory_allocate(1, sizeof *challengers);
    if (!challenger_config_list(config, &challengers->names, error))
        return false;
    if (challengers->names.count == 1 && has_shared_keys(config))
        log_warning("the keys of [challenger] have no effect without a [challenger NAME]");
    if (challengers->names.count == 1 && !config->job.champion) {
        challengers_free(challengers);
        *result = NULL;
        return true;
    }
    if (!find_champion(challengers, config, error))
        return false;
    for (size_t i = 0; i < challengers->names.count; i++) {
        const char *name = challengers->names.items[i];
        if (name != challengers->champion_name &&
            !add_challenger(challengers, config, name, flags, error))
            return false;
    }
    return divide_memory(challengers, error);
}

void challengers_attach(Challengers *challengers, Learner *champion, ProcessGroup *processes,
                        bool is_endless, bool is_unrepeatable)
{
    if (!challengers)
        return;
    challengers->champion = champion;
    challengers->processes = processes;
    challengers->is_endless = is_endless;
    challengers->is_unrepeatable = is_unrepeatable;
    champion->name = challengers->champion_name;
    champion->challengers = challengers->count ? challengers : NULL;
}

void challengers_limit_memory(const Challengers *challengers, const Config *config,
                              ModelOptions *options)
{
    if (challengers && !config->table.max_memory)
        options->policy.row_share = challengers->table_share;
}

static bool has_name(const Challengers *challengers, const char *name)
{
    for (size_t i = 0; challengers && i < challengers->names.count; i++)
        if (!strcmp(challengers->names.items[i], name))
            return true;
    return false;
}

/* If the section of the checkpoint's champion is gone, the user has moved its settings into the
 * job's own, so the base model continues from that champion. */
bool challengers_promote(const Challengers *challengers, Checkpoint *found, Error *error)
{
    const char *wanted = challengers ? challengers->champion_name : BASE_MODEL;
    const char *saved = checkpoint_champion(found);
    if (!found->dir.state || !strcmp(saved, wanted))
        return true;
    if (!strcmp(wanted, BASE_MODEL) && !has_name(challengers, saved)) {
        log_info("the config no longer has [challenger %s], so the job's own model goes on from "
                 "that champion's weights",
                 saved);
        return true;
    }
    if (!checkpoint_challenger(found, wanted)) {
        error_usage(error, "job.champion: %s has no challenger %s to take the place of %s",
                    found->folder.text, wanted, saved);
        return error_hint(error, "Set job.champion = %s until %s has trained as a challenger.",
                          saved, wanted);
    }
    log_info("%s is promoted, and takes the place of %s as the champion", wanted, saved);
    checkpoint_promote(found, wanted);
    return true;
}

static void warn_of_unused_settings(const Challenger *challenger)
{
    Facts facts = facts_of_config(&challenger->config);
    learner_add_facts(&challenger->learner, &facts);
    scope_warn_challenger(&challenger->config, &facts, challenger->name);
}

static double host_memory_taken(const Challengers *challengers)
{
    double bytes = model_host_memory(challengers->champion->model);
    for (size_t i = 0; i < challengers->count; i++)
        if (challengers->items[i]->learner.model)
            bytes += model_host_memory(challengers->items[i]->learner.model);
    return bytes;
}

static bool build(Challengers *challengers, Challenger *challenger, json_t *files, Error *error)
{
    const TrainingTask *task = challenger->settings.task;
    ProcessGroup *processes = challengers->processes;
    Learner *learner = &challenger->learner;
    *learner = (Learner){&challenger->settings, &challenger->state, .name = challenger->name,
                         .lender = challengers->champion};
    for (size_t i = 0; i < challengers->count; i++)
        if (challengers->items[i] == challenger)
            learner->number = i + 1;
    if (task->check_settings && !task->check_settings(&challenger->config, error))
        return false;
    if (!learner_open(learner, 0, error))
        return false;
    ModelOptions options = learner_model_options(learner, challengers->is_endless);
    options.memory_taken = host_memory_taken(challengers);
    challengers_limit_memory(challengers, &challenger->config, &options);
    if (processes)
        startup_divide_model(processes, &learner->optimizer, &options);
    if (!learner_create_model(learner, files, &options, error))
        return false;
    if (task->check_challenger &&
        !task->check_challenger(challengers->champion->model, learner->model, error))
        return false;
    if (processes && !startup_prepare_model(processes, learner->model, error))
        return false;
    json_t *champion = metadata_of(challengers->champion->model);
    bool follows = metadata_follow_value_rules(champion, learner->model, error);
    json_decref(champion);
    return follows;
}

/* `resumed` is the challenger's folder in a checkpoint, or NULL. */
static bool build_on_leader(Challengers *challengers, Challenger *challenger,
                            const ModelDir *resumed, Error *error)
{
    const TrainingTask *task = challenger->settings.task;
    json_t *files = NULL;
    if (task->model_files &&
        !(files = task->model_files(&challenger->config, resumed, "its checkpoint", error)))
        return false;
    bool is_built = build(challengers, challenger, files, error);
    json_decref(files);
    return is_built;
}

static bool restore(const Challengers *challengers, Challenger *challenger, const Checkpoint *found,
                    Error *error)
{
    Checkpoint own = {.folder = output_challenger(found->folder.text, challenger->name),
                      .dir = *checkpoint_challenger(found, challenger->name)};
    bool restored = checkpoint_restore(&own, &challenger->learner, &challenger->state,
                                       process_group_is_leader(challengers->processes), error);
    challenger->state.best = (BestCheckpoint){0};
    json_decref(challenger->state.guard.trips);
    challenger->state.guard = (GuardState){0};
    return restored;
}

static bool initialise(const Challengers *challengers, Challenger *challenger, Error *error)
{
    const TrainingTask *task = challenger->settings.task;
    Learner *learner = &challenger->learner;
    memset(&challenger->state, 0, sizeof challenger->state);
    challenger->state.step = challengers->champion->state->step;
    learner_set_first_step(learner, challenger->state.step);
    return !task->initialise || task->initialise(learner->model, &learner->devices, error);
}

/* The model has its weights. */
static bool join_champion(const Challengers *challengers, Challenger *challenger, Error *error)
{
    Learner *learner = &challenger->learner;
    challenger->settings.task = training_task_of_model(learner->model);
    store_destroy(learner->model->store);
    learner->model->store = challengers->champion->model->store;
    if (!challengers->processes || process_group_is_server(challengers->processes))
        return true;
    Strategy *strategy = challenger->strategy =
        strategy_open(learner, challengers->processes, error);
    if (strategy && strategy->start)
        strategy->start(strategy);
    return strategy;
}

/* A challenger that cannot go on from the checkpoint starts over, where a job would be refused. It
 * sets `is_restored` if it can go on. */
static bool try_to_restore(Challengers *challengers, Challenger *challenger,
                           const Checkpoint *found, Error *error)
{
    const ModelDir *dir = checkpoint_challenger(found, challenger->name);
    Error difference;
    bool has_same_shape = metadata_check(dir->model, challenger->learner.model, &difference);
    if (has_same_shape || challenger->settings.flags.may_continue) {
        challenger->is_restored = restore(challengers, challenger, found, error);
        if (challenger->is_restored || has_same_shape || error->kind != ERROR_USAGE)
            return challenger->is_restored;
        *error = (Error){0};
    }
    log_warning("challenger %s starts over: %s", challenger->name, difference.message);
    learner_close(&challenger->learner);
    return build_on_leader(challengers, challenger, NULL, error);
}

static bool resume_comparison(Challenger *challenger, const Checkpoint *found, const json_t *saved,
                              Error *error)
{
    if (json_equal(json_object_get(saved, "compared"), challenger->compared))
        return challenger_files_read_comparisons(
            &checkpoint_challenger(found, challenger->name)->optimizer, challenger, error);
    log_info(
        "challenger %s keeps its weights, and its comparison starts again because the champion "
        "or a setting has changed",
        challenger->name);
    return true;
}

static bool plan_schedule(const Challengers *challengers, Challenger *challenger, Error *error)
{
    Learner *learner = &challenger->learner;
    if (optimizer_lacks_length(&learner->optimizer) && !challengers->is_unrepeatable) {
        uint64_t steps = 0;
        if (!challenger->settings.task->scan_data(learner->model, &steps, error))
            return false;
        learner->optimizer.length = steps * challenger->config.train.epochs;
    }
    learner_renew_schedule(learner);
    return true;
}

static bool stays_stopped(Challenger *challenger, const json_t *saved)
{
    const json_t *then = json_object_get(json_object_get(saved, "compared"), "challenger");
    if (!json_equal(then, json_object_get(challenger->compared, "challenger")))
        return false;
    challenger->diverged_at = json_get_count(saved, "diverged_at");
    challenger->is_stopped = challenger->diverged_at > 0;
    if (challenger->is_stopped)
        log_warning("challenger %s diverged by step %" PRIu64 ", and stays stopped until its "
                    "settings change",
                    challenger->name, challenger->diverged_at);
    return challenger->is_stopped;
}

static bool start(Challengers *challengers, Challenger *challenger, const Checkpoint *found,
                  Error *error)
{
    const char *name = challenger->name;
    const json_t *saved = json_object_get(json_object_get(found->dir.state, "challengers"), name);
    challenger->compared =
        json_pack("{so so ss}", "challenger", challenger_config_describe(&challenger->config),
                  "champion", challenger_config_describe(&challengers->champion_config),
                  "champion_name", challengers->champion_name);
    if (stays_stopped(challenger, saved))
        return true;
    if (!build_on_leader(challengers, challenger, checkpoint_challenger(found, name), error))
        return false;
    warn_of_unused_settings(challenger);
    if (checkpoint_challenger(found, name) &&
        !try_to_restore(challengers, challenger, found, error))
        return false;
    if (challenger->is_restored ? !resume_comparison(challenger, found, saved, error)
                                : !initialise(challengers, challenger, error))
        return false;
    if (!plan_schedule(challengers, challenger, error))
        return false;
    if (!challenger->is_restored)
        log_info("challenger %s starts at step %" PRIu64 ", as %s", name, challenger->state.step,
                 challenger->learner.model->type);
    return join_champion(challengers, challenger, error);
}

static void log_removed(const Challengers *challengers, const Checkpoint *found)
{
    for (size_t i = 0; i < found->challenger_count; i++) {
        bool is_kept = false;
        for (size_t j = 0; j < challengers_count(challengers); j++)
            is_kept |= !strcmp(challengers->items[j]->name, found->challengers[i].name);
        if (!is_kept)
            log_info("challenger %s is removed: the next checkpoint will not have it",
                     found->challengers[i].name);
    }
}

bool challengers_start(Challengers *challengers, const Checkpoint *found, Error *error)
{
    log_removed(challengers, found);
    for (size_t i = 0; i < challengers_count(challengers); i++)
        if (!start(challengers, challengers->items[i], found, error))
            return error_prefix(error, "challenger %s", challengers->items[i]->name);
    return challengers_restart_log(challengers, error);
}

void challengers_announce(const Challengers *challengers)
{
    if (!challengers)
        return;
    json_t *starts = json_object();
    for (size_t i = 0; i < challengers->count; i++) {
        const Challenger *challenger = challengers->items[i];
        const Model *model = challenger->learner.model;
        json_object_set_new(starts, challenger->name,
                            json_pack("{sb so so so*}", "is_restored", challenger->is_restored,
                                      "schedule_origin",
                                      json_count(challenger->learner.optimizer.origin),
                                      "diverged_at", json_count(challenger->diverged_at), "model",
                                      model ? metadata_of(model) : NULL));
    }
    Bytes frame = wire_begin();
    size_t envelope = frame.size;
    wire_put_json(&frame, starts);
    process_group_order(challengers->processes, challengers->processes->all, ORDER_START,
                        frame.data + envelope, frame.size - envelope);
    bytes_free(&frame);
    json_decref(starts);
    for (size_t i = 0; i < challengers->count; i++) {
        const Learner *learner = &challengers->items[i]->learner;
        if (learner->model)
            startup_send_files(challengers->processes, learner->model->files,
                               learner->optimizer.length);
    }
}

static bool follow(Challengers *challengers, Challenger *challenger, const Checkpoint *found,
                   const json_t *told, Error *error)
{
    challenger->diverged_at = json_get_count(told, "diverged_at");
    challenger->is_stopped = challenger->diverged_at > 0;
    challenger->is_restored = json_is_true(json_object_get(told, "is_restored"));
    if (!told || (challenger->is_restored && !checkpoint_challenger(found, challenger->name)))
        return error_usage(error, "the first trainer has other challengers than this process");
    if (challenger->is_stopped)
        return true;
    uint64_t length;
    json_t *files = startup_await_files(challengers->processes, &length, error);
    bool is_built = files && build(challengers, challenger,
                                   challenger->settings.task->model_files ? files : NULL, error);
    json_decref(files);
    if (!is_built)
        return false;
    Model *model = challenger->learner.model;
    if (model->task->recall && !model->task->recall(model, json_object_get(told, "model"), error))
        return false;
    if (challenger->is_restored ? !restore(challengers, challenger, found, error)
                                : !initialise(challengers, challenger, error))
        return false;
    challenger->learner.optimizer.length = length;
    challenger->learner.optimizer.origin = json_get_count(told, "schedule_origin");
    return join_champion(challengers, challenger, error);
}

bool challengers_follow(Challengers *challengers, const Checkpoint *found, Error *error)
{
    if (!challengers)
        return true;
    ProcessGroup *processes = challengers->processes;
    Message order;
    if (!process_group_take(processes, processes->leader, ORDER_START, &order, error))
        return false;
    json_t *starts = wire_get_json(&order);
    bool follows = process_group_finish(processes, &order, error);
    for (size_t i = 0; follows && i < challengers->count; i++) {
        Challenger *challenger = challengers->items[i];
        if (!follow(challengers, challenger, found, json_object_get(starts, challenger->name),
                    error))
            follows = error_prefix(error, "challenger %s", challenger->name);
    }
    json_decref(starts);
    return follows && challengers_restart_log(challengers, error);
}

void challengers_close_strategies(Challengers *challengers)
{
    for (size_t i = 0; i < challengers_count(challengers); i++) {
        Strategy *strategy = challengers->items[i]->strategy;
        if (strategy)
            strategy->close(strategy);
    }
}

void challengers_close(Challengers *challengers)
{
    for (size_t i = 0; i < challengers_count(challengers); i++)
        if (challengers->items[i]->learner.lender)
            learner_close(&challengers->items[i]->learner);
    if (challengers && challengers->log.on_device) {
        Device *device = challengers->champion->devices.chosen;
        device->release(device, challengers->log.on_device);
    }
}

void challengers_free(Challengers *challengers)
{
    if (!challengers)
        return;
    for (size_t i = 0; i < challengers->count; i++) {
        json_decref(challengers->items[i]->compared);
        json_decref(challengers->items[i]->held_out);
        config_free(&challengers->items[i]->config);
        free(challengers->items[i]);
    }
    free(challengers->log.entries);
    free(challengers->log.batches);
    config_free(&challengers->champion_config);
    strings_free(&challengers->names);
    free(challengers);
}
