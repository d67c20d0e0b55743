/* Gives each text of a record its embedding. */
#pragma once

#include "trainer/model/text/predictor.h"

typedef struct EmbedPredictor {
    TextPredictor base;
    size_t dimension;
    Similarity similarity;
    bool is_silent; /* an evaluator has set this, as it needs no lines */

    float *embeddings; /* [texts][dimension], of the last records */
    size_t count, capacity;
    size_t next_row; /* of the micro-batch that is being read */
} EmbedPredictor;

Predictor *embed_predictor_open(Model *model, Pass *pass, Error *error);

/* Higher is more alike, so distances are negated. */
double embed_similarity(Similarity similarity, size_t dimension, const float *a, const float *b);
