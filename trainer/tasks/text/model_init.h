/* Defines the model of a new text job: the config.json and the tokenizer's files that it will be
 * saved with. They come from model.init, from the rest of [model], and from the training data. */
#pragma once

#include "pipeline/base/files.h"
#include "pipeline/config/config.h"
#include "readers/sources/hf_hub.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/tasks/text/data_scan.h"

/* Opens model.init, downloading its weights if need be. `files` are the new model's. */
bool model_init_open(const Config *config, const json_t *files, ModelDir *dir, Path *folder,
                     Error *error);

/* A new model's files, while they are being put together. */
typedef struct ModelDraft {
    const Config *config;
    json_t *files;                /* the tokenizer's */
    json_t *settings;             /* the config.json of model.init or model.config; or NULL */
    json_t *modules;              /* sentence-transformers' files of model.init */
    char commit[LONGEST_HUB_TAG]; /* of model.init, if that is on the hub */
    DataScan scan;
    Strings labels;        /* the classes of its head, if it has any */
    json_t *head_settings; /* more for its config.json; or NULL */
} ModelDraft;

/* What each task contributes to a draft. */
typedef struct ModelInit {
    bool has_classes; /* scan the training data for labels, unless model.labels is set */

    /* Adds a tokenizer for the words that were scanned. */
    void (*learn_tokenizer)(const ModelDraft *draft);

    /* Once the draft has its tokenizer: checks it, and sets its labels. May be NULL. */
    bool (*adjust)(ModelDraft *draft, Error *error);

    RecordScanner *scan_record; /* as in DataScan */
    bool keeps_modules;         /* the model gets those of module_files.h that model.init has */

    /* Before the data are scanned: changes what draft->scan wants. May be NULL. */
    bool (*prepare)(ModelDraft *draft, Error *error);
} ModelInit;

/* A ModelInit.learn_tokenizer. */
void model_init_learn_wordpiece(const ModelDraft *draft);

/* As TrainingTask.model_files. A model's shape, classes and tokenizer are fixed at the job's first
 * start. A resumed job takes them from its checkpoint. */
json_t *model_init_files(const ModelInit *init, const Config *config, const ModelDir *resumed,
                         const char *folder, Error *error);

/* The tokenizer's files of a model, a folder or a vocab.txt. */
json_t *model_init_read_tokenizer(const char *name, Error *error);
