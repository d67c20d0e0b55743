#include "bindings/python/native/calls.h"

#include "dist/launch.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/stage_time.h"
#include "pipeline/loader/known_schemas.h"
#include "readers/arrow/load.h"
#include "readers/sources/frame.h"
#include "tools/cli/command.h"
#include "trainer/loop/train.h"
#include "trainer/model/inference/hot_reload.h"
#include "trainer/serve/model_source.h"
#include "trainer/tasks/evaluate.h"
#include "trainer/tasks/facts.h"

#include <stdlib.h>
#include <string.h>

/* A request's inputs, each under the name that a config would give it. */
typedef struct NamedInputs {
    Strings names;
    Frame *frames;
} NamedInputs;

typedef struct OpenModel {
    Strings overrides;
    HotReload *reload;
    Pass pass;
} OpenModel;

/* A process knows the schemas of one registry, and has one count of its stages' CPU time. */
static _Atomic bool is_registry_in_use;
static _Atomic int running_jobs;

void request_free_answer(Request *request)
{
    free(request->answer);
    request->answer = NULL;
}

static void answer_with_json(Request *request, json_t *value)
{
    Bytes text = {0};
    json_append(&text, value, false);
    json_decref(value);
    request->answer = text.data;
    request->answer_size = text.size;
}

/* Only a job must recognise a frame later, so only its frames are hashed. */
static bool open_inputs(NamedInputs *inputs, const Request *request, bool hashes, Error *error)
{
    for (size_t i = 0; i < request->input_count; i++) {
        const RequestInput *input = &request->inputs[i];
        if (!input->stream) {
            strings_add(&inputs->names, input->name);
            continue;
        }
        Frame *frame = memory_allocate(1, sizeof *frame);
        *frame = (Frame){.label = input->name, .next = inputs->frames};
        inputs->frames = frame;
        uint64_t id = i;
        if (!frame_import(frame, input->stream, error) ||
            (hashes && !frame_hash(frame, &id, error)))
            return false;
        frame_set_id(frame, id);
        strings_add(&inputs->names, frame->name);
    }
    return true;
}

static void close_inputs(NamedInputs *inputs)
{
    for (Frame *frame = inputs->frames, *next; frame; frame = next) {
        next = frame->next;
        frame_free(frame);
        free(frame);
    }
    strings_free(&inputs->names);
}

static void add_all(Strings *strings, const char *const *texts)
{
    for (; *texts; texts++)
        strings_add(strings, *texts);
}

static bool read_config(Config *config, const Request *request, Error *error)
{
    if (request->path)
        return config_read_file(config, request->path, error);
    if (request->text)
        return config_read_text(config, "config", request->text, strlen(request->text), error);
    for (const char *const *at = request->settings; *at; at += 3)
        if (!config_add(config, at[0], at[1], at[2], "config", error))
            return false;
    return true;
}

static bool configure(Config *config, const Request *request, const NamedInputs *inputs,
                      Error *error)
{
    Arguments arguments = {0};
    add_all(&arguments.overrides, request->overrides);
    for (size_t i = 0; i < request->input_count; i++) {
        char *override = string_format("%s=%s", request->inputs[i].key, inputs->names.items[i]);
        strings_add(&arguments.overrides, override);
        free(override);
    }
    bool is_configured =
        read_config(config, request, error) && arguments_config(&arguments, config, error);
    arguments_free(&arguments);
    config->frames = inputs->frames;
    return is_configured;
}

static bool run_job(Runner *runner, const Config *config, JobFlags flags, Error *error)
{
    if (launch_is_wanted(config)) {
        error_usage(error, "[dist] or the launcher asks for several processes, and a job in Python "
                           "is one process");
        return error_hint(error, "Use the `pipeline` command, or set dist.backend = local.");
    }
    if (config->data.registry && atomic_exchange(&is_registry_in_use, true))
        return error_usage(error, "another job in this process is using data.registry");
    if (!running_jobs++) {
        stage_restart();
        known_schemas_forget();
    } else if (config->data.registry) {
        known_schemas_forget();
    }

    Job *job = job_open(config, flags, error);
    bool is_trained = job && job_train(job, error);
    job_close(job, is_trained ? NULL : error);
    scope_warn_formats(config, &runner->formats, false);

    running_jobs--;
    if (config->data.registry)
        is_registry_in_use = false;
    return is_trained;
}

bool call_train(Runner *runner, void *argument, Error *error)
{
    Request *request = argument;
    JobFlags flags = {request->fresh, request->may_continue, request->from};
    NamedInputs inputs = {0};
    Config config = {0};
    bool is_trained = open_inputs(&inputs, request, true, error) &&
                      configure(&config, request, &inputs, error) &&
                      run_job(runner, &config, flags, error);
    if (is_trained) {
        request->answer = string_copy(config.job.output);
        request->answer_size = strlen(config.job.output);
    }
    config_free(&config);
    close_inputs(&inputs);
    return is_trained;
}

static json_t *describe_model(const Model *model)
{
    const char *missing_line = model->task->missing_line;
    json_t *labels = json_array();
    for (size_t label = 0; !missing_line && label < model->outputs; label++) {
        const Schema *schema = &model->schema;
        const char *name = label < schema->labels ? schema_label_field(schema, label)->name : "";
        json_array_append_new(labels, json_text(name));
    }
    return json_pack("{ss so sb}", "task", model->task->name, "labels", labels, "is_json",
                     string_equals(missing_line, "null\n"));
}

/* The model is never refreshed, so a copy from an object store is deleted at once. */
static bool load_model(OpenModel *open, const char *name, Error *error)
{
    ModelSource source;
    if (!model_source_open(&source, name, &open->overrides, error))
        return false;
    open->reload = hot_reload_create(source.folder.text,
                                     (LoadOptions){.overrides = &open->overrides}, false, 0);
    bool is_loaded = model_source_fetch(&source, &open->overrides, error) &&
                     hot_reload_poll(open->reload, true, error);
    model_source_close(&source);
    return is_loaded;
}

bool call_load(Runner *runner, void *argument, Error *error)
{
    Request *request = argument;
    OpenModel *open = runner->model = memory_allocate(1, sizeof *open);
    add_all(&open->overrides, request->overrides);
    if (!load_model(open, request->path, error))
        return false;
    const LoadedModel *loaded = hot_reload_acquire(open->reload, NULL);
    tape_init(&open->pass.tape, loaded->devices.chosen);
    answer_with_json(request, describe_model(loaded->model));
    hot_reload_release(open->reload);
    return true;
}

bool call_unload(Runner *runner, void *argument, Error *error)
{
    (void)argument, (void)error;
    OpenModel *open = runner->model;
    if (!open)
        return true;
    if (open->pass.tape.device)
        pass_free(&open->pass);
    hot_reload_destroy(open->reload);
    strings_free(&open->overrides);
    free(open);
    runner->model = NULL;
    return true;
}

typedef bool Scoring(Request *request, Model *model, Pass *pass, LoaderOptions loading,
                     Error *error);

static bool score(Runner *runner, Request *request, const char *command, Scoring *act, Error *error)
{
    OpenModel *open = runner->model;
    NamedInputs inputs = {0};
    bool is_scored = open_inputs(&inputs, request, false, error);
    if (is_scored) {
        LoadedModel *loaded = hot_reload_acquire(open->reload, NULL);
        loaded->config.frames = inputs.frames;
        Facts facts = facts_of_scoring(command, loaded->model, &inputs.names);
        scope_warn_overrides(&loaded->config, &facts);
        is_scored = act(request, loaded->model, &open->pass,
                        loading_once(&loaded->decoding, &inputs.names), error);
        scope_warn_formats(&loaded->config, &runner->formats, true);
        loaded->config.frames = NULL;
        hot_reload_release(open->reload);
    }
    close_inputs(&inputs);
    return is_scored;
}

static size_t count_empty_frames(const Config *config)
{
    size_t count = 0;
    for (const Frame *frame = config->frames; frame; frame = frame->next)
        count += !frame->rows;
    return count;
}

/* Inputs without records are an error, but a filter may well leave a frame empty. */
static bool answer_with_predictions(Request *request, Model *model, Pass *pass,
                                    LoaderOptions loading, Error *error)
{
    if (count_empty_frames(model->config) == request->input_count)
        return true;
    Predictions all = {0};
    bool is_scored = predict_to_memory(model, pass, loading, &all, error);
    if (all.width) {
        request->answer = all.probabilities;
        request->answer_size = all.count * all.width * sizeof(float);
        all.probabilities = NULL;
    } else {
        request->answer = all.lines.data;
        request->answer_size = all.lines.size;
        all.lines = (Bytes){0};
    }
    predictions_free(&all);
    return is_scored;
}

static bool answer_with_metrics(Request *request, Model *model, Pass *pass, LoaderOptions loading,
                                Error *error)
{
    json_t *metrics = evaluate_to_answer_folder(model, pass, loading, error);
    if (!metrics)
        return false;
    answer_with_json(request, metrics);
    return true;
}

bool call_predict(Runner *runner, void *argument, Error *error)
{
    return score(runner, argument, "predict", answer_with_predictions, error);
}

bool call_evaluate(Runner *runner, void *argument, Error *error)
{
    return score(runner, argument, "eval", answer_with_metrics, error);
}

void calls_shut_down(void)
{
    arrow_shut_down();
}
