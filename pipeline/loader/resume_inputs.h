/* Matches the inputs that a job lists now with those that its position remembers. */
#pragma once

#include "pipeline/loader/position.h"

/* Gives each input its track, adding those that are new. An input is known by its identity, or
 * failing that by the name or stamp of one that is no longer listed, so a file may move. Listing
 * an input twice gives it two input_states. Sets each track's slot to its input's index, or
 * SIZE_MAX. The caller frees the result. */
InputState **resume_inputs_match(Position *position, const Inputs *inputs);

/* After a match, refuses a restart that would abandon a partly trained input, or that lists none of
 * the earlier ones. If `willing`, it only says so. The position then remembers these names. */
bool resume_inputs_check_restart(Position *position, const Inputs *inputs, const Strings *names,
                                 bool willing, Error *error);
