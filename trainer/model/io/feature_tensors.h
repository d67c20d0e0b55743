/* The state of [features] and the tables of [lookups], as tensors of a model's files. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/io/tensor_manifest.h"

enum { MOST_FEATURE_TENSORS = 2 };

/* Writes up to that many entries, and returns their count. They point into `buffers`. */
size_t feature_tensors_save(const Model *model, bool is_delta, bool with_state,
                            Bytes buffers[MOST_FEATURE_TENSORS], ManifestEntry *entries);

/* Reads what store_stage takes. It stays empty if the file has none. */
bool feature_tensors_read(const TensorFile *weights, Bytes *saved, Error *error);

/* Does nothing for a model without a store. */
bool feature_tensors_load(Model *model, const ModelDir *dir, Error *error);
