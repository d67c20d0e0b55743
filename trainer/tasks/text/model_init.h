/* What a new text job's model is to be: the config.json and the tokenizer's files that it will be
 * saved with. They come from model.init, from the rest of [model], and from the training data. */
#pragma once

#include "pipeline/base/files.h"
#include "trainer/model/io/model_dir.h"

/* Opens model.init, fetching it if need be. */
bool blueprint_open_init(const Config *config, Bundle *bundle, Path *folder, Error *error);

/* As in companions.h. */
json_t *blueprint_draw(const Config *config, Error *error);

/* The tokenizer's files of a model, a folder or a vocab.txt. */
json_t *blueprint_read_tokenizer(const char *name, Error *error);
