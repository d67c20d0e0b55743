#include "trainer/tasks/text/embed_retrieval.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_QUERIES = 96, CUTOFFS = 4 };

static const struct {
    const char *name;
    size_t rank;
} RECALLS[CUTOFFS] = {
    {"recall_at_1", 1}, {"recall_at_5", 5}, {"recall_at_10", 10}, {"recall_at_100", 100}};

/* Returns the vector's number. For the cosine it is kept with length 1. */
static uint32_t add_vector(const Retrieval *retrieval, VectorSet *set, uint64_t key,
                           const float *vector)
{
    uint64_t padded[1 + BYTES_PADDING / sizeof key] = {key};
    uint32_t *number = vocabulary_add(&set->numbers, (Slice){(const char *)padded, sizeof key});
    if (*number != NO_TOKEN)
        return *number;
    size_t dimension = retrieval->dimension;
    double squares = 0;
    for (size_t i = 0; retrieval->similarity == SIMILARITY_COSINE && i < dimension; i++)
        squares += (double)vector[i] * vector[i];
    double length = squares > 0 ? sqrt(squares) : 1;
    ARRAY_RESERVE(set->vectors, set->capacity, (set->count + 1) * dimension);
    for (size_t i = 0; i < dimension; i++)
        set->vectors[set->count * dimension + i] = (float)(vector[i] / length);
    return *number = (uint32_t)set->count++;
}

bool retrieval_add(Retrieval *retrieval, const uint64_t *keys, const float *embeddings,
                   size_t count, float weight, Error *error)
{
    Relevance added = {add_vector(retrieval, &retrieval->queries, keys[0], embeddings), 0, weight};
    for (size_t i = count - 1; i > 0; i--)
        added.document = add_vector(retrieval, &retrieval->documents, keys[i],
                                    embeddings + i * retrieval->dimension);
    ARRAY_RESERVE(retrieval->relevant, retrieval->capacity, retrieval->count + 1);
    retrieval->relevant[retrieval->count++] = added;
    if (MAXIMUM(retrieval->queries.count, retrieval->documents.count) <= MOST_RANKED_TEXTS)
        return true;
    error_usage(error, "an evaluation can rank up to %d different queries, and as many documents",
                MOST_RANKED_TEXTS);
    return error_hint(error, "Evaluate a sample, or lower data.dev_share.");
}

void retrieval_free(Retrieval *retrieval)
{
    vocabulary_free(&retrieval->queries.numbers);
    vocabulary_free(&retrieval->documents.numbers);
    free(retrieval->queries.vectors);
    free(retrieval->documents.vectors);
    free(retrieval->relevant);
}

static float distance_of(Similarity similarity, size_t dimension, const float *a, const float *b)
{
    float sum = 0;
    for (size_t i = 0; i < dimension; i++)
        sum +=
            similarity == SIMILARITY_MANHATTAN ? fabsf(a[i] - b[i]) : (a[i] - b[i]) * (a[i] - b[i]);
    return similarity == SIMILARITY_MANHATTAN ? sum : sqrtf(sum);
}

/* `scores` is [count][documents]. */
static void score_queries(const Retrieval *retrieval, Device *host, size_t first, size_t count,
                          float *scores)
{
    size_t dimension = retrieval->dimension;
    const float *queries = retrieval->queries.vectors + first * dimension;
    const VectorSet *documents = &retrieval->documents;
    if (retrieval->similarity == SIMILARITY_COSINE || retrieval->similarity == SIMILARITY_DOT) {
        host->linear_forward(host, &(Linear){count, dimension, documents->count, .x = queries,
                                             .weight = documents->vectors, .y = scores});
        return;
    }
    for (size_t query = 0; query < count; query++)
        for (size_t document = 0; document < documents->count; document++)
            *scores++ = -distance_of(retrieval->similarity, dimension, queries + query * dimension,
                                     documents->vectors + document * dimension);
}

/* Sums over the queries, each counted by its weight. */
typedef struct RankSums {
    double weight, loss, accuracy, reciprocal_rank, recalls[CUTOFFS];
} RankSums;

static double log_sum_exp(const float *scores, size_t count, float scale)
{
    float largest = -INFINITY;
    double total = 0;
    for (size_t i = 0; i < count; i++)
        largest = MAXIMUM(largest, scores[i]);
    for (size_t i = 0; i < count; i++)
        total += expf(scale * (scores[i] - largest));
    return (double)scale * largest + log(total);
}

static bool is_repeat(const Relevance *relevant, size_t index)
{
    return index && relevant[index].document == relevant[index - 1].document;
}

/* The rank of one of a query's relevant documents, from 1. Relevant documents that tie are in the
 * order of their numbers. A score that is NaN ranks last. */
static size_t rank_of(const float *scores, size_t documents, const Relevance *relevant,
                      size_t count, size_t index)
{
    float own = scores[relevant[index].document];
    size_t rank = 0;
    for (size_t i = 0; i < documents; i++)
        rank += !(scores[i] < own);
    for (size_t i = index + 1; i < count; i++)
        rank -= !is_repeat(relevant, i) && scores[relevant[i].document] == own;
    return rank;
}

/* `relevant` are the records of one query, in order of document. The query's weight is the mean of
 * theirs. */
static void add_query(const Retrieval *retrieval, const float *scores, const Relevance *relevant,
                      size_t count, RankSums *sums)
{
    size_t documents = retrieval->documents.count, best = SIZE_MAX;
    double weight = 0, distinct = 0, relevant_scores = 0, found[CUTOFFS] = {0};
    for (size_t i = 0; i < count; i++) {
        weight += relevant[i].weight / (double)count;
        if (is_repeat(relevant, i))
            continue;
        size_t rank = rank_of(scores, documents, relevant, count, i);
        best = MINIMUM(best, rank);
        distinct++;
        relevant_scores += scores[relevant[i].document];
        for (size_t k = 0; k < CUTOFFS; k++)
            found[k] += rank <= RECALLS[k].rank;
    }
    sums->weight += weight;
    sums->loss += weight * (log_sum_exp(scores, documents, retrieval->scale) -
                            retrieval->scale * relevant_scores / distinct);
    sums->accuracy += best == 1 ? weight : 0;
    sums->reciprocal_rank += weight / (double)best;
    for (size_t k = 0; k < CUTOFFS; k++)
        sums->recalls[k] += weight * found[k] / distinct;
}

static int compare_relevance(const void *one, const void *other)
{
    const Relevance *a = one, *b = other;
    if (a->query != b->query)
        return (a->query > b->query) - (a->query < b->query);
    if (a->document != b->document)
        return (a->document > b->document) - (a->document < b->document);
    return (a->weight > b->weight) - (a->weight < b->weight);
}

static json_t *describe(const Retrieval *retrieval, const RankSums *sums)
{
    json_t *result = json_pack("{so so so}", "loss", json_measure(sums->loss / sums->weight),
                               "accuracy", json_measure(sums->accuracy / sums->weight), "mrr",
                               json_measure(sums->reciprocal_rank / sums->weight));
    for (size_t k = 0; k < CUTOFFS; k++)
        json_object_set_new(result, RECALLS[k].name, json_measure(sums->recalls[k] / sums->weight));
    json_object_set_new(result, "queries", json_count(retrieval->queries.count));
    json_object_set_new(result, "documents", json_count(retrieval->documents.count));
    return result;
}

json_t *retrieval_measure(Retrieval *retrieval, Device *host, Error *error)
{
    size_t queries = retrieval->queries.count, documents = retrieval->documents.count;
    if (retrieval->count)
        qsort(retrieval->relevant, retrieval->count, sizeof(Relevance), compare_relevance);
    float *scores = memory_allocate(MINIMUM(BLOCK_QUERIES, queries) * documents, sizeof *scores);
    RankSums sums = {0};
    size_t query = 0;
    for (size_t first = 0, end = 0; query < queries && !signals_received(); query++, first = end) {
        size_t row = query % BLOCK_QUERIES;
        if (!row)
            score_queries(retrieval, host, query, MINIMUM(BLOCK_QUERIES, queries - query), scores);
        while (end < retrieval->count && retrieval->relevant[end].query == query)
            end++;
        add_query(retrieval, scores + row * documents, retrieval->relevant + first, end - first,
                  &sums);
    }
    free(scores);
    if (query == queries)
        return describe(retrieval, &sums);
    *error = (Error){.kind = ERROR_FAILED};
    return NULL;
}
