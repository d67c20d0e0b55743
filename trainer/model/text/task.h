/* The members of a Task that are the same for all text tasks. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/text/build.h"
#include "trainer/model/text/forward.h"

void text_describe(const Model *model, json_t *metadata);
bool text_load(Model *model, const ModelDir *dir, const char *folder, Error *error);

#define TEXT_TASK_FUNCTIONS                                                      \
    .collate = text_collate, .build = text_model_build, .fill = text_model_fill, \
    .destroy = text_model_destroy, .describe = text_describe, .load = text_load, .loss = text_loss

/* Entries for a task's KeyDefaults. The shuffle window is large enough for a typical data set. */
#define TEXT_DEFAULTS                                            \
    {"train", "batch_size", "32"}, {"train", "shuffle", "true"}, \
        {"train", "shuffle_window", "1000000"},                  \
    {                                                            \
        "train", "loss", "mean"                                  \
    }

/* The model types and the defaults of the tasks that finetune an encoder. */
#define ENCODER_TYPES "bert mpnet modernbert ernie_doc "
extern const KeyDefault ENCODER_DEFAULTS[];
