/* The config of each model that a job trains. The model named "base" has the job's own settings. A
 * section [challenger NAME] gives another model those settings with its own in their place.
 * job.champion says which of these models is saved as model/ and published. */
#pragma once

#include "pipeline/config/config.h"

#define BASE_MODEL "base"

enum { MOST_CHALLENGERS = 8 };

/* Adds BASE_MODEL and then the name of each section, once. Fails if a section has a key that all
 * models must share, or if there are too many. */
bool challenger_config_list(const Config *config, Strings *names, Error *error);

/* Fills a zeroed config with the settings of the named model. It is not yet resolved. */
void challenger_config_derive(const Config *config, const char *name, Config *derived);

/* For two resolved configs. Fails if the named model would have other batches than the base. */
bool challenger_config_check(const Config *base, const Config *derived, const char *name,
                             bool has_feature_state, Error *error);

/* As config_to_json, with only the keys that decide what one model learns from its batches. */
json_t *challenger_config_describe(const Config *derived);

/* Marks as overriding only the settings that the named section has given to `derived`. */
void challenger_config_mark_own(Config *derived, const char *name);
