#include "trainer/model/inference/loaded.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/text/model_config.h"
#include "trainer/model/text/pretrained.h"

#include <stdlib.h>

/* A model that another program wrote is known by its head. */
static bool configure_foreign(const ModelDir *dir, const char *folder, Config *config, Error *error)
{
    json_t *settings = model_config_parse(dir->files, error);
    const char *task = NULL;
    for (const Task *const *at = TASKS; *at; at++)
        if (model_config_has_head(settings, *at))
            task = (*at)->name;
    if (settings && !task) {
        error_usage(error, "the model has no head for classes or for answers");
        error_hint(error, "Finetune it first, with model.init.");
    }
    json_decref(settings);
    return task ? config_add(config, "job", "task", task, folder, error)
                : error_prefix(error, "%s", folder);
}

static bool load_weights(Model *model, const ModelDir *dir, const char *folder, Error *error)
{
    if (model->task->load)
        return model->task->load(model, dir, folder, error);
    return metadata_check(dir->model, model, error) && model_import(model, dir, error);
}

static bool load(Loaded *loaded, const ModelDir *dir, const char *folder, Loading loading,
                 Error *error)
{
    Config *config = &loaded->config;
    bool configured =
        dir->model
            ? metadata_configure(dir->model, path_join(folder, MODEL_JSON).text, config, error)
            : configure_foreign(dir, folder, config, error);
    for (size_t i = 0; configured && loading.overrides && i < loading.overrides->count; i++)
        configured = config_override(config, loading.overrides->items[i], error);
    if (!configured || !task_resolve_config(config, error) ||
        !(loading.single_thread
              ? devices_open_single(&loaded->devices, error)
              : devices_open(&loaded->devices, model_device_options(config, 0), error)))
        return false;
    Model *model = loaded->model =
        model_create(config, dir->files, &(ModelOptions){.most_floats = model_dir_most_floats(dir)},
                     &loaded->devices, error);
    if (!model || !load_weights(model, dir, folder, error))
        return false;

    metadata_take_layout(dir->model, model);
    loaded->decoding = model_decoding(model);
    loaded->decoding.labels_optional = true;
    loaded->decoding.is_scored = true;
    loaded->decoding.columns = model->columns.count ? &model->columns : NULL;
    loaded->decoding.usual_format = model->format;
    const json_t *published = json_object_get(dir->model, "published");
    loaded->version =
        published ? json_get_count(published, "version") : json_get_count(dir->model, "step");
    loaded->checksum =
        json_object_get(published, "parent") ? json_get_bits(published, "parent") : dir->checksum;
    return true;
}

Loaded *loaded_open(const char *folder, Loading loading, Error *error)
{
    Loaded *loaded = memory_allocate(1, sizeof *loaded);
    ModelDir dir = {0};
    bool opened = (file_exists(path_join(folder, "config.json").text)
                       ? pretrained_open(&dir, folder, error)
                       : model_dir_open(&dir, folder, false, error));
    if (opened && json_is_true(json_object_get(json_object_get(dir.model, "published"), "delta")))
        opened = error_usage(error, "%s is only a delta; name the folder that holds it", folder);
    opened = opened && load(loaded, &dir, folder, loading, error);
    model_dir_close(&dir);
    if (opened)
        return loaded;
    loaded_close(loaded);
    return NULL;
}

void loaded_close(Loaded *loaded)
{
    if (!loaded)
        return;
    model_destroy(loaded->model);
    devices_close(&loaded->devices);
    config_free(&loaded->config);
    free(loaded);
}
