/* Scores records that are in memory, on the caller's thread. It is what `serve` and libpipeline
 * share, and it goes through the same formats and features as training. One for each thread. */
#pragma once

#include "trainer/model/inference/hot_reload.h"
#include "trainer/model/predictor.h"

typedef struct Scores {
    const Predictions *predictions; /* one for each record; they last until the scorer's next use */
    uint64_t version;
} Scores;

typedef struct Scorer Scorer;

/* The follower loads for a single thread, and outlives the scorer. */
Scorer *scorer_create(HotReload *reload, Error *error);
void scorer_destroy(Scorer *scorer);

/* `text` is padded like Bytes. Bad input beyond data.max_bad is an ERROR_USAGE that names its line;
 * having no model yet is an ERROR_FAILED. */
bool scorer_score(Scorer *scorer, const char *text, size_t size, Scores *scores, Error *error);
