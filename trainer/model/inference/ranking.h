/* The answer to a request to rank. */
#pragma once

#include "readers/formats/rank_request.h"
#include "trainer/model/predictor.h"

/* Start from a zeroed one. */
typedef struct Ranking {
    size_t count; /* of results */
    size_t labels;
    uint32_t *indices; /* [count]: candidates, the best first */
    float *scores;     /* [count][labels] */
    size_t index_capacity, score_capacity;

    uint64_t *keys; /* scratch for sorting */
    size_t key_capacity;
} Ranking;

/* Keeps the request's `top` candidates by the first label's score. Of equal scores the earlier
 * candidate comes first, and a score that is NaN comes last. Bad candidates are left out. */
void ranking_select(Ranking *ranking, const RankRequest *request, const Predictions *predictions);

/* Appends the JSON that POST /rank answers with. It does not need the request's model. */
void ranking_print(const Ranking *ranking, const RankRequest *request, Bytes *out);

void ranking_free(Ranking *ranking);
