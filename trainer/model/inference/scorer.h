/* Scores records that are in memory, on the caller's thread. `serve` and libpipeline share this
 * code, which uses the same formats and features as training. Each thread needs a scorer of its
 * own.
 *
 * Running out of memory is an ERROR_FAILED. The scorer then releases all its buffers, and builds
 * them again for the next request. */
#pragma once

#include "trainer/model/inference/hot_reload.h"
#include "trainer/model/inference/ranking.h"
#include "trainer/model/inference/request_batch.h"

typedef struct Scores {
    const Predictions *predictions; /* one for each record; valid until the scorer's next use */
    uint64_t version;
    size_t ignored; /* values whose names are not fields */
    bool can_batch; /* the model takes scorer_score_batch */
    bool is_on_gpu;

    /* After scorer_rank, and valid for as long as the predictions are. */
    const RankRequest *request;
    const Ranking *ranking;
} Scores;

typedef struct Scorer Scorer;

/* `reload` must have LoadOptions.single_thread, and outlive the scorer. */
Scorer *scorer_create(HotReload *reload, Error *error);
void scorer_destroy(Scorer *scorer);

typedef bool ScoreFunction(Scorer *scorer, const char *text, size_t size, Scores *scores,
                           Error *error);

/* `text` is padded like Bytes. Bad input beyond data.max_bad is an ERROR_USAGE that names its line;
 * having no model yet is an ERROR_FAILED. */
bool scorer_score(Scorer *scorer, const char *text, size_t size, Scores *scores, Error *error);

/* Scores the requests together, with one version of the model. A request with bad input is left
 * unscored, and scorer_score says what is wrong with it. The call fails if the model cannot batch
 * requests, or if the batch as a whole cannot be scored. */
bool scorer_score_batch(Scorer *scorer, BatchedRequest *requests, size_t count, Scores *scores,
                        Error *error);

/* As scorer_score, for the JSON of rank_request.h. There is a prediction for each candidate, and an
 * error names a candidate's index. It takes only click models. */
bool scorer_rank(Scorer *scorer, const char *text, size_t size, Scores *scores, Error *error);
