/* The task classify: a head on the pooled token of a text, or of a pair of texts. Its objective is
 * one class, any number of labels, a regression, or a reranker's relevance. The result for a text
 * with several windows is the mean of the windows'. */
#pragma once

#include "trainer/model/text/predictor.h"

typedef struct ClassPredictor {
    TextPredictor base;

    /* Of the last records. A result is a probability; or a raw output, for a regression or a
     * reranker. */
    double *results; /* [records][outputs] */
    uint32_t *windows;
    size_t result_capacity, window_capacity;
} ClassPredictor;

/* A multi-label model predicts the labels whose probability is above this. */
static const double LABEL_THRESHOLD = 0.5;

/* The index of the first of the largest results. */
size_t classify_likeliest(const double *results, size_t count);
