/* What a new text job's model is to be: the config.json and the tokenizer's files that it will be
 * saved with. They come from model.init, from the rest of [model], and from the training data. */
#pragma once

#include "pipeline/base/files.h"
#include "pipeline/config/config.h"
#include "trainer/model/io/model_dir.h"

/* Opens model.init, fetching it if need be. */
bool model_init_open(const Config *config, ModelDir *dir, Path *folder, Error *error);

/* As in companions.h. */
json_t *model_init_files(const Config *config, Error *error);

/* The tokenizer's files of a model, a folder or a vocab.txt. */
json_t *model_init_read_tokenizer(const char *name, Error *error);
