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

/* The same check for only these keys of [model], between commas; and for only the task. */
bool metadata_check_keys(const json_t *description, const Model *model, const char *keys,
                         Error *error);
bool metadata_check_task(const json_t *description, const Config *config, Error *error);

/* Gives the model the described format and columns. */
void metadata_take_layout(const json_t *description, Model *model);

/* For Task.describe. `settings` is one of the metadata's lists, such as "model". A NULL value is
 * left out. */
void metadata_add(json_t *settings, const char *key, const char *value);
void metadata_add_count(json_t *settings, const char *key, uint64_t count);

/* Adds those of the section's keys, between commas, that the config sets. Returns `settings`. */
json_t *metadata_add_given(json_t *settings, const Config *config, const char *section,
                           const char *keys);

/* Adds the settings of [data], [train] and [answer] that scoring should use. A restart may change
 * them. */
void metadata_add_usage(json_t *metadata, const Config *config);
