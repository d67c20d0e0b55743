/* What publish.precision does in a job without publish.every: once the job has finished, a copy of
 * model/ with quantized rows becomes the only base in published/. */
#pragma once

#include "trainer/checkpoint/output_dir.h"
#include "trainer/model/model.h"

/* Does nothing in any other job. No checkpoint may be in progress. */
bool quantized_export(const Output *output, const Model *model, Error *error);
