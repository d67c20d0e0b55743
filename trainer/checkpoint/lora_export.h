/* Turns a checkpoint with LoRA adapters into the two things that are used: a model whose weights
 * include the adapters, and an adapter in PEFT's files. Any thread may call. */
#pragma once

#include "trainer/model/io/model_dir.h"

/* Whether the model in this folder has adapters; and whether it was merged from one that has. */
bool lora_export_is_needed(const char *folder);
bool lora_export_is_merged(const char *folder);

/* Whether `merged` is the folder that was written from `source`. */
bool lora_export_is_current(const char *source, const char *merged);

/* Each creates its folder. `from` is the folder of the source. */
bool lora_export_merged(const ModelDir *source, const char *from, const char *folder, Error *error);
bool lora_export_adapter(const ModelDir *source, const char *folder, Error *error);

/* Removes an adapter's files, and then its folder if nothing else is in it. */
bool lora_export_remove_adapter(const char *folder, Error *error);
