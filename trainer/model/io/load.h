/* Reads a bundle's tensors into a model of the same description. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/model.h"

/* Takes the weights, and whatever state the bundle has that suits the model's optimisers. Rows
 * replace those with the same keys, after the keys that it lists as removed have gone, so a delta
 * is read like any other. A row without a history is taken as seen at the table's clock. */
bool model_import(Model *model, const ModelDir *dir, Error *error);

/* Whether the bundle has all the weights that it would take. This changes nothing. */
bool model_can_import(const Model *model, const ModelDir *dir, Error *error);

/* The two halves of model_import. With `may_lack`, a table that the bundle does not have stays
 * empty. */
bool model_import_layers(Model *model, const ModelDir *dir, Error *error);
bool model_import_rows(Model *model, const ModelDir *dir, bool may_lack, Error *error);
