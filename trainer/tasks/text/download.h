/* Fetches a text model from the hub in two parts: the small files, by which a model can be refused,
 * and then the weights. Errors start with the model's name. */
#pragma once

#include "readers/sources/hf_hub.h"

/* config.json, the tokenizer's files, and sentence-transformers' settings. `commit` is as for
 * hf_hub_open. Unless `has_weights` is NULL, the model must have weights that can be read, and it
 * tells whether they are in the cache. */
bool download_settings(HubModel *model, const char *name, const char *commit, bool *has_weights,
                       Error *error);

bool download_weights(HubModel *model, Error *error);
