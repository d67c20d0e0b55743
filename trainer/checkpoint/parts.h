/* In a job of several processes, each one that holds some of a model writes a part of its tensors
 * into a folder of its own, inside the model's. */
#pragma once

#include "pipeline/base/files.h"
#include "trainer/distributed/process_group.h"

Path part_folder(const char *folder, uint32_t rank);

/* Makes the model's tensor files from the parts, and removes those. Any thread. */
bool parts_join(const char *folder, const ProcessGroup *processes, bool with_state, Error *error);
