/* Guesses the fields of vw, libsvm and libffm. There the format defines the label, and everything
 * else is ids with values. */
#pragma once

#include "trainer/tasks/ctr/guess_label.h"
#include "trainer/tasks/training_task.h"

typedef struct SparseGuess {
    ValueCounts counts; /* it holds the texts of the label's values */
    float largest;      /* the size of the largest value */
    bool has_groups;
} SparseGuess;

/* Gives the request's sample its columns, with their roles. Start from a zeroed SparseGuess, and
 * free its counts. */
bool guess_sparse(const InitRequest *request, LabelRule *rule, SparseGuess *guess, Error *error);
