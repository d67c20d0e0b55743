/* model.json: what a model's weights mean. It is the [fields] and [model] settings that decide
 * them, and how the training data were laid out. */
#pragma once

#include "pipeline/base/json.h"
#include "trainer/model/model.h"

json_t *metadata_of(const Model *model);

/* Adds the described settings to a config that is not yet resolved. */
bool metadata_configure(const json_t *description, const char *origin, Config *config,
                        Error *error);

/* Fails, naming the first difference, unless the weights described would mean the same in
 * `model`. */
bool metadata_check(const json_t *description, const Model *model, Error *error);

/* The same for its network alone, whatever the fields; and for its task alone. */
bool metadata_check_network(const json_t *description, const Model *model, Error *error);
bool metadata_check_task(const json_t *description, const Config *config, Error *error);

/* Gives the model the described format and columns. */
void metadata_take_layout(const json_t *description, Model *model);
