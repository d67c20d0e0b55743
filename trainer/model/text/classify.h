/* The task classify: the class of a text, or of a pair of texts. The probabilities of a text with
 * several windows are the mean of the windows'. */
#pragma once

#include "trainer/model/text/predictor.h"

typedef struct ClassPredictor {
    TextPredictor base;
    size_t *classes;   /* the likeliest class of each of the last records */
    double *sums;      /* [records][classes], of the windows' probabilities */
    uint32_t *windows; /* of each record; a multi-label model has these in place of `classes` */
    size_t class_capacity, sum_capacity, window_capacity;
} ClassPredictor;
