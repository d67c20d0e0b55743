/* Applies a published delta to a model that was loaded for scoring, entirely or not at all.
 *
 * delta_read holds the delta in memory, and changes nothing. delta_add_keys gives the new keys
 * their rows. It is the only step that both changes the model and allocates, and
 * delta_remove_added_keys undoes it. delta_write then copies the weights and removes the evicted
 * keys, which cannot fail on the CPU. No thread may score between the last two steps. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/model.h"

typedef struct Delta Delta;

Delta *delta_read(Model *model, const ModelDir *dir, Error *error);
void delta_free(Delta *delta);

/* These two take a Delta, and have the type that recovery_run calls. */
bool delta_add_keys(void *delta, Error *error);
bool delta_write(void *delta, Error *error);

/* Call it after delta_add_keys has failed or was interrupted. */
void delta_remove_added_keys(Delta *delta);
