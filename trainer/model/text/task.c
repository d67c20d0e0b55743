#include "trainer/model/text/task.h"

#include "trainer/model/io/metadata.h"
#include "trainer/model/text/lora.h"
#include "trainer/model/text/pretrained.h"

const KeyDefault ENCODER_DEFAULTS[] = {{"model", "type", "bert"},
                                       TEXT_DEFAULTS,
                                       {"train", "weight_decay", "0.01"},
                                       {"train", "clip", "1"},
                                       {0}};

/* A pretrained model brings its own shape, in its config.json. */
void text_describe(const Model *model, json_t *metadata)
{
    const Config *config = model->config;
    json_t *settings = json_object_get(metadata, "model");
    if (!config->model.init)
        metadata_add_given(settings, config, "model",
                           "layers,width,heads,feed_forward,norm,tied,vocabulary,merges");
    metadata_add_given(settings, config, "model", "memory,parity,labels,objective,label_separator");
    lora_describe(model, metadata);
    metadata_add_usage(metadata, config);
    if (text_model(model)->task->describe)
        text_model(model)->task->describe(model, metadata);
}

bool text_load(Model *model, const ModelDir *dir, const char *folder, Error *error)
{
    return pretrained_import(model, dir, folder, false, error);
}
