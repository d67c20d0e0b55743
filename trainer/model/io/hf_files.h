/* A text model's Hugging Face files: config.json, the tokenizer's files, and those of
 * module_files.h. In memory they are a JSON object that maps each file's name to its content. */
#pragma once

#include "pipeline/base/json.h"

/* The possible file names, by index from 0. Returns NULL after the last. */
const char *hf_file_name(size_t index);

void hf_files_set(json_t *files, const char *name, const char *content, size_t size);
void hf_files_set_json(json_t *files, const char *name, const json_t *content, bool indented);
bool hf_files_add(json_t *files, const char *name, const char *path, Error *error);

/* Reads those files that the folder has. ERNIE-Doc's ernie_config.json counts as its config.json.
 */
json_t *hf_files_read(const char *folder, Error *error);

/* Writes each file, and syncs it to disk. */
bool hf_files_write(const json_t *files, const char *folder, Error *error);
