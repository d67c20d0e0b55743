/* A model's running metrics, as tensors of a checkpoint. */
#pragma once

#include "trainer/model/io/tensor_manifest.h"

enum { MOST_METRIC_TENSORS = 2 * MOST_LABELS };

/* Writes entries that point into `totals`, and returns their count. */
size_t metric_tensors_list(const MetricAccumulator *totals, size_t outputs, ManifestEntry *entries);

/* Fills the memory of each entry from the file. */
bool metric_tensors_read(const TensorFile *file, const ManifestEntry *entries, size_t count,
                         Error *error);
