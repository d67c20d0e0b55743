/* Runs trials until the time is up, one on each thread.
 *
 * The first trial is the config as given, and the next are the task's starting points. Each of
 * these founds a family, and each later trial is a variation on the best of a family. Families keep
 * the search from settling on the first kind of model that does well. A trial is evaluated after a
 * quarter and a half of its first epoch and then after every epoch, and is dropped once its curve
 * cannot reach the best of its family.
 *
 * A trial's scores depend on its settings alone. Which trials are run depends on timing. The
 * threads share only the leaderboard, under one lock. */
#pragma once

#include "trainer/tune/leaderboard.h"

typedef struct SearchLimits {
    double started, deadline; /* in clock_seconds */
    uint64_t trials;
    size_t threads;
    uint64_t table_bytes; /* for each trial */
} SearchLimits;

/* Also ends at a stop signal. Fails if the config as given is wrong, or if its trial
 * fails and no other has a result. */
bool search_run(const Space *space, SearchLimits limits, Leaderboard *board, Error *error);
