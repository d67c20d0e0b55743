/* The files that sentence-transformers adds to a Hugging Face folder. Its modules.json lists the
 * encoder and the modules after it, and each of those has a folder such as 1_Pooling or 2_Dense.
 *
 * The JSON files are among the files of hf_files.h. The weights of a Dense module are parameters of
 * the model, with names such as 2_Dense.linear.weight. An exported model also has them in the
 * module's own folder, where sentence-transformers looks for them. */
#pragma once

#include "trainer/model/io/safetensors.h"

#define MODULE_LIST "modules.json"
#define MODULE_ENCODER_SETTINGS "sentence_bert_config.json"
#define MODULE_MODEL_SETTINGS "config_sentence_transformers.json"
#define MODULE_POOLING_SETTINGS "1_Pooling/config.json"

/* The modules after the pooling, and the number of the first of them. */
enum { MOST_LATER_MODULES = 4, FIRST_LATER_MODULE = 2 };

/* The names of the JSON files, and those of the Dense modules' weights. Both end with NULL. */
extern const char *const MODULE_FILES[], *const MODULE_WEIGHT_FILES[];

bool module_file_is_listed(const char *name);

/* Removes the JSON files from `files`, and returns them in a new object. */
json_t *module_files_take(json_t *files);

/* Opens the weights in the folder of the Dense module with this number. */
bool module_weights_open(TensorFile *file, const char *folder, size_t number, Error *error);

/* Copies each Dense module's weights to its folder, and adds the new files' names to `written`. */
bool module_weights_write(const TensorFile *weights, const char *folder, Strings *written,
                          Error *error);

bool module_folders_have_dense(const char *folder);

/* Removes the files in the modules' folders, and those folders if nothing else is in them. */
bool module_folders_remove(const char *folder, Error *error);
