#include "trainer/tasks/text/classify_ranking.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/tokenizers/tokenizer.h"

#include <math.h>
#include <stdlib.h>

enum { NDCG_DEPTH = 10 };
static const float RELEVANT_ABOVE = 0.5F;

void classify_add_candidate(Candidates *candidates, const Examples *records, size_t record,
                            float score, float relevance)
{
    uint64_t query = 0;
    for (size_t i = 0, size = examples_first_segment(records, record); i < size; i++)
        query = random_at(query, token_id(records->text.tokens[records->text.offsets[record] + i]));
    ARRAY_RESERVE(candidates->items, candidates->capacity, candidates->count + 1);
    candidates->items[candidates->count++] =
        (Candidate){query, isnan(score) ? -INFINITY : score, relevance};
}

static int compare_ranks(const void *one, const void *other)
{
    const Candidate *a = one, *b = other;
    if (a->query != b->query)
        return a->query < b->query ? -1 : 1;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->relevance > b->relevance) - (a->relevance < b->relevance);
}

static double discounted_gain(const Candidate *ranked, size_t count)
{
    double gain = 0;
    for (size_t i = 0; i < MINIMUM(count, NDCG_DEPTH); i++)
        gain += fmaxf(ranked[i].relevance, 0) / log2((double)i + 2);
    return gain;
}

typedef struct RankingSums {
    size_t queries;
    double reciprocal_rank, average_precision, ndcg;
} RankingSums;

/* It leaves the candidates in their ideal order. */
static void add_query(Candidate *ranked, size_t count, RankingSums *sums)
{
    double relevant = 0, precisions = 0, reciprocal_rank = 0;
    for (size_t i = 0; i < count; i++) {
        if (ranked[i].relevance <= RELEVANT_ABOVE)
            continue;
        relevant++;
        precisions += relevant / (double)(i + 1);
        reciprocal_rank = fmax(reciprocal_rank, 1 / (double)(i + 1));
    }
    if (relevant == 0 || count < 2)
        return;
    double gain = discounted_gain(ranked, count);
    for (size_t i = 0; i < count; i++)
        ranked[i].score = ranked[i].relevance;
    qsort(ranked, count, sizeof *ranked, compare_ranks);
    sums->queries++;
    sums->reciprocal_rank += reciprocal_rank;
    sums->average_precision += precisions / relevant;
    sums->ndcg += gain / discounted_gain(ranked, count);
}

void classify_measure_ranking(Candidates *candidates, json_t *result)
{
    Candidate *items = candidates->items;
    RankingSums sums = {0};
    if (candidates->count)
        qsort(items, candidates->count, sizeof *items, compare_ranks);
    for (size_t first = 0, end = 0; first < candidates->count; first = end) {
        while (end < candidates->count && items[end].query == items[first].query)
            end++;
        add_query(items + first, end - first, &sums);
    }
    json_object_set_new(result, "queries", json_count(sums.queries));
    if (!sums.queries)
        return;
    double queries = (double)sums.queries;
    json_object_update_new(result, json_pack("{so so so}", "mrr",
                                             json_measure(sums.reciprocal_rank / queries), "map",
                                             json_measure(sums.average_precision / queries),
                                             "ndcg_at_10", json_measure(sums.ndcg / queries)));
}
