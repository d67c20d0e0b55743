/* Starts a click model from an earlier one that may have had fewer fields. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/model.h"

/* Every weight goes where its field now is. The weights from a new field's inputs start at zero, so
 * that the layers at first say what they said before. */
bool model_warm_start(Model *model, const ModelDir *dir, const Devices *devices, Error *error);
