/* train.average: the mean of the weights that a job had at the ends of its last epochs. */
#pragma once

#include "trainer/checkpoint/output_dir.h"
#include "trainer/model/model.h"

/* Averages up to `most` checkpoints: that of `last_step`, and the retained ones before it. Sets
 * `count` to how many it found, and gives the model their mean if that is more than one. */
bool weight_average(Model *model, const Output *output, const Retention *retention,
                    uint64_t last_step, size_t most, size_t *count, Error *error);

/* Makes the model's present weights the job's model/. It takes over the metadata. */
bool weight_average_save(Model *model, const Output *output, json_t *metadata, size_t count,
                         Error *error);
