#include "trainer/model/inference/loaded.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/model/text/text.h"

#include <stdlib.h>

/* A model that another program wrote is known by its head. */
static bool configure_foreign(const ModelDir *dir, const char *folder, Config *config, Error *error)
{
    json_t *settings = model_config_parse(dir->files, error);
    const char *task = model_config_task(settings);
    if (settings && !task) {
        error_usage(error, "the model has no head for classes or for answers");
        error_hint(error, "Finetune it first, with model.init.");
    }
    json_decref(settings);
    return task ? config_add(config, "job", "task", task, folder, error)
                : error_prefix(error, "%s", folder);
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
    if (!configured || !config_resolve(config, error) ||
        !(loading.single_thread
              ? devices_open_single(&loaded->devices, error)
              : devices_open(&loaded->devices, model_device_options(config, 0), error)))
        return false;
    Model *model = loaded->model =
        model_create(config, dir->files, &(Training){.most_floats = model_dir_most_floats(dir)},
                     &loaded->devices, error);
    if (!model || !(model->text ? pretrained_import(model, dir, folder, false, error)
                                : metadata_check(dir->model, model, error) &&
                                      model_import(model, dir, error)))
        return false;

    metadata_take_layout(dir->model, model);
    loaded->decoding = (Decoding){config,
                                  &model->schema,
                                  true,
                                  model->columns.count ? &model->columns : NULL,
                                  model->format,
                                  NULL,
                                  model->text ? &model->text->codec.codec : NULL,
                                  true};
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
