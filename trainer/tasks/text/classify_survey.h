/* Further passes over the training data, once a classifier's objective is known. */
#pragma once

#include "readers/text/codec.h"

/* What the records list as their labels. Start from a zeroed one, and free `labels`. */
typedef struct ListedLabels {
    Strings labels; /* sorted; none if the lists are vectors */
    size_t
        vector_size; /* if not 0, each list is a vector of so many numbers, one for each output */
    bool are_scores; /* the lists are equally long, and hold numbers with fractions */
} ListedLabels;

/* `codec` has only its objective and its separator. */
bool classify_survey_lists(const Config *config, const TextCodec *codec, ListedLabels *listed,
                           Error *error);

/* The weights of train.class_weights = balanced, for a codec that has its labels too. A class gets
 * the records over the classes times its own records, as in scikit-learn. A label's positives get
 * its negatives over its positives. One that never occurs gets 1. */
bool classify_survey_balance(const Config *config, const TextCodec *codec, double *weights,
                             Error *error);
