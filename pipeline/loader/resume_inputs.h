/* Matches the inputs that a job lists now with those that its position remembers. */
#pragma once

#include "pipeline/loader/position.h"

/* Returns the state of each input, and adds states for new inputs. An input is matched by its
 * identity, or failing that by the name or stamp of one that is no longer listed, so a file may
 * move. An input that is listed twice gets two states. Sets each state's slot to its input's
 * index, or SIZE_MAX. The caller frees the array. */
InputState **resume_inputs_match(Position *position, const Inputs *inputs);

/* Call after resume_inputs_match. Refuses a restart that would abandon a partly trained input, or
 * that lists none of the earlier inputs; with `may_continue`, it only logs. Stores `names` in the
 * position. */
bool resume_inputs_check_restart(Position *position, const Inputs *inputs, const Strings *names,
                                 bool may_continue, Error *error);
