/* What `pipeline tune` prints: the best trial's config, and a table of the trials as comments. */
#pragma once

#include "trainer/tune/leaderboard.h"

/* If no entry can win, the config is the given one. */
bool result_append(Bytes *out, const Space *space, const Leaderboard *board, Error *error);
