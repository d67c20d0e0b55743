/* Checks that a restarted job lists the inputs that its position needs. */
#pragma once

#include "pipeline/loader/position.h"

/* Call after match_inputs. Refuses a restart that would abandon a partly trained input, or
 * that lists none of the earlier inputs; with `may_continue`, it only logs. Stores `names` in the
 * position. */
bool resume_inputs_check_restart(Position *position, const Inputs *inputs, const Strings *names,
                                 bool may_continue, Error *error);
