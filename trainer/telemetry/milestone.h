/* A copy of the job's counters at some moment, from which to measure the steps after it. The
 * state's metrics must be up to date when these functions are called. */
#pragma once

#include "trainer/loop/state.h"
#include "trainer/tasks/metrics.h"

typedef struct Milestone {
    MetricAccumulator accumulator; /* of the first output */
    uint64_t step, examples, tokens;
    double seconds; /* of training, over all runs */
} Milestone;

void milestone_set(Milestone *milestone, const TrainState *state);

/* Measures the last few thousand examples, however fast the job goes. */
typedef struct Recent {
    Milestone older, newer;
} Recent;

void recent_start(Recent *recent, const TrainState *state);
Metrics recent_measure(Recent *recent, const TrainState *state);
