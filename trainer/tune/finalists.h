/* A second test for the best trial of each family, when the latest rows were held out.
 *
 * The printed job then trains on more rows than the trials did, so a trial that owes its score to
 * the luck of its last steps loses that luck. Each finalist is trained again on an earlier split,
 * and the mean of its two scores decides. */
#pragma once

#include "trainer/tune/search.h"

/* Reorders the board, unless its best entry could not be tested before the deadline or a signal. */
void finalists_test(const Space *space, SearchLimits limits, Leaderboard *board);
