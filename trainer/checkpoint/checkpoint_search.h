/* Finds the checkpoint that a job resumes from. Only the leader decides, and it later tells the
 * other processes the step (startup.h), so they all use the same one.
 *
 * The holders verify a checkpoint's shards together, so that no process reads them all. For each
 * candidate the leader sends them its step, and each replies with any error in the shards that it
 * has checked. A last message, with NO_STEP, goes to every process. */
#pragma once

#include "trainer/checkpoint/checkpoint.h"

/* Opens the checkpoint that `flags.from` names, or else the newest that is not damaged, or none
 * with `flags.fresh`. `processes` is NULL in a job of one process. */
bool checkpoint_search(const Output *output, JobFlags flags, ProcessGroup *processes,
                       Checkpoint *found, Error *error);

/* For the other processes. It returns once the search has ended. It fails if this process does not
 * see the leader's output folder. */
bool checkpoint_search_assist(const Output *output, ProcessGroup *processes, Error *error);
