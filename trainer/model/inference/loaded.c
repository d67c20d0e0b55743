#include "trainer/model/inference/loaded.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "trainer/model/int8_layers.h"
#include "trainer/model/io/hf_shards.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/ensemble.h"
#include "trainer/model/text/foreign.h"
#include "trainer/model/text/model_config.h"
#include "trainer/model/text/pretrained.h"

#include <stdlib.h>
#include <string.h>

/* A model that another program wrote has no model.json. Its config.json names the class of its
 * head, which gives the task, unless the command has one. */
static bool configure_foreign(const ModelDir *dir, const char *folder, bool has_task,
                              Config *config, Error *error)
{
    json_t *settings = model_config_parse(dir->files, error);
    if (!settings || !foreign_check_settings(settings, error)) {
        json_decref(settings);
        return error_prefix(error, "%s", folder);
    }
    if (has_task) {
        json_decref(settings);
        return true;
    }
    const char *task = NULL;
    for (const Task *const *at = TASKS; *at; at++)
        if (!(*at)->claims_files && model_config_has_head(settings, *at))
            task = (*at)->name;
    for (const Task *const *at = TASKS; *at; at++)
        if ((*at)->claims_files && (*at)->claims_files(dir->files, task != NULL))
            task = (*at)->name;
    if (!task)
        foreign_refuse_headless(dir->files, settings, error);
    json_decref(settings);
    if (!task)
        return error_prefix(error, "%s", folder);
    return config_add(config, "job", "task", task, folder, error);
}

static bool names_task(const Strings *overrides)
{
    for (size_t i = 0; overrides && i < overrides->count; i++)
        if (!strncmp(overrides->items[i], "job.task=", strlen("job.task=")))
            return true;
    return false;
}

static bool configure(Config *config, const ModelDir *dir, const char *folder,
                      const Strings *overrides, Error *error)
{
    bool configured;
    if (dir->model)
        configured =
            metadata_configure(dir->model, path_join(folder, MODEL_JSON).text, config, error);
    else
        configured = configure_foreign(dir, folder, names_task(overrides), config, error);
    for (size_t i = 0; configured && overrides && i < overrides->count; i++)
        configured = config_override(config, overrides->items[i], error);
    return configured && task_resolve_config(config, error);
}

bool loaded_check_foreign(const char *folder, const char *name, const Strings *overrides,
                          Error *error)
{
    ModelDir dir = {.files = hf_files_read(folder, error)};
    Config config = {0};
    TextCodec codec = {0};
    ModelConfig shape;
    Schema schema = {0};
    bool is_usable = dir.files && configure(&config, &dir, name, overrides, error);
    if (is_usable && task_of(&config)->architecture &&
        !text_codec_open(&codec, &shape, &schema, dir.files, &config, error))
        is_usable = error_prefix(error, "%s", name);
    text_codec_close(&codec);
    schema_free(&schema);
    config_free(&config);
    model_dir_close(&dir);
    return is_usable;
}

static bool choose_cpu_for_int8(DeviceOptions *options, Error *error)
{
    if (options->device == DEVICE_CUDA) {
        error_usage(error, "score.precision = int8 runs only on the CPU, and job.device is cuda");
        return error_hint(error, "Set job.device = cpu, or use train.precision = fp16 on the GPU.");
    }
    options->device = DEVICE_CPU;
    return true;
}

static bool open_devices(LoadedModel *loaded, LoadOptions loading, bool is_text, Error *error)
{
    DeviceOptions options = model_device_options(&loaded->config, 0);
    if (loading.single_thread) {
        if (!loading.device || (loading.device->device == DEVICE_AUTO && !is_text))
            return devices_open_single(&loaded->devices, error);
        options = *loading.device;
        options.threads = 1;
    }
    if (loading.is_int8 && !choose_cpu_for_int8(&options, error))
        return false;
    return devices_open(&loaded->devices, options, error);
}

static bool load_weights(Model *model, const ModelDir *dir, const char *folder, Error *error)
{
    if (model->task->load)
        return model->task->load(model, dir, folder, error);
    return metadata_check(dir->model, model, error) && model_load(model, dir, error);
}

/* Opens a model's folder, whichever program wrote it. */
static bool open_folder(ModelDir *dir, const char *folder, Error *error)
{
    if (file_exists(path_join(folder, "config.json").text))
        return pretrained_open(dir, folder, error);
    return model_dir_open(dir, folder, false, error);
}

/* The member runs on the devices of the first model. */
static bool build_member(LoadedMember *member, LoadedModel *first, const ModelDir *dir,
                         const char *folder, LoadOptions loading, Error *error)
{
    if (!configure(&member->config, dir, folder, loading.overrides, error) ||
        !ensemble_check_files(first->model, &member->config, dir->files, error))
        return false;
    ModelOptions options = {.most_floats = model_dir_most_floats(dir)};
    for (const Model *before = first->model; before; before = before->next_member)
        options.memory_taken += model_host_memory(before);
    member->model = model_create(&member->config, dir->files, &options, &first->devices, error);
    if (!member->model || !ensemble_check_shape(first->model, member->model, error) ||
        !load_weights(member->model, dir, folder, error))
        return false;
    return !loading.is_int8 || model_quantize_layers(member->model, error);
}

static bool load_member(LoadedMember *member, LoadedModel *first, const char *name,
                        LoadOptions loading, Error *error)
{
    Path of_job = path_join(name, "model");
    const char *folder = file_exists(of_job.text) ? of_job.text : name;
    if (!file_exists(hf_weights_path(folder).text)) {
        error_usage(error, "there is no model in a local folder of that name");
        return error_hint(
            error, "Name a job's output folder or a model folder. Repeat the key for each member.");
    }
    ModelDir dir = {0};
    bool is_loaded = open_folder(&dir, folder, error) &&
                     build_member(member, first, &dir, folder, loading, error);
    model_dir_close(&dir);
    return is_loaded;
}

static bool load_ensemble(LoadedModel *loaded, LoadOptions loading, Error *error)
{
    const Strings *names = loading.ensemble ? loading.ensemble : &loaded->config.answer.ensemble;
    Model *last = loaded->model;
    if (!names->count || !last->task->scores_ensembles)
        return true;
    if (names->count >= MOST_MEMBERS)
        return error_usage(error, "answer.ensemble names %zu models, and the limit is %d",
                           names->count, MOST_MEMBERS - 1);
    loaded->members = memory_allocate(names->count, sizeof *loaded->members);
    for (size_t i = 0; i < names->count; i++) {
        LoadedMember *member = &loaded->members[loaded->member_count++];
        if (!load_member(member, loaded, names->items[i], loading, error))
            return error_prefix(error, "answer.ensemble = %s", names->items[i]);
        last = last->next_member = member->model;
    }
    return true;
}

static bool load(LoadedModel *loaded, const ModelDir *dir, const char *folder, LoadOptions loading,
                 Error *error)
{
    const json_t *published = json_object_get(dir->model, "published");
    if (json_is_true(json_object_get(published, "delta")))
        return error_usage(error, "%s is only a delta; name the folder that holds it", folder);
    Config *config = &loaded->config;
    if (!configure(config, dir, folder, loading.overrides, error))
        return false;
    bool is_text = json_object_size(dir->files) > 0;
    loading.is_int8 =
        is_text && (loading.is_int8 || config->score.precision == SCORE_PRECISION_INT8);
    if (!open_devices(loaded, loading, is_text, error))
        return false;

    /* Deltas are applied to a served table on the host. */
    ModelOptions options = {.most_floats = model_dir_most_floats(dir),
                            .row_precision = dir->precision,
                            .rows_on_host = loading.single_thread};
    Model *model = loaded->model =
        model_create(config, dir->files, &options, &loaded->devices, error);
    if (!model || !metadata_follow_value_rules(dir->model, model, error) ||
        !load_weights(model, dir, folder, error))
        return false;
    if (loading.is_int8 && !model_quantize_layers(model, error))
        return false;
    if (!load_ensemble(loaded, loading, error))
        return false;

    if (model->store && !model->store->plan->input.fields)
        return error_set(error, "%s lacks the tables of its [lookups]", folder);
    if (dir->model)
        metadata_copy_layout(dir->model, model);
    loaded->decoding = model_decoding(model);
    loaded->decoding.labels_optional = true;
    loaded->decoding.is_scored = true;
    loaded->decoding.columns = model->layout.columns.count ? &model->layout.columns : NULL;
    loaded->decoding.trained_values = model->knows_values ? &model->values : NULL;
    loaded->version =
        published ? json_get_count(published, "version") : json_get_count(dir->model, "step");
    loaded->checksum =
        json_object_get(published, "parent") ? json_get_bits(published, "parent") : dir->checksum;
    return true;
}

typedef struct OpenCall {
    LoadedModel *loaded;
    const char *folder;
    LoadOptions loading;
} OpenCall;

static bool open_and_load(void *argument, Error *error)
{
    const OpenCall *call = argument;
    ModelDir dir = {0};
    bool opened = open_folder(&dir, call->folder, error) &&
                  load(call->loaded, &dir, call->folder, call->loading, error);
    model_dir_close(&dir);
    return opened;
}

RunResult loaded_run(LoadedModel *loaded, Recoverable *function, void *argument, Error *error)
{
    return recovery_run(loaded->is_recoverable ? &loaded->resources : NULL, function, argument,
                        error);
}

LoadedModel *loaded_open(const char *folder, LoadOptions loading, Error *error)
{
    /* The struct outlives the caller's recovery point, so it is taken out of that point's record.
     */
    LoadedModel *loaded = memory_allocate(1, sizeof *loaded);
    recovery_remove((uintptr_t)loaded);
    pthread_mutex_init(&loaded->gpu_lock, NULL);
    loaded->is_recoverable = loading.single_thread;

    RunResult result =
        loaded_run(loaded, open_and_load, &(OpenCall){loaded, folder, loading}, error);
    if (result == RUN_SUCCEEDED)
        return loaded;
    if (result == RUN_INTERRUPTED) {
        resources_close(&loaded->resources);
        free(loaded);
        recovery_interrupt(error);
    }
    loaded_close(loaded);
    return NULL;
}

static bool destroy(void *argument, Error *error)
{
    (void)error;
    LoadedModel *loaded = argument;
    for (size_t i = 0; i < loaded->member_count; i++) {
        model_destroy(loaded->members[i].model);
        config_free(&loaded->members[i].config);
    }
    free(loaded->members);
    model_destroy(loaded->model);
    devices_close(&loaded->devices);
    config_free(&loaded->config);
    return true;
}

void loaded_close(LoadedModel *loaded)
{
    if (!loaded)
        return;
    if (loaded->gpu_scorer)
        loaded->close_gpu_scorer(loaded->gpu_scorer);
    Error ignored;
    loaded_run(loaded, destroy, loaded, &ignored);
    resources_close(&loaded->resources);
    free(loaded);
}
