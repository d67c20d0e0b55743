/* Starts a click model from an earlier one that may have had other fields. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/model.h"

/* Copies each weight to the position that its field now has. The weights from a new field's inputs
 * start at zero, so that the layers' output is at first unchanged. `folder` holds a model, or
 * published versions, of which the newest is used. */
bool model_warm_start(Model *model, const char *folder, const Devices *devices, Error *error);

/* The same from a checkpoint, with its optimiser state, for a job that continues. Features may also
 * have been dropped. */
bool model_carry_over(Model *model, const ModelDir *dir, const Devices *devices, Error *error);
