/* Makes an ordinary model folder from a checkpoint, which may have shards. */
#pragma once

#include "trainer/model/io/safetensors.h"

/* Fills the new folder `to`, with hard links where it can. Sharded weights are verified, and
 * streamed into one file through a small buffer. `stop` is as for tensors_copy. */
bool model_export(const char *checkpoint, const char *to, const _Atomic bool *stop, Error *error);

/* Gives each Dense module in `to` its own weights file, and lists those in a new checksums.json. */
bool model_export_add_modules(const TensorFile *weights, const char *to, Error *error);

/* Whether the folder `model` was exported from this checkpoint. */
bool model_export_is_current(const char *checkpoint, const char *model);
