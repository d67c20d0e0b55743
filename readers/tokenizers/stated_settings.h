/* Writes into a model's tokenizer_config.json what the program has worked out about its tokenizer,
 * so that transformers and later runs read the exported model in the same way. Each function leaves
 * a translator's files alone. */
#pragma once

#include "pipeline/base/json.h"

/* Opens the tokenizer, and states its class and the options that were implied. Call it while
 * `files` has the config.json that came with the tokenizer. */
bool tokenizer_state_class(json_t *files, Error *error);

/* States the version of the rules, and `longest` as model_max_length. If that is 0, a stated length
 * stays unless it is over `positions`, which may be 0 for unknown. */
bool tokenizer_state_length(json_t *files, size_t longest, size_t positions, Error *error);

/* For the files of a model that this program trained. If they state no version of the rules, they
 * were trained by the first. */
void tokenizer_state_first_rules(json_t *files);
