/* What this process has learned from the Schema Registry. A registry never changes a schema, so its
 * answers are kept for good, and are saved with the position. All data loaders share them, and any
 * thread may call. */
#pragma once

#include "pipeline/loader/source.h"

/* Returns a copy of the answer to a request for this path, or NULL. */
json_t *known_schemas_find(const char *path);
void known_schemas_add(const Config *config, const char *path, const json_t *answer);

/* Once the registry has answered, the settings are known to be right, and a refusal is an outage.
 */
bool known_schemas_has_answered(void);

/* These use the member "schemas" of a saved position. An id means something else in another
 * registry, so what was saved under another data.registry is not loaded. */
void known_schemas_load(const Config *config, const json_t *position);
void known_schemas_save(json_t *position);
void known_schemas_merge(json_t *position, const json_t *other);

/* For a process that runs one job after another. */
void known_schemas_forget(void);

/* Whether any schema is known. */
bool known_schemas_exist(void);

/* Says that a source is waiting for a schema, or with NULL that it no longer is. */
void known_schemas_set_wait(const StreamHealth *wait);

/* Replaces `health` while a source waits. */
void known_schemas_get_wait(StreamHealth *health);
