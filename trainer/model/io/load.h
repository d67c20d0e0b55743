/* Reads a model folder's tensors into a model that was built with the same settings. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/model.h"

/* Reads the weights, and any saved state that matches the model's optimisers. It first removes the
 * keys that the file lists as removed, and then saved rows replace the rows with the same keys. A
 * row that has no saved history counts as last seen at the table's current clock. */
bool model_load(Model *model, const ModelDir *dir, Error *error);

/* The two halves of model_load. With `may_lack`, a table that the file does not have stays empty.
 */
bool model_load_layers(Model *model, const ModelDir *dir, Error *error);
bool model_load_rows(Model *model, const ModelDir *dir, bool may_lack, Error *error);

/* The part of model_load_layers that belongs to the tables. */
bool model_load_admission_counts(Model *model, const ModelDir *dir, Error *error);
