/* The files beside a text model's weights: its config.json, and its tokenizer's. They are held as
 * an object from each name to a string with the content. */
#pragma once

#include "pipeline/base/json.h"

/* The names that they may have, from 0. NULL after the last. */
const char *hf_file_name(size_t index);

void hf_files_set(json_t *files, const char *name, const char *content, size_t size);
bool hf_files_add(json_t *files, const char *name, const char *path, Error *error);

/* All that are in the folder. ERNIE-Doc's ernie_config.json counts as its config.json. */
json_t *hf_files_read(const char *folder, Error *error);

/* Each file is durable. */
bool hf_files_write(const json_t *files, const char *folder, Error *error);
