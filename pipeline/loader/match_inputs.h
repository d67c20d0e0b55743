/* Matches the inputs that a job lists now with those that its position remembers, so that a file
 * which was renamed, compressed or rotated continues from its cursor. The first rule that applies
 * decides:
 *
 * 1. It has the same identity and stamp, so nothing has changed.
 * 2. It is the same file under another name, and still has the content that was trained.
 * 3. It has the same stamp.
 * 4. Its name is an earlier input's plus a suffix, as in app.log.1.gz, and it has that input's
 *    content. If the earlier input is still there too, it is a copy, whose content is not trained.
 * 5. It has the same identity. In a followed folder, it must also start as before.
 * 6. It has the same name. */
#pragma once

#include "pipeline/loader/position.h"

/* Returns the state of each input, and adds states for new inputs. An input that is listed twice
 * gets two states. An input that is optional or being written, and matches nothing, is removed from
 * `inputs`. Sets each state's slot to its input's index, or SIZE_MAX. The caller frees the array.
 */
InputState **match_inputs(Position *position, Inputs *inputs, const Config *config, bool follow);

/* Call after match_inputs. Forgets finished files that no longer exist, except the latest few. */
void match_forget_missing(Position *position, const Inputs *inputs, bool is_first_listing);
