#include "trainer/model/inference/loaded.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/io/load.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/model/text/text.h"

#include <stdlib.h>

/* A model that another program wrote is known by its head. */
static bool configure_foreign(const Bundle *bundle, const char *folder, Config *config,
                              Error *error)
{
    json_t *settings = shape_parse(bundle->files, error);
    const char *task = shape_task(settings);
    if (settings && !task) {
        error_usage(error, "the model has no head for classes or for answers");
        error_hint(error, "Finetune it first, with model.init.");
    }
    json_decref(settings);
    return task ? config_add(config, "job", "task", task, folder, error)
                : error_prefix(error, "%s", folder);
}

static bool load(Loaded *loaded, const Bundle *bundle, const char *folder, Loading loading,
                 Error *error)
{
    Config *config = &loaded->config;
    bool configured = bundle->model
                          ? description_configure(bundle->model, path_join(folder, MODEL_JSON).text,
                                                  config, error)
                          : configure_foreign(bundle, folder, config, error);
    for (size_t i = 0; configured && loading.overrides && i < loading.overrides->count; i++)
        configured = config_override(config, loading.overrides->items[i], error);
    if (!configured || !config_resolve(config, error) ||
        !(loading.single_thread ? devices_open_single(&loaded->devices, error)
                                : devices_open(&loaded->devices, config, 0, error)))
        return false;
    Model *model = loaded->model =
        model_create(config, bundle->files, &(Training){.most_floats = bundle_most_floats(bundle)},
                     &loaded->devices, error);
    if (!model || !(model->text ? pretrained_import(model, bundle, folder, false, error)
                                : description_check(bundle->model, model, error) &&
                                      model_import(model, bundle, error)))
        return false;

    description_take_layout(bundle->model, model);
    loaded->decoding = (Decoding){config,
                                  &model->schema,
                                  true,
                                  model->columns.count ? &model->columns : NULL,
                                  model->format,
                                  NULL,
                                  model->text ? &model->text->codec.codec : NULL,
                                  true};
    const json_t *published = json_object_get(bundle->model, "published");
    loaded->version =
        published ? json_get_count(published, "version") : json_get_count(bundle->model, "step");
    loaded->checksum = json_object_get(published, "parent") ? json_get_bits(published, "parent")
                                                            : bundle->checksum;
    return true;
}

Loaded *loaded_open(const char *folder, Loading loading, Error *error)
{
    Loaded *loaded = memory_allocate(1, sizeof *loaded);
    Bundle bundle = {0};
    bool opened = (file_exists(path_join(folder, "config.json").text)
                       ? pretrained_open(&bundle, folder, error)
                       : bundle_open(&bundle, folder, false, error));
    if (opened &&
        json_is_true(json_object_get(json_object_get(bundle.model, "published"), "delta")))
        opened = error_usage(error, "%s is only a delta; name the folder that holds it", folder);
    opened = opened && load(loaded, &bundle, folder, loading, error);
    bundle_close(&bundle);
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
