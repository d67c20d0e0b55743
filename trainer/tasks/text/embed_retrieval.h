/* Measures retrieval: each distinct query is ranked against all distinct documents that were added,
 * whichever query they came with. A document that ties with a relevant one ranks above it. */
#pragma once

#include "kernels/device.h"
#include "pipeline/base/json.h"
#include "readers/tokenizers/vocabulary.h"

/* Ranking takes time in proportion to their product. */
enum { MOST_RANKED_TEXTS = 1 << 18 };

/* Embeddings without repeats. */
typedef struct VectorSet {
    Vocabulary numbers; /* by key */
    float *vectors;
    size_t count, capacity;
} VectorSet;

typedef struct Relevance {
    uint32_t query, document;
    float weight;
} Relevance;

/* Start from a zeroed one, and set the first three members. */
typedef struct Retrieval {
    size_t dimension;
    Similarity similarity;
    float scale; /* multiplies similarities in the loss */

    VectorSet queries, documents;
    Relevance *relevant;
    size_t count, capacity;
} Retrieval;

/* Adds a query, a document that is relevant to it, and `count` - 2 other documents. Texts with
 * equal keys are the same text. */
bool retrieval_add(Retrieval *retrieval, const uint64_t *keys, const float *embeddings,
                   size_t count, float weight, Error *error);

/* Gives loss, accuracy, mrr, recall_at_K, queries and documents. `host` is a CPU. A stop signal
 * makes it fail, with no message. */
json_t *retrieval_measure(Retrieval *retrieval, Device *host, Error *error);
void retrieval_free(Retrieval *retrieval);
