/* What a sequence classifier's config.json says of its objective. transformers states it as
 * problem_type, and sentence-transformers marks a CrossEncoder by the activation of its output. */
#pragma once

#include "pipeline/base/json.h"
#include "readers/text/codec.h"

/* OBJECTIVE_AUTO for a problem_type that is not known. */
Objective classify_config_objective(const json_t *settings);

/* Sets the codec's objective, its labels, how cells list them, and the weights of the classes. */
bool classify_config_read(const json_t *settings, const Config *config, TextCodec *codec,
                          Error *error);

/* Returns the settings that state the codec's objective and how cells list its labels. `balanced`
 * has a weight for each label, or is NULL. Those of another head are removed from `inherited`. */
json_t *classify_config_describe(const TextCodec *codec, const double *balanced, json_t *inherited);
