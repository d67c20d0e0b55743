/* What `pipeline tune` prints: the best trial's config, and a table of the trials as comments. */
#pragma once

#include "trainer/tune/leaderboard.h"

/* The leaderboard has an entry that can win. */
bool result_append(Bytes *out, const Space *space, const Leaderboard *board, Error *error);
