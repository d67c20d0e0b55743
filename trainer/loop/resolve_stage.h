/* The stage of the data loader that resolves each batch's keys to rows, on the loader's threads and
 * ahead of the step. A job has it if it is one process. In any
 * other job the step resolves its own batch, with the same result.
 *
 * While the stage is ahead, the tables have the rows of batches that are not trained yet. So the
 * loop lets the steps catch up before it saves, publishes or evaluates (see loader_allow). */
#pragma once

#include "trainer/loop/learner.h"

/* This many batches even out the lanes' speeds, and a signal still stops the job soon. */
enum { MOST_BATCHES_AHEAD = 8 };

typedef struct ResolveStage {
    const Learner *learner;
    uint64_t clock; /* of the tables, as of the last batch that the stage has begun */
    bool is_paused;
} ResolveStage;

/* For a learner that has its weights. The stage has no lanes if the model has no use for it. Both
 * arguments outlive the loader. */
OrderedStage resolve_stage_open(ResolveStage *stage, const Learner *learner);

/* For a stage at rest. While it is paused it resolves nothing. Afterwards it goes on from the
 * learner's clock. */
void resolve_stage_pause(ResolveStage *stage, bool is_paused);

/* The most batches that the stage may now be ahead by. */
uint64_t resolve_stage_depth(const Learner *learner);
