/* The stage of the data loader that resolves each batch's keys to rows, on the loader's threads and
 * ahead of the step. A job has it if it is one process. In any
 * other job the step resolves its own batch, with the same result.
 *
 * While the stage is ahead, the tables have the rows of batches that are not trained yet. So the
 * loop lets the steps catch up before it saves, publishes or evaluates (see loader_allow). */
#pragma once

#include "trainer/loop/learner.h"

typedef struct ResolveStage {
    const Learner *learner;
    uint64_t clock; /* of the tables, as of the last batch that the stage has begun */
} ResolveStage;

/* For a learner that has its weights. The stage has no lanes if the model has no use for it. Both
 * arguments outlive the loader. */
OrderedStage resolve_stage_open(ResolveStage *stage, const Learner *learner);

/* The most batches that the stage may now be ahead by. */
uint64_t resolve_stage_depth(const Learner *learner);
