/* Weights that transformers has divided among several safetensors files. An index says which file
 * holds each tensor. */
#pragma once

#include "pipeline/base/files.h"
#include "trainer/model/io/safetensors.h"

#define HF_SHARD_INDEX "model.safetensors.index.json"
#define HF_WEIGHTS_HINT \
    "PyTorch's pickles are not read, and transformers' save_pretrained writes safetensors."

/* The folder's model.safetensors, or else its index if it has one. */
Path hf_weights_path(const char *folder);

/* Adds the names of the files that the folder's index lists, each once. */
bool hf_shards_list(const char *folder, Strings *names, Error *error);

/* Opens those files as one, whose path is the index's. Close it even if this fails. */
bool hf_shards_open(TensorFile *file, const char *folder, Error *error);
