/* A model's metadata, which is saved as model.json: the [fields] and [model] settings that its
 * weights depend on, and the layout of its training data. */
#pragma once

#include "pipeline/base/json.h"
#include "trainer/model/model.h"

json_t *metadata_of(const Model *model);

/* Adds the metadata's settings to a config that is not yet resolved. */
bool metadata_configure(const json_t *metadata, const char *origin, Config *config, Error *error);

/* Fails unless `model` has the same task, fields and shape. The error names the first difference.
 */
bool metadata_check(const json_t *metadata, const Model *model, Error *error);

/* The first checks only the task and these comma-separated keys of [model]. The second checks only
 * the task. */
bool metadata_check_keys(const json_t *metadata, const Model *model, const char *keys,
                         Error *error);
bool metadata_check_task(const json_t *metadata, const Config *config, Error *error);

/* Makes the model read values by the rules that the saved one was trained with. Call it before
 * metadata_check. `metadata` may be NULL. */
bool metadata_follow_value_rules(const json_t *metadata, Model *model, Error *error);

/* Copies the training data's layout, and what is known of their values, to the model. */
void metadata_copy_layout(const json_t *metadata, Model *model);

/* For Task.describe. `settings` is one of the metadata's lists, such as "model". A NULL value is
 * left out. */
void metadata_add(json_t *settings, const char *key, const char *value);
void metadata_add_count(json_t *settings, const char *key, uint64_t count);

/* Adds those of the comma-separated keys that the config sets. Returns `settings`. */
json_t *metadata_add_given(json_t *settings, const Config *config, const char *section,
                           const char *keys);

/* Adds the settings of [data], [train] and [answer] that scoring should use. A restart may change
 * them. */
void metadata_add_usage(json_t *metadata, const Config *config);
