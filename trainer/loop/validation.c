#include "trainer/loop/validation.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "readers/sources/sources.h"
#include "trainer/checkpoint/held_weights.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"
#include "trainer/tasks/evaluate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void validation_close(Validation *validation)
{
    model_destroy(validation->saved_model);
}

/* A line for each label. */
static void log_result(const Learner *learner, const char *name, const json_t *result,
                       uint64_t step)
{
    const Model *model = learner->model;
    const json_t *labels = json_object_get(result, "labels");
    size_t lines = labels ? model->schema.labels : 1;
    for (size_t i = 0; i < lines; i++) {
        const char *label = labels ? schema_label_field(&model->schema, i)->name : NULL;
        Bytes line = {0};
        bytes_print(&line, "%s: ", name);
        training_task_append_metrics(&line, learner->settings->task, model, i,
                                     label ? json_object_get(labels, label) : result);
        if (label)
            bytes_print(&line, "for %s ", label);
        log_info("%son %" PRIu64 "%s examples at step %" PRIu64, line.data,
                 json_get_count(result, "examples"),
                 json_object_get(result, "synthetic") ? " synthetic" : "", step);
        bytes_free(&line);
    }
}

static bool report(const Validation *validation, const char *name, json_t *result, Error *error)
{
    const Learner *learner = validation->learner;
    uint64_t step = validation->saved_step ? validation->saved_step : learner->state->step;
    if (learner->lender) {
        char *title = string_format("challenger %s: %s", learner->name, name);
        log_result(learner, title, result, step);
        free(title);
        json_object_del(result, "deciles");
        return true;
    }
    log_result(learner, name, result, step);
    json_t *event = json_pack("{so ss}", "step", json_count(learner->state->step), "event", name);
    json_object_update(event, result);
    json_object_del(result, "deciles"); /* they are for the report, and not for the summary */
    history_add(validation->history, event);
    return jsonl_log_append_json(validation->log, event, error);
}

/* A user who points a shipped config at real training data may leave its generated dev and test. */
static bool is_unrelated(const Learner *learner, const Strings *names)
{
    return learner->settings->task->skips_synthetic_dev && !learner->state->synthetic &&
           !strncmp(names->items[0], source_synth.prefix, strlen(source_synth.prefix));
}

static json_t *measure(const Validation *validation, const Strings *names, Split split,
                       const char *prefix, Error *error)
{
    Learner *learner = validation->learner;
    Model *model = validation->saved_model ? validation->saved_model : learner->model;
    snapshots_note_inputs(validation->snapshots, NULL);
    Decoding decoding = model_decoding(model);
    LoaderOptions loading = loading_once(&decoding, names);
    loading.split = split;
    if (!validation->saved_model)
        return evaluate_for_job(model, &learner->pass, loading, prefix, error);

    Pass *pass = memory_allocate(1, sizeof *pass);
    tape_init(&pass->tape, model->device);
    json_t *result = evaluate_for_job(model, pass, loading, prefix, error);
    pass_free(pass);
    free(pass);
    return result;
}

bool validation_run(Validation *validation, HeldOut data, json_t *results, Error *error)
{
    const Config *config = validation->learner->settings->config;
    bool is_test = data == HELD_OUT_TEST, is_share = !is_test && config->data.dev_share > 0;
    const Strings *names = is_test ? &config->data.test : &config->data.dev;
    if (is_share)
        names = &config->data.train;
    if (!names->count || is_unrelated(validation->learner, names))
        return true;
    if (validation->coordinator && !coordinator_prepare_scoring(validation->coordinator, error))
        return false;

    const char *name = is_test ? "test" : "dev";
    Path prefix = path_join(config->job.output, is_test ? "test_" : "dev_");
    json_t *result = measure(validation, names, is_share ? SPLIT_DEV : SPLIT_ALL,
                             validation->learner->lender ? NULL : prefix.text, error);
    bool reported = result && report(validation, name, result, error);
    if (reported && results)
        json_object_set(results, name, result);
    json_decref(result);
    return reported;
}

/* Dense weights are simply overwritten. The learner's tables may have rows that the saved model
 * lacks, or be spread over processes, so a model with tables is loaded beside the learner's. */
static bool use_saved(Validation *validation, const char *folder, uint64_t *step, Error *error)
{
    Learner *learner = validation->learner;
    Model *model = learner->model;
    validation->coordinator = NULL;
    if (model_has_sparse_features(model)) {
        model =
            model_create(model->config, model->files, &(ModelOptions){0}, &learner->devices, error);
        validation->saved_model = model;
    }
    ModelDir dir = {0};
    bool loaded =
        model && model_dir_open(&dir, folder, false, error) && model_load(model, &dir, error);
    if (loaded && validation->saved_model) {
        loaded = metadata_follow_value_rules(dir.model, model, error);
        metadata_copy_layout(dir.model, model);
    }
    *step = validation->saved_step = json_get_count(dir.model, "step");
    model_dir_close(&dir);
    return loaded;
}

bool validation_use_final(Validation *validation, uint64_t *step, Error *error)
{
    const Snapshots *snapshots = validation->snapshots;
    const TrainState *state = validation->learner->state;
    bool is_damaged = state->best.damaged && state->best.damaged == state->best.retention.model;
    if (is_damaged || !held_weights_are_replaceable(snapshots))
        return use_saved(validation, snapshots->output->model.text, step, error);
    *step = output_model_step(snapshots->output, state->step, &state->best.retention);
    validation->saved_step = *step;
    validation->coordinator = NULL;
    return *step == state->step || held_weights_load(snapshots, *step, error);
}

/* A challenger is evaluated at the step of the champion's model/, if it had started by then. It is
 * read from the checkpoint unless this process has all its weights of that step. */
static bool evaluate_challenger(Validation *validation, Challenger *challenger, Error *error)
{
    const __typeof__(challenger->config.data) *data = &challenger->config.data;
    const Learner *learner = &challenger->learner;
    if (!learner_step(learner) || !(data->dev.count || data->dev_share > 0 || data->test.count))
        return true;
    uint64_t last = challenger->state.step, best = learner->lender->state->best.retention.model;
    uint64_t step = best > learner->first_step ? best : last;
    Path checkpoint = output_checkpoint(validation->snapshots->output, step);
    if ((challenger->strategy || step != last) &&
        !use_saved(validation, output_challenger(checkpoint.text, challenger->name).text, &step,
                   error))
        return false;
    challenger->held_out = json_object();
    return validation_run(validation, HELD_OUT_DEV, challenger->held_out, error) &&
           validation_run(validation, HELD_OUT_TEST, challenger->held_out, error);
}

void validation_run_challengers(const Validation *of_champion)
{
    const Challengers *challengers = of_champion->learner->challengers;
    for (size_t i = 0; i < challengers_count(challengers) && !signals_received(); i++) {
        Challenger *challenger = challengers_running(challengers, i);
        if (!challenger)
            continue;
        Validation validation = {.learner = &challenger->learner,
                                 .snapshots = of_champion->snapshots};
        Error error;
        if (!evaluate_challenger(&validation, challenger, &error) && !signals_received())
            log_warning("challenger %s was not evaluated: %s", challenger->name, error.message);
        validation_close(&validation);
    }
}
