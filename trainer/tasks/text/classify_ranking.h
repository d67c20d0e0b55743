/* How well a reranker orders the candidates of each query. Pairs whose first texts have the same
 * tokens are candidates of one query, wherever they are in the input. */
#pragma once

#include "pipeline/base/json.h"
#include "pipeline/loader/examples.h"

typedef struct Candidate {
    uint64_t query;
    float score, relevance;
} Candidate;

/* Start from a zeroed one, and free `items`. */
typedef struct Candidates {
    Candidate *items;
    size_t count, capacity;
} Candidates;

void classify_add_candidate(Candidates *candidates, const Examples *records, size_t record,
                            float score, float relevance);

/* Adds `queries`: how many have both a relevant candidate and another. If there are any, it adds
 * their mean `mrr`, `map` and `ndcg_at_10`. A relevance above 0.5 is relevant, and nDCG's gain is
 * the relevance. Among equal scores the less relevant candidate ranks first. */
void classify_measure_ranking(Candidates *candidates, json_t *result);
